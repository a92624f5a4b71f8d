//! ggml's functions as typed values. Only the macros here make them, so each signature is written once.

use std::ffi::c_void;
use std::marker::PhantomData;

use super::api::{Handle, Library, Symbol, Tensor, function};
use super::builder::Builder;
use crate::tensor::Type;

/// A function that some builds lack. `F` is its pointer type.
pub struct Function<F>(pub(super) Symbol, pub(super) PhantomData<F>);

/// A function that takes a context and the tuple `A`, and returns a tensor.
#[derive(Clone, Copy)]
pub struct Constructor<A>(pub(super) Symbol, pub(super) PhantomData<A>);

/// A function that takes the tuple `A`, changes the node that comes first in it, and returns `R`.
#[derive(Clone, Copy)]
pub struct Setter<A, R>(pub(super) Symbol, pub(super) PhantomData<(A, R)>);

impl<A> From<Constructor<A>> for Symbol {
    fn from(constructor: Constructor<A>) -> Self {
        constructor.0
    }
}

impl<A, R> From<Setter<A, R>> for Symbol {
    fn from(setter: Setter<A, R>) -> Self {
        setter.0
    }
}

impl Library {
    pub fn get<F: Copy>(self, wanted: Function<F>) -> anyhow::Result<F> {
        // SAFETY: the table of functions pairs each name with its type.
        self.require(wanted.0).map(|address| unsafe { function(address) })
    }
}

/// A value that a constructor or a setter takes.
pub trait Argument {
    type C;

    /// The value as C takes it, which may point into `self`.
    fn pass(&mut self, builder: &Builder) -> Self::C;
}

macro_rules! passed {
    ($($ours:ty => $c:ty, |$value:ident, $builder:pat_param| $convert:expr;)*) => {$(
        impl Argument for $ours {
            type C = $c;

            fn pass(&mut self, $builder: &Builder) -> $c {
                let $value = self;
                $convert
            }
        }
    )*};
}

passed! {
    bool => bool, |value, _| *value;
    i32 => i32, |value, _| *value;
    i64 => i64, |value, _| *value;
    usize => usize, |value, _| *value;
    f32 => f32, |value, _| *value;
    Type => i32, |ty, _| ty.ggml_id();
    [i32; 4] => *mut i32, |values, _| values.as_mut_ptr();
    [i64; 4] => *mut i64, |values, _| values.as_mut_ptr();
    Tensor => Tensor, |tensor, builder| builder.checked(*tensor);
    Option<Tensor> => Tensor, |tensor, builder| tensor.map_or(Tensor::NONE, |tensor| builder.checked(tensor));
}

/// A tuple of arguments.
pub trait Arguments {
    /// # Safety
    /// `address` must be a function of exactly these arguments that returns an `R`.
    unsafe fn call<R>(self, address: *const c_void, builder: &Builder) -> R;

    /// # Safety
    /// `address` must be a function of a context and these arguments that returns a tensor.
    unsafe fn construct(self, address: *const c_void, builder: &Builder) -> Tensor;
}

macro_rules! arguments {
    () => {};
    ($first:ident $($rest:ident)*) => {
        arguments!(@one $first $($rest)*);
        arguments!($($rest)*);
    };
    (@one $($each:ident)*) => {
        #[allow(non_snake_case)]
        impl<$($each: Argument),*> Arguments for ($($each,)*) {
            unsafe fn call<R>(self, address: *const c_void, builder: &Builder) -> R {
                let ($(mut $each,)*) = self;
                // SAFETY: the caller's promise.
                unsafe { function::<unsafe extern "C" fn($($each::C),*) -> R>(address)($($each.pass(builder)),*) }
            }

            unsafe fn construct(self, address: *const c_void, builder: &Builder) -> Tensor {
                let ($(mut $each,)*) = self;
                // SAFETY: the caller's promise.
                unsafe {
                    let constructor = function::<unsafe extern "C" fn(Handle, $($each::C),*) -> Tensor>(address);
                    constructor(builder.context(), $($each.pass(builder)),*)
                }
            }
        }
    };
}
arguments!(A B C D E F G H I J K L M N O P);

/// Declares the table. An entry of `elsewhere` is a constructor that the bundled build lacks, or has with other arguments,
/// and one of `setters_elsewhere` such a setter.
macro_rules! declare {
    (
        functions { $($function:ident($($taken:ty),*) $(-> $given:ty)?;)* }
        setters { $($setter:ident($($set:ty),*) -> $status:ty;)* }
        constructors { $($constructor:ident($($argument:ty),*);)* }
        elsewhere { $($(#[$note:meta])* $alias:ident = $name:ident($($other:ty),*);)* }
        setters_elsewhere { $($newer:ident($($changed:ty),*) -> $answer:ty;)* }
    ) => {
        $(pub const $function: Function<unsafe extern "C" fn($($taken),*) $(-> $given)?> =
            Function(symbol!($function), PhantomData);)*
        $(pub const $setter: Setter<($($set,)*), $status> = Setter(symbol!($setter), PhantomData);)*
        $(pub const $constructor: Constructor<($($argument,)*)> = Constructor(symbol!($constructor), PhantomData);)*
        $($(#[$note])* pub const $alias: Constructor<($($other,)*)> =
            Constructor(Symbol { name: stringify!($name), bundled: std::ptr::null() }, PhantomData);)*
        $(pub const $newer: Setter<($($changed,)*), $answer> =
            Setter(Symbol { name: stringify!($newer), bundled: std::ptr::null() }, PhantomData);)*

        #[cfg(all(test, feature = "bundled"))]
        #[test]
        fn signatures_are_those_of_ggmls_headers() {
            use super::signature::{Argument, assert_signature};
            $(assert_signature!($function($($taken),*) $(-> $given)?);)*
            $(assert_signature!($setter($(<$set as Argument>::C),*) -> $status);)*
            $(assert_signature!($constructor(Handle, $(<$argument as Argument>::C),*) -> Tensor);)*
        }
    };
}
pub(super) use declare;

/// Compares a signature of ours with the one that bindgen read from the bundled build's headers.
#[cfg(all(test, feature = "bundled"))]
macro_rules! assert_signature {
    (@inferred $ty:ty) => { _ };
    ($name:ident($($argument:ty),*) $(-> $result:ty)?) => {{
        use $crate::ggml::signature::check::{Signature, classes_of};
        let theirs = llama_cpp_sys_2::$name as unsafe extern "C" fn($(assert_signature!(@inferred $argument)),*) -> _;
        let ours = <unsafe extern "C" fn($($argument),*) $(-> $result)? as Signature>::classes();
        assert_eq!(ours, classes_of(theirs), stringify!($name));
    }};
}
#[cfg(all(test, feature = "bundled"))]
pub(super) use assert_signature;

#[cfg(all(test, feature = "bundled"))]
pub(super) mod check {
    /// What decides how C passes a value, and whether it is a tensor.
    fn class<T>() -> String {
        let name = std::any::type_name::<T>();
        match name.matches('*').count() + usize::from(name.ends_with("::Tensor")) {
            1 if name.ends_with("::ggml_tensor") || name.ends_with("::Tensor") => "tensor".to_owned(),
            _ if name.contains('*') || name.contains("fn(") => "pointer".to_owned(),
            _ if ["f32", "bool"].contains(&name) => name.to_owned(),
            _ => format!("{} bytes", size_of::<T>()),
        }
    }

    pub trait Signature {
        /// Of the result, then of each argument.
        fn classes() -> Vec<String>;
    }

    pub fn classes_of<F: Signature>(_: F) -> Vec<String> {
        F::classes()
    }

    macro_rules! signatures {
        ($($first:ident $($rest:ident)*)?) => {
            impl<R, $($first, $($rest),*)?> Signature for unsafe extern "C" fn($($first, $($rest),*)?) -> R {
                fn classes() -> Vec<String> {
                    vec![class::<R>(), $(class::<$first>(), $(class::<$rest>()),*)?]
                }
            }
            $(signatures!($($rest)*);)?
        };
    }
    signatures!(A B C D E F G H I J K L M N O P Q);

    #[test]
    fn types_that_c_passes_differently_have_different_classes() {
        use crate::ggml::api::{Handle, Tensor};
        let classes = [class::<Tensor>, class::<Handle>, class::<i32>, class::<i64>, class::<f32>, class::<bool>];
        assert_eq!(std::collections::BTreeSet::from(classes.map(|class| class())).len(), classes.len());
    }
}
