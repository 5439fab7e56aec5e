//! Replacing each fusion group by a call of its kernel.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::{func, memref, scf, size};
use ropt_ir::{Builder, Location, Op, Result, Scalar, Size, SizeSymbol, Type, Value};

use super::call::{Call, call_together};
use super::scratch::{self, Contents, Scratch};
use crate::Target;
use crate::graph::{Caller, Graph, Segment, Tensor, allocate};
use crate::kernel::Kernel;
use crate::kernel::fingerprint::Fingerprint;
use crate::schedule::variants::{self, Variant};
use crate::schedule::{self, FusionGroup, Schedule, Storage, tile_symbol};

/// A kernel's first parameters: the first tile, the end tile, and the start of the worker's unbroken run of tiles.
pub(super) const RANGE_PARAMETERS: usize = 3;

/// A kernel with its schedule: all that is needed to generate its function, in any module and on any thread.
pub struct ScheduledKernel {
    name: String,
    pub(super) kernel: Kernel,
    pub(super) group: FusionGroup,
    pub(super) schedule: Schedule,
    pub(super) scratch: IndexMap<Contents, Scratch>,
    /// The last parameters: the symbols of the kernel's open sizes, and then those of its tiles.
    pub(super) symbols: Vec<SizeSymbol>,
}

/// Replaces each fusion group under `root` by a call, and declares the functions. Returns the distinct kernels.
pub fn outline_kernels(root: Op) -> Result<Vec<ScheduledKernel>> {
    let module = root.ancestors().find(|op| op.name() == "builtin.module").unwrap_or(root);
    let taken: HashSet<String> = module.body().ops().into_iter().map(func::name).collect();
    let names = &mut (0..).map(|number| format!("ropt.kernel{number}")).filter(|name| !taken.contains(name));
    let mut outliner = Outliner { module, target: Target::of(root)?, names, kernels: IndexMap::new() };
    Segment::for_each(root, |segment, mut graph| {
        if !schedule::is_scheduled(&graph, &outliner.target) {
            root.remark("some ops have no schedule, so one is chosen now");
        }
        let groups = schedule::complete(&mut graph, &outliner.target, &[], root)?;
        let mut caller = Caller::new(&graph, segment);
        for step in schedule::steps(&graph, &groups, &outliner.target.clone()) {
            let mut members = Vec::new();
            for (group, schedule) in step {
                let ((kernel, arguments), location) = (cut(&graph, group), graph.location(group.root()));
                let b = caller.locate(location);
                let buffers = arguments.into_iter().map(|tensor| caller.buffer(tensor)).collect_vec();
                match step.len() {
                    1 => outliner.dispatch(b, &variants::read(&kernel)?, (&kernel, schedule), &buffers)?,
                    _ => members.push(Member { kernel, schedule, location, buffers }),
                }
            }
            if let Some(last) = members.last() {
                outliner.run_together(caller.locate(last.location), &members)?;
            }
        }
        Ok(caller.outputs())
    })?;
    for op in root.walk().into_iter().filter(|op| op.dialect() == "linalg" && !op.blocks().is_empty()) {
        op.remark(format!(
            "'{}' cannot be scheduled, and will run as plain loops: {}",
            op.name(),
            crate::graph::refusal(op)
        ));
    }
    Ok(outliner.kernels.into_values().collect())
}

/// One of the groups of a step.
struct Member<'g, 'm> {
    kernel: Kernel,
    schedule: &'g Schedule,
    location: &'g Location,
    buffers: Vec<Value<'m>>,
}

struct Outliner<'a, 'm> {
    module: Op<'m>,
    target: Target,
    names: &'a mut dyn Iterator<Item = String>,
    kernels: IndexMap<(Fingerprint, Schedule), ScheduledKernel>,
}

impl<'m> Outliner<'_, 'm> {
    /// Calls the first of the variants whose condition holds, or else the kernel under its main schedule.
    fn dispatch(
        &mut self,
        b: Builder<'m>,
        variants: &[Variant],
        main @ (kernel, schedule): (&Kernel, &Schedule),
        buffers: &[Value<'m>],
    ) -> Result<()> {
        let Some((first, others)) = variants.split_first() else {
            self.call(b, kernel, schedule, buffers);
            return Ok(());
        };
        let is_small = Expr::new(b, size::value(b, first.size.0)).le(first.at_most);
        let mut branch = |b: Builder<'m>, is_small: bool| match is_small {
            true => self.call_variant(b, first.graph.clone(), izip!(kernel.buffers(), buffers.to_vec()).collect()),
            false => self.dispatch(b, others, main, buffers),
        };
        scf::if_else(is_small, &[], |b, is_small| branch(b, is_small).map(|()| Vec::new())).map(drop)
    }

    /// A variant may have several groups, and then needs buffers between them.
    fn call_variant(
        &mut self,
        b: Builder<'m>,
        mut graph: Graph,
        mut buffers: HashMap<Tensor, Value<'m>>,
    ) -> Result<()> {
        for (group, schedule) in schedule::complete(&mut graph, &self.target, &[], self.module)? {
            let (kernel, arguments) = cut(&graph, &group);
            let buffer = |tensor: Tensor| {
                *buffers.entry(tensor).or_insert_with(|| allocate(b, graph.shape(tensor), graph.element(tensor)))
            };
            self.call(b, &kernel, &schedule, &arguments.into_iter().map(buffer).collect_vec());
        }
        Ok(())
    }

    /// Calls every variant of each member, and gives tiles only to the one that the sizes choose.
    fn run_together(&mut self, b: Builder<'m>, members: &[Member<'_, 'm>]) -> Result<()> {
        let mut calls = Vec::new();
        for Member { kernel, schedule, location, buffers } in members {
            let buffer_of: HashMap<Tensor, Value> = izip!(kernel.buffers(), buffers.iter().copied()).collect();
            let mut is_left: Option<Expr> = None;
            for Variant { size, at_most, mut graph } in variants::read(kernel)? {
                let is_small = Expr::new(b, size::value(b, size.0)).le(at_most);
                let [is_chosen, is_passed_over] = [is_small, !is_small].map(|it| is_left.map_or(it, |left| left & it));
                is_left = Some(is_passed_over);
                for (group, schedule) in schedule::complete(&mut graph, &self.target, &[], self.module)? {
                    let (variant, arguments) = cut(&graph, &group);
                    let buffers = arguments.iter().map(|tensor| buffer_of[tensor]).collect_vec();
                    calls.push((self.add(&variant, &schedule), *location, buffers, Some(is_chosen), true));
                }
            }
            calls.push((self.add(kernel, schedule), *location, buffers.clone(), is_left, false));
        }
        let calls = calls.into_iter().map(|(number, location, buffers, is_chosen, is_variant)| Call {
            kernel: &self.kernels[number],
            location,
            buffers,
            is_chosen,
            is_variant,
        });
        call_together(b, &calls.collect_vec(), &self.target);
        Ok(())
    }

    fn call(&mut self, b: Builder<'m>, kernel: &Kernel, schedule: &Schedule, buffers: &[Value<'m>]) {
        let number = self.add(kernel, schedule);
        self.kernels[number].call(b, buffers, &self.target);
    }

    /// The position of a kernel among the distinct ones. A new one is declared.
    fn add(&mut self, kernel: &Kernel, schedule: &Schedule) -> usize {
        let entry = self.kernels.entry((kernel.fingerprint(), schedule.clone()));
        let number = entry.index();
        entry.or_insert_with(|| {
            let name = self.names.next().expect("there are always more names");
            let (kernel, schedule) = (kernel.clone(), schedule.clone());
            let group = FusionGroup::new(&kernel.graph, &kernel.members, &self.target);
            let scratch = scratch::plan(&kernel.graph, &group, &schedule, Target::alignment(self.module));
            let dims = izip!(0.., &schedule.tiling.sizes, &kernel.graph[kernel.root()].shape);
            let of_tiles = dims.filter_map(|(dim, &tile, &size)| tile_symbol(dim, tile, size));
            let symbols = kernel.graph.symbols().into_iter().chain(of_tiles).collect();
            let scheduled = ScheduledKernel { name, kernel, group, schedule, scratch, symbols };
            scheduled.declare(Builder::at_end(self.module.body()), &scheduled.name);
            scheduled
        });
        number
    }
}

/// A group's kernel, and the tensors that a call of it passes.
pub(crate) fn cut(graph: &Graph, group: &FusionGroup) -> (Kernel, Vec<Tensor>) {
    let written = group.members.iter().filter(|(_, member)| member.storage == Storage::Global);
    let outputs = written.flat_map(|(&node, _)| graph.results(node)).collect_vec();
    Kernel::cut(graph, &group.members.keys().copied().collect_vec(), &outputs)
}

impl ScheduledKernel {
    /// The name of the function that the host code calls.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the kernel's last op came from.
    pub fn location(&self) -> &Location {
        self.kernel.graph.location(self.kernel.root())
    }

    /// Text that is equal for two kernels only if they get the same code on one target.
    pub fn identity(&self) -> String {
        format!("{} {:?}", self.kernel.fingerprint(), self.schedule)
    }

    /// The number of evaluations of the innermost bodies' terms in one register tile. Compile time grows with it.
    pub fn unrolled_size(&self) -> usize {
        let terms = |node| self.kernel.graph[node].body().map_or(1, |body| body.terms().len());
        let nests = self.group.nests.iter().zip(&self.schedule.nests);
        nests.map(|(nest, schedule)| terms(nest.head) * schedule.unroll.iter().product::<i64>() as usize).sum()
    }

    /// Adds a public function of the given name to a module for the same target, and generates its loops.
    pub fn generate(&self, module: Op, name: &str) {
        let function = self.declare(Builder::at_end(module.body()), name);
        function.remove_attr("sym_visibility");
        super::function::generate(function, self);
    }

    fn declare<'m>(&self, b: Builder<'m>, name: &str) -> Op<'m> {
        let graph = &self.kernel.graph;
        let flat = |shape: &[i64], element| memref::flat_type(Size::product(shape).0, element);
        let tensors = self.kernel.buffers().map(|tensor| flat(graph.shape(tensor), graph.element(tensor)));
        let scratch = self.scratch.values().map(|buffer| flat(&buffer.shape, buffer.element));
        let indices = |count: usize| std::iter::repeat_n(Type::from(Scalar::Index), count);
        let types =
            indices(RANGE_PARAMETERS).chain(tensors).chain(scratch).chain(indices(self.symbols.len())).collect();
        let function = b.located(self.location()).op("func.func").attr("sym_name", name);
        function
            .attr("function_type", Type::Function(types, Vec::new()))
            .attr("sym_visibility", "private")
            .regions(1)
            .build()
    }
}
