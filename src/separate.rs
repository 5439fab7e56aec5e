//! Separate compilation: each distinct kernel alone, on all cores, and through the cache.
//!
//! ```text
//! this thread    level 1 ── outline ── host code ── kernels ──┐
//! each worker    warm up ────────────── kernels ──────────────┴── link
//! ```
//!
//! An MLIR context belongs to one thread, so each worker has its own, and no IR passes between threads. A worker gets
//! a [`ScheduledKernel`], generates its loops in an empty module, lowers that, and hands back an object file. The object
//! depends on nothing but the kernel, the target and the passes, so the library is the same bytes on any number of
//! threads, with or without the cache.

use std::cmp::Reverse;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Scope;

use itertools::{Itertools, izip};
use ropt_ir::{Attr, Context, Diagnostic, Error, Location, Module, Op, Pipeline, Registry, Result, Severity};
use ropt_lowering::{Emitter, Library};
use ropt_passes::{ScheduledKernel, outline_kernels};

use crate::cache::{Cache, Key};

/// The pass in whose place the kernels leave the program.
pub(crate) const GENERATE_LOOPS: &str = "ropt-generate-loops";
/// The attributes of a module that describe its program. The others describe the target, and so hold for each kernel.
const OF_THE_PROGRAM: [&str; 6] =
    [ropt_lowering::LIBRARIES, "ropt.interface", "ropt.requirements", "ropt.checks", "sym_name", "llvm.module_asm"];
/// LLVM recurses over long expressions. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 << 20;

/// How to compile one program in parts.
pub(crate) struct Separate<'a> {
    pub registry: &'a Registry,
    /// The passes from a kernel's loops to the `llvm` dialect.
    pub kernel_passes: &'a str,
    pub cache: Option<&'a Cache>,
}

/// A program whose parts are compiled.
pub(crate) struct Parts {
    /// The program as it was before the kernels left it.
    pub scheduled: Module,
    /// The host code in the `llvm` dialect, in which the kernels are only declared.
    pub host: Module,
    pub library: Library,
}

struct Job {
    kernel: ScheduledKernel,
    /// The name in the object file. It must not depend on the program, or the object could not be shared.
    symbol: String,
    key: Option<Key>,
    outcome: OnceLock<Result<(Vec<u8>, Vec<Diagnostic>)>>,
}

/// The kernels of one program, which threads take one by one.
struct Queue {
    jobs: Vec<Job>,
    /// The jobs that are not in the cache. The largest come first, so that the threads end at about the same time.
    missing: Vec<usize>,
    next: AtomicUsize,
    attributes: Vec<(String, Attr)>,
}

impl Separate<'_> {
    /// `before` and `after` are the passes of the whole pipeline on either side of [`GENERATE_LOOPS`].
    pub fn compile(&self, mut module: Module, before: &Pipeline, after: &Pipeline) -> Result<Parts> {
        let context = module.context().clone();
        let task = context.tasks().start(3);
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let (scheduled, library, queue) = std::thread::scope(|scope| {
            // Nearly every program has a kernel, so one worker gets ready while level 1 runs.
            let early = (cores > 1).then(|| self.spawn_worker(scope, &context)).flatten();
            task.at(0, "optimising");
            before.run_trusting(&mut module)?;
            let scheduled = module.clone();
            let queue = Arc::new(module.edit(|root| self.queue(root))?);
            let more = (1..(cores - 1).min(queue.missing.len())).filter_map(|_| self.spawn_worker(scope, &context));
            // A worker that has failed to start leaves its share to the others.
            early.into_iter().chain(more).for_each(|worker| _ = worker.send(Arc::clone(&queue)));

            task.at(1, "generating the host code");
            let library = after.run_trusting(&mut module).and_then(|()| Emitter::default().library(&mut module));
            if library.is_err() {
                queue.next.store(queue.missing.len(), Ordering::Relaxed);
            }
            task.at(2, "compiling kernels");
            if queue.next.load(Ordering::Relaxed) < queue.missing.len() {
                self.work(&queue, &context, &Pipeline::parse(self.kernel_passes, self.registry, &context)?);
            }
            Ok::<_, Error>((scheduled, library?, queue))
        })?;
        let (mut library, queue) = (library, Arc::into_inner(queue).expect("the workers have ended"));
        context.count("kernels compiled", queue.missing.len() as u64);
        context.count("kernels found in the cache", (queue.jobs.len() - queue.missing.len()) as u64);
        let mut reports = Vec::new();
        for Job { kernel, symbol, outcome, .. } in queue.jobs {
            let (object, diagnostics) = outcome.into_inner().expect("each job was taken")?;
            reports.extend(diagnostics);
            library.add_kernel(kernel.name(), &symbol, object);
        }
        reports.into_iter().dedup().for_each(|diagnostic| context.report(diagnostic));
        Ok(Parts { scheduled, host: module, library })
    }

    /// Takes the kernels out of the program, and looks each up in the cache.
    fn queue(&self, root: Op) -> Result<Queue> {
        let mut attributes = root.attrs();
        attributes.retain(|(name, _)| !OF_THE_PROGRAM.contains(&name.as_str()));
        let setting = format!("{} {}", Attr::Dict(attributes.clone()), self.kernel_passes);
        let job = |kernel: ScheduledKernel| {
            let identity = kernel.identity();
            let symbol = format!("ropt.code.{:.32}", blake3::hash(identity.as_bytes()).to_hex());
            let key = self.cache.and_then(|_| Key::of(format!("{identity} {setting}").as_bytes()));
            let cached = self.cache.zip(key).and_then(|(cache, key)| cache.get(key));
            let outcome = cached.map_or_else(OnceLock::new, |object| Ok((object, Vec::new())).into());
            Job { kernel, symbol, key, outcome }
        };
        let jobs = outline_kernels(root)?.into_iter().map(job).collect_vec();
        let missing = izip!(0.., &jobs).filter(|(_, job)| job.outcome.get().is_none()).map(|(number, _)| number);
        let missing = missing.sorted_by_cached_key(|&job: &usize| Reverse(jobs[job].kernel.unrolled_size())).collect();
        Ok(Queue { jobs, missing, next: 0.into(), attributes })
    }

    /// Starts a thread that waits for a queue, and works on it. `None` if the system has no more threads to give.
    fn spawn_worker<'s>(&'s self, scope: &'s Scope<'s, '_>, caller: &Context) -> Option<mpsc::Sender<Arc<Queue>>> {
        let (sender, receiver) = mpsc::channel::<Arc<Queue>>();
        let stop = caller.tasks().stop_flag();
        let work = move || -> Result<()> {
            let context = self.registry.context()?;
            context.tasks().stop_on(stop);
            let pipeline = Pipeline::parse(self.kernel_passes, self.registry, &context)?;
            // Until there is work, an empty function loads the dialects and fills LLVM's tables.
            let mut queue = receiver.try_recv().ok();
            let mut empty = Module::parse(&context, "", b"func.func @empty() { return }")?;
            if queue.is_none() {
                context.quietly(|| pipeline.run_trusting(&mut empty))?;
                queue = receiver.try_recv().ok();
            }
            if queue.is_none() {
                Emitter::default().kernel(&mut empty)?;
            }
            queue.or_else(|| receiver.recv().ok()).into_iter().for_each(|queue| self.work(&queue, &context, &pipeline));
            Ok(())
        };
        // The worker inherits the blocked signals. It may still be exiting while the linker has temporary files.
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
        ropt_lowering::uninterrupted(|| builder.spawn_scoped(scope, work)).ok().map(|_| sender)
    }

    fn work(&self, queue: &Queue, context: &Context, pipeline: &Pipeline) {
        while let Some(&number) = queue.missing.get(queue.next.fetch_add(1, Ordering::Relaxed)) {
            let job = &queue.jobs[number];
            job.outcome.get_or_init(|| context.quietly(|| self.compile_kernel(job, queue, context, pipeline)));
        }
    }

    /// The object file, and the warnings and remarks.
    fn compile_kernel(
        &self,
        job: &Job,
        queue: &Queue,
        context: &Context,
        pipeline: &Pipeline,
    ) -> Result<(Vec<u8>, Vec<Diagnostic>)> {
        let mut module = Module::new(context, job.kernel.location());
        module.edit(|root| {
            queue.attributes.iter().for_each(|(name, value)| root.set_attr(name, value.clone()));
            job.kernel.generate(root, &job.symbol);
            Ok(())
        })?;
        pipeline.run_trusting(&mut module)?;
        let object = Emitter::default().kernel(&mut module).map_err(|error| error.or_at(job.kernel.location()))?;
        let mut diagnostics = context.take_diagnostics();
        // A later compile would not repeat the diagnostics of a cached kernel.
        if let Some((cache, key)) = self.cache.zip(job.key).filter(|_| diagnostics.is_empty())
            && let Err(error) = cache.put(key, &[&object])
        {
            let message = format!("kernels cannot be cached here: {error}");
            diagnostics.push(Diagnostic::new(Severity::Remark, Location::file(cache.folder().display()), message));
        }
        Ok((object, diagnostics))
    }
}
