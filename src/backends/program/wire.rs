//! What the preloaded library and the supervisor say to each other. Both compile this file.
//!
//! The library sends an [`Event`], and then answers [`Request`]s until it gets [`Request::Resume`].

use std::io::{self, BufReader, BufWriter, Read, Write};

/// The variable that holds the path of the supervisor's socket.
pub const SOCKET_VARIABLE: &str = "GGML_CONFORM_AUDIT_SOCKET";

pub trait Wire: Sized {
    fn put(&self, out: &mut impl Write) -> io::Result<()>;

    fn get(input: &mut impl Read) -> io::Result<Self>;
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl Wire for $ty {
            fn put(&self, out: &mut impl Write) -> io::Result<()> {
                out.write_all(&self.to_ne_bytes())
            }

            fn get(input: &mut impl Read) -> io::Result<Self> {
                let mut bytes = [0; size_of::<Self>()];
                input.read_exact(&mut bytes).map(|()| Self::from_ne_bytes(bytes))
            }
        }
    )*};
}

numbers!(i32, usize);

impl Wire for bool {
    fn put(&self, out: &mut impl Write) -> io::Result<()> {
        i32::from(*self).put(out)
    }

    fn get(input: &mut impl Read) -> io::Result<Self> {
        Ok(i32::get(input)? != 0)
    }
}

impl Wire for Vec<u8> {
    fn put(&self, out: &mut impl Write) -> io::Result<()> {
        self.len().put(out).and_then(|()| out.write_all(self))
    }

    fn get(input: &mut impl Read) -> io::Result<Self> {
        let mut bytes = vec![0; usize::get(input)?];
        input.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Wire for String {
    fn put(&self, out: &mut impl Write) -> io::Result<()> {
        self.len().put(out).and_then(|()| out.write_all(self.as_bytes()))
    }

    fn get(input: &mut impl Read) -> io::Result<Self> {
        Self::from_utf8(Wire::get(input)?).map_err(io::Error::other)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut impl Write) -> io::Result<()> {
        self.len().put(out).and_then(|()| self.iter().try_for_each(|item| item.put(out)))
    }

    fn get(input: &mut impl Read) -> io::Result<Self> {
        (0..usize::get(input)?).map(|_| T::get(input)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut impl Write) -> io::Result<()> {
        self.is_some().put(out).and_then(|()| self.iter().try_for_each(|item| item.put(out)))
    }

    fn get(input: &mut impl Read) -> io::Result<Self> {
        bool::get(input)?.then(|| T::get(input)).transpose()
    }
}

impl<T: Wire + Copy + Default, const N: usize> Wire for [T; N] {
    fn put(&self, out: &mut impl Write) -> io::Result<()> {
        self.iter().try_for_each(|item| item.put(out))
    }

    fn get(input: &mut impl Read) -> io::Result<Self> {
        let mut items = [T::default(); N];
        items.iter_mut().try_for_each(|item| T::get(input).map(|got| *item = got)).map(|()| items)
    }
}

macro_rules! structs {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $ty:ty,)* })*) => {$(
        $(#[$about])*
        pub struct $name {
            $($(#[$doc])* pub $field: $ty,)*
        }

        impl Wire for $name {
            fn put(&self, out: &mut impl Write) -> io::Result<()> {
                $(self.$field.put(out)?;)*
                Ok(())
            }

            fn get(input: &mut impl Read) -> io::Result<Self> {
                Ok(Self { $($field: Wire::get(input)?,)* })
            }
        }
    )*};
}

macro_rules! enums {
    ($(enum $name:ident { $($(#[$doc:meta])* $tag:literal $variant:ident $({ $($field:ident: $ty:ty),* })?,)* })*) => {$(
        #[allow(clippy::large_enum_variant, reason = "one message exists at a time")]
        pub enum $name {
            $($(#[$doc])* $variant $({ $($field: $ty),* })?,)*
        }

        impl Wire for $name {
            fn put(&self, out: &mut impl Write) -> io::Result<()> {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        i32::put(&$tag, out)?;
                        $($($field.put(out)?;)*)?
                    })*
                }
                Ok(())
            }

            fn get(input: &mut impl Read) -> io::Result<Self> {
                match i32::get(input)? {
                    $($tag => Ok(Self::$variant $({ $($field: Wire::get(input)?),* })?),)*
                    _ => Err(io::ErrorKind::InvalidData.into()),
                }
            }
        }
    )*};
}

structs! {
    /// The device of a backend, and the process that it runs in.
    #[derive(Clone, PartialEq)]
    struct BackendInfo {
        name: String,
        backend: String,
        description: String,
        is_gpu: bool,
        /// NVIDIA's compute capability, major and minor.
        capability: Option<[i32; 2]>,
        features: Vec<String>,
        version: String,
        base_library: String,
        backend_library: String,
        /// The `GGML_` variables, as `NAME=VALUE`.
        environment: Vec<String>,
    }

    /// A `ggml_tensor`. Other tensors are given by their position in the graph's list.
    #[derive(Clone)]
    struct Tensor {
        name: String,
        /// As `ggml_op_desc` gives it.
        op: String,
        op_params: [i32; 16],
        type_name: String,
        block_len: usize,
        block_bytes: usize,
        ne: [usize; 4],
        nb: [usize; 4],
        /// Listed for the graph's nodes only.
        sources: Vec<Option<usize>>,
        /// The tensor that it is a view of, or itself.
        owner: usize,
        buffer: usize,
        address: usize,
        is_output: bool,
        /// False for a node of a branch that the graph does not take.
        is_computed: bool,
        is_weight: bool,
        is_on_host: bool,
        /// In a buffer with a layout of its own, from which it cannot be read back.
        is_repacked: bool,
    }

    /// Some bytes of a tensor that is no view.
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Span {
        owner: usize,
        offset: usize,
        len: usize,
    }

    struct GraphInfo {
        backend: BackendInfo,
        /// The nodes in their order, and then all else that they refer to.
        tensors: Vec<Tensor>,
        nodes: usize,
        /// Counts the calls of ggml's scheduler, if the graph is one of the splits of such a call.
        scheduled: Option<usize>,
    }

    /// A call of `ggml_backend_tensor_set` on a repacked tensor.
    struct Upload {
        buffer: usize,
        address: usize,
        is_whole: bool,
        /// The address of the caller's bytes.
        from: usize,
        len: usize,
    }
}

enums! {
    enum Event {
        0 Graph { process: usize, graph: GraphInfo },
        1 Upload { process: usize, upload: Upload },
        /// The program's ggml lacks this function.
        2 Lacks { symbol: String },
    }

    enum Request {
        /// Lets the program go on. Its graph is computed first, unless that was done by `Call`.
        0 Resume,
        /// Answered with the bytes.
        1 Read { spans: Vec<Span> },
        2 Write { spans: Vec<Span>, bytes: Vec<u8> },
        /// Computes these nodes as a graph of their own, and waits. Answered with ggml's status.
        3 Compute { first: usize, end: usize },
        /// Makes the program's own call, and waits. Answered with ggml's status.
        4 Call,
        /// Answered with whether the process's GPU supports the node, if it has one.
        5 GpuSupports { node: usize },
        /// Computes a node on a new CPU backend. `data` has the bytes of each source and then of the result, from
        /// the first element to the last. Answered with those of the result, if the CPU supports the node.
        6 ComputeOnCpu { node: usize, data: Vec<Vec<u8>> },
        /// Answered with the bytes of the upload.
        7 SendUpload,
    }
}

/// One end of a connection.
pub struct Channel {
    input: BufReader<Box<dyn Read + Send>>,
    output: BufWriter<Box<dyn Write + Send>>,
}

impl Channel {
    pub fn new(input: impl Read + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self { input: BufReader::new(Box::new(input)), output: BufWriter::new(Box::new(output)) }
    }

    pub fn send(&mut self, message: &impl Wire) -> io::Result<()> {
        message.put(&mut self.output).and_then(|()| self.output.flush())
    }

    pub fn receive<T: Wire>(&mut self) -> io::Result<T> {
        T::get(&mut self.input)
    }
}
