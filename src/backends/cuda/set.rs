//! The kernel set as a target: a graph's memory, its steps, and their capture as a CUDA graph.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::blas::Blas;
use super::card::Card;
use super::driver::{Argument, Buffer, Capture, Gpu, Grid, Tensor};
use super::plan::{Format, Method, Plan, Step};
use super::products::{self, Placed, Product};
use super::{COMPUTE_TYPE, DISABLE_GRAPHS, KERNEL_FOLDER, compile};
use crate::backends::{Loaded, Support, Target};
use crate::graph::{Graph, NodeId};

/// The first architecture on which cuBLAS multiplies bf16.
const AMPERE: i32 = 80;

pub struct KernelSet {
    gpu: Gpu,
    blas: Blas,
    compute_type: Format,
    uses_graphs: bool,
}

impl KernelSet {
    pub fn open(card: &Card) -> Result<Self> {
        let compute_type = match Format::parse(&env::var(COMPUTE_TYPE).unwrap_or_default())? {
            Format::Bf16 if card.architecture < AMPERE => Format::F32,
            format => format,
        };
        let folder = env::var_os(KERNEL_FOLDER).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let image = compile::image(&compile::source(folder.as_deref())?, card.architecture)?;
        let gpu = Gpu::open(card, &image, !super::is_sanitized())?;
        Ok(Self { blas: Blas::new(&gpu)?, gpu, compute_type, uses_graphs: env::var_os(DISABLE_GRAPHS).is_none() })
    }
}

impl Target for KernelSet {
    fn supports(&mut self, graph: &Graph) -> Support {
        Plan::new(graph, self.compute_type).map_or_else(|reason| Support::No(reason.to_string()), |_| Support::Yes)
    }

    fn load<'a>(&'a mut self, graph: &'a Graph) -> Result<Box<dyn Loaded + 'a>> {
        let (gpu, plan) = (&self.gpu, Plan::new(graph, self.compute_type)?);
        let tensors = graph.owners().map(|(id, node)| Ok((id, gpu.allocate(node.layout.end())?)));
        let tensors = tensors.collect::<Result<_>>()?;
        let mut run = Run { set: self, graph, plan, capture: None, tensors, scratch: Vec::new(), has_run: false };
        for step in &run.plan.steps {
            let sizes = products::scratch_bytes(&step.method, &run.sources(step), &run.placed(step.node));
            run.scratch.push(sizes.into_iter().map(|bytes| gpu.allocate(bytes)).collect::<Result<_>>()?);
        }
        Ok(Box::new(run))
    }
}

struct Run<'a> {
    set: &'a KernelSet,
    graph: &'a Graph,
    plan: Plan,
    capture: Option<Capture>,
    tensors: BTreeMap<NodeId, Buffer>,
    /// For each step.
    scratch: Vec<Vec<Buffer>>,
    has_run: bool,
}

impl Run<'_> {
    fn placed(&self, node: NodeId) -> Placed {
        let node = &self.graph.nodes[node];
        Placed { storage: self.tensors[&node.storage].start(), layout: node.layout }
    }

    fn sources(&self, step: &Step) -> Vec<Placed> {
        step.sources.iter().map(|&source| self.placed(source)).collect()
    }

    fn enqueue(&self) -> Result<()> {
        self.plan.steps.iter().zip(&self.scratch).try_for_each(|(step, scratch)| self.enqueue_step(step, scratch))
    }

    fn enqueue_step(&self, step: &Step, scratch: &[Buffer]) -> Result<()> {
        let (KernelSet { gpu, blas, .. }, sources, result) = (self.set, self.sources(step), self.placed(step.node));
        let (output, count) = (result.tensor().data, result.layout.elements());
        let product = Product { gpu, blas, sources: &sources, result: output, scratch };
        match &step.method {
            Method::Dense(format) => product.dense(*format),
            Method::SingleToken => product.single_token(),
            Method::Sorted => product.sorted(),
            Method::Scale { format, factor, bias } => {
                let input = sources[0].tensor().data;
                // SAFETY: these are the parameters of `scale`.
                unsafe { gpu.launch("scale", Grid::over(count), &[&input, &output, format, &count, factor, bias]) }
            }
            Method::Elementwise { kernel, constants } => {
                let tensors: Vec<Tensor> = sources.iter().chain([&result]).map(Placed::tensor).collect();
                let mut arguments: Vec<&dyn Argument> = tensors.iter().map(|tensor| tensor as _).collect();
                arguments.extend(constants.iter().map(|constant| constant as &dyn Argument));
                // SAFETY: the plan has checked the sources against the kernel's parameters.
                unsafe { gpu.launch(kernel, Grid::over(count), &arguments) }
            }
        }
    }
}

impl Loaded for Run<'_> {
    fn write(&mut self, node: NodeId, bytes: &[u8]) -> Result<()> {
        let buffer = &self.tensors[&node];
        ensure!(bytes.len() == buffer.bytes, "{} has {} bytes", self.graph.describe(node), buffer.bytes);
        self.set.gpu.upload(buffer.start(), bytes)
    }

    fn read(&mut self, node: NodeId) -> Result<Vec<u8>> {
        let buffer = &self.tensors[&node];
        self.set.gpu.download(buffer.start(), buffer.bytes)
    }

    /// As in ggml, the first call runs directly, the second captures, and later ones replay.
    fn compute(&mut self) -> Result<()> {
        let gpu = &self.set.gpu;
        if self.has_run && self.capture.is_none() && self.set.uses_graphs && self.plan.can_capture() {
            self.capture = Some(gpu.capture(|| self.enqueue())?);
        }
        self.has_run = true;
        match &self.capture {
            Some(capture) => gpu.replay(capture)?,
            None => self.enqueue()?,
        }
        gpu.synchronise()
    }

    fn damaged_guard(&mut self) -> Result<Option<String>> {
        let tensors = self.tensors.iter().map(|(&node, buffer)| (Some(node), buffer));
        for (node, buffer) in tensors.chain(self.scratch.iter().flatten().map(|buffer| (None, buffer))) {
            if let Some(damage) = self.set.gpu.damaged_guard(buffer)? {
                let beside = node.map_or_else(|| "a scratch buffer".to_owned(), |node| self.graph.describe(node));
                return Ok(Some(format!("{damage} {beside}")));
            }
        }
        Ok(None)
    }

    fn can_capture(&self) -> Option<bool> {
        Some(self.plan.can_capture())
    }
}
