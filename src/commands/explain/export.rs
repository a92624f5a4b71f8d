//! A case's tensors as `.npy` files or as one safetensors file, for a bug report.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, NodeId, Oracle};
use crate::numerics::precision::Arithmetic;
use crate::results::Row;
use crate::runner::Evidence;
use crate::tensor::{Layout, Operand, Shape, Type};

/// Names and keys are only ever added under one version.
const FORMAT_VERSION: &str = "1";

/// The types that NumPy has too.
const NATIVE: [(&str, Dtype, &str); 7] = [
    ("f64", Dtype::F64, "<f8"),
    ("f32", Dtype::F32, "<f4"),
    ("f16", Dtype::F16, "<f2"),
    ("i64", Dtype::I64, "<i8"),
    ("i32", Dtype::I32, "<i4"),
    ("i16", Dtype::I16, "<i2"),
    ("i8", Dtype::I8, "|i1"),
];

struct Array {
    name: String,
    dtype: Dtype,
    /// The type, as NumPy spells it.
    descr: &'static str,
    /// In NumPy's order, which is the reverse of ggml's.
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Array {
    fn of_values(name: &str, ne: Shape, values: impl Iterator<Item = f64>) -> Self {
        let (shape, bytes) = (ne.into_iter().rev().collect(), values.flat_map(f64::to_le_bytes).collect());
        Self { name: name.to_owned(), dtype: Dtype::F64, descr: "<f8", shape, bytes }
    }

    fn of_bytes(name: &str, bytes: &[u8]) -> Self {
        let name = format!("{name}.bytes");
        Self { name, dtype: Dtype::U8, descr: "|u1", shape: vec![bytes.len()], bytes: bytes.to_vec() }
    }

    /// A tensor in logical order. Where NumPy lacks its type, f64 holds its values exactly.
    fn of_tensor(name: &str, layout: &Layout, storage: &[u8]) -> Self {
        match native(layout.ty) {
            Some((dtype, descr)) => {
                Self { dtype, descr, bytes: layout.gather(storage), ..Self::of_values(name, layout.ne, [].into_iter()) }
            }
            None => Self::of_values(name, layout.ne, Operand::stored(layout, storage).values().iter().copied()),
        }
    }

    /// Version 1.0 of the format: a padded Python literal, then the data.
    fn npy(&self) -> Vec<u8> {
        const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
        let sizes: String = self.shape.iter().map(|size| format!("{size},")).collect();
        let header = format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({sizes})}}", self.descr);
        let length = (MAGIC.len() + 2 + header.len() + 1).next_multiple_of(64) - MAGIC.len() - 2;
        let header = format!("{header:<width$}\n", width = length - 1);
        [MAGIC, &(length as u16).to_le_bytes(), header.as_bytes(), &self.bytes].concat()
    }
}

fn native(ty: Type) -> Option<(Dtype, &'static str)> {
    NATIVE.iter().find(|(name, ..)| *name == ty.name()).map(|&(_, dtype, descr)| (dtype, descr))
}

/// The inputs and views of inputs that ops read, each with a name of its own.
fn operands(graph: &Graph) -> Vec<(String, NodeId)> {
    fn input_name(graph: &Graph, node: NodeId) -> Option<&str> {
        match &graph.nodes[node].kind {
            Kind::Input(input) => Some(&*input.name),
            Kind::View { of, .. } => input_name(graph, *of),
            Kind::Op { .. } => None,
        }
    }
    let mut operands: Vec<(String, NodeId)> = Vec::new();
    for &source in graph.ops().flat_map(|(_, _, sources)| sources) {
        let is_new = operands.iter().all(|(_, other)| *other != source);
        let Some(stem) = input_name(graph, source).filter(|_| is_new) else { continue };
        let stem = stem.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        // Some file systems ignore letter case.
        let is_free = |name: &String| operands.iter().all(|(other, _)| !other.eq_ignore_ascii_case(name));
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        operands.push((names.find(is_free).expect("the numbers do not end"), source));
    }
    operands
}

#[derive(Default)]
struct Bundle {
    arrays: Vec<Array>,
    facts: BTreeMap<String, String>,
}

impl Bundle {
    fn add_tensor(&mut self, name: &str, layout: &Layout, storage: &[u8]) {
        let Layout { ty, ne, nb, offset } = *layout;
        self.facts.insert(name.to_owned(), format!("type={ty},ne={ne:?},nb={nb:?},offset={offset}").replace(' ', ""));
        self.arrays.push(Array::of_tensor(name, layout, storage));
        if native(ty).is_none() || !layout.is_packed() || ty.bytes_for(layout.elements()) != storage.len() {
            self.arrays.push(Array::of_bytes(name, storage));
        }
    }

    fn add_case(&mut self, graph: &Graph, inputs: &Inputs, arithmetic: &Arithmetic) {
        for (name, node) in operands(graph) {
            self.add_tensor(&name, &graph.layout(node), inputs.bytes(graph.nodes[node].storage));
        }
        let (oracle, ne) = (Oracle::evaluate(graph, inputs), graph.result().layout.ne);
        let (values, budget) = (oracle.values(), oracle.budget(arithmetic));
        self.arrays.push(Array::of_values("expected", ne, values.iter().copied()));
        self.arrays.push(Array::of_values("allowed", ne, (0..values.len()).map(|index| budget.at(index).limit())));
    }

    fn safetensors(&self) -> Result<Vec<u8>> {
        let views = self.arrays.iter().map(|Array { name, dtype, shape, bytes, .. }| {
            Ok((name.as_str(), TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        let views = views.collect::<Result<Vec<_>>>()?;
        Ok(safetensors::serialize(views, Some(HashMap::from_iter(self.facts.clone())))?)
    }

    fn write_folder(&self, folder: &Path) -> Result<()> {
        self.arrays.iter().try_for_each(|array| fs::write(folder.join(format!("{}.npy", array.name)), array.npy()))?;
        Ok(fs::write(folder.join("case.json"), serde_json::to_string_pretty(&self.facts)? + "\n")?)
    }
}

/// A path that an export can take without replacing anything.
pub struct Destination {
    path: PathBuf,
    is_one_file: bool,
}

impl Destination {
    pub fn new(path: &Path) -> Result<Self> {
        let (shown, extension) = (path.display(), path.extension().unwrap_or_default().to_ascii_lowercase());
        if extension == "npy" || extension == "npz" {
            bail!("a case has several arrays: name a folder for the .npy files, or a .safetensors file, not {shown}");
        }
        let destination = Self { path: path.to_owned(), is_one_file: extension == "safetensors" };
        let is_empty_folder = !destination.is_one_file && path.read_dir().is_ok_and(|mut all| all.next().is_none());
        ensure!(is_empty_folder || path.symlink_metadata().is_err(), "{shown} exists; an export replaces nothing");
        ensure!(destination.parent().is_dir(), "cannot export to {shown}: the folder around it does not exist");
        Ok(destination)
    }

    fn parent(&self) -> &Path {
        self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Without evidence the backend gave no result, and the rest is still of use. Returns a line on what it wrote.
    pub(super) fn write(
        &self,
        case: &Case,
        row: &Row,
        seed: u64,
        evidence: Option<&Evidence>,
        arithmetic: &Arithmetic,
    ) -> Result<String> {
        let facts = [
            ("format_version", FORMAT_VERSION),
            ("case", case.id()),
            ("seed", &seed.to_string()),
            ("device", &row.device),
            ("variant", &row.variant),
            ("verdict", row.verdict.name()),
            ("reason", &row.reason),
            ("command", &row.command),
        ];
        let mut bundle = Bundle::default();
        bundle.facts.extend(facts.map(|(key, value)| (key.to_owned(), value.to_owned())));
        if let Some(Evidence { graph, inputs, bytes, scope }) = evidence {
            let Layout { ty, ne, .. } = graph.result().layout;
            bundle.add_case(graph, inputs, arithmetic);
            bundle.add_tensor("got", &Layout::contiguous(ty, ne)?, bytes);
            bundle.facts.extend(scope.clone().map(|scope| ("scope".to_owned(), scope)));
        } else {
            let graph = case.tile_graph();
            bundle.add_case(&graph, &case.inputs(&graph, seed), arithmetic);
        }
        self.store(&bundle).with_context(|| format!("cannot export to {}", self.path.display()))?;
        let names: Vec<&str> = bundle.arrays.iter().map(|array| array.name.as_str()).collect();
        Ok(format!("Exported to {}: {}", self.path.display(), names.join(", ")))
    }

    fn store(&self, bundle: &Bundle) -> Result<()> {
        if self.is_one_file {
            let mut file = fs::File::create_new(&self.path)?;
            let written = bundle.safetensors().and_then(|bytes| Ok(file.write_all(&bytes)?));
            return written.inspect_err(|_| drop(fs::remove_file(&self.path)));
        }
        fs::create_dir_all(&self.path)?;
        bundle.write_folder(&self.path)
    }
}
