//! De Marchi et al.'s cache and concurrent benchmarks: the CPU and the GPU on one buffer.
//!
//! The CPU has the buffer's first half and the GPU its second. Every routine works row by row, so
//! the result is the same however the halves are shared out.

use std::ops::Range;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use hazcat::Host;
use hazcat::domain::CpuRead;
use serde::{Deserialize, Serialize};

use super::{Device, up_to};
use crate::driver::{Session, Workers};
use crate::env::Env;
use crate::os;
use crate::place::Place;
use crate::protocol::{AnyPart, Outcome, Round};
use crate::raw_cuda::kernel::{Kernel, ROW, STEP, step, sum};
use crate::raw_cuda::{Buffer, Memory, RawCuda};
use crate::report::{Case, Report, Table, Target, size};
use crate::role::{PATIENCE, Role, role};
use crate::stats::median;

/// The processes. The plain program runs in the first GPU worker's.
const NODES: [&str; 5] = ["lender", "cpu0", "cpu1", "gpu0", "gpu1"];
const CPU: usize = 1;
const GPU: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 9, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// About how long the CPU's half of the work lasts, and the GPU's in place
    #[arg(long, default_value_t = 20, value_parser = up_to::<u64>(10_000))]
    millis: u64,
    /// Rows of 4 KiB in each quarter of the buffer
    #[arg(long, default_value_t = 1024, value_parser = up_to::<usize>(16_384))]
    rows: usize,
    /// Leave managed memory out
    #[arg(long)]
    no_managed: bool,
    #[command(flatten)]
    device: Device,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Mode {
    Copies,
    InPlace,
    Managed,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::Copies => "explicit copies",
            Self::InPlace => "in place",
            Self::Managed => "managed memory",
        }
    }
}

/// What is done to the buffer.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Job {
    /// The cache benchmark, in which the GPU starts when the CPU has finished.
    is_cache: bool,
    mode: Mode,
    place: Place,
    /// The words in each half.
    half: usize,
    /// Among how many threads or processes each half is shared.
    shares: usize,
    cpu_passes: u32,
    gpu_passes: u32,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.device.pick()?;
        let mut workers = Workers::start(NODES, timeout)?;
        let (mut tables, mut baselines) = (Vec::new(), Vec::new());
        for (name, is_cache) in [("cache", true), ("concurrent", false)] {
            let (mode, half) = (Mode::InPlace, 2 * self.rows * ROW);
            let mut job =
                Job { is_cache, mode, place, half, shares: 1, cpu_passes: 1, gpu_passes: 1 };
            let trial = open(&mut workers, "calibration", job, &[(GPU, Task::Calibrate)])?;
            let passes = workers.run(&trial, self.millis, false)?.remove(0).samples;
            (job.cpu_passes, job.gpu_passes) = (passes[0] as u32, passes[1] as u32);
            let (cases, baseline) = self.race(&mut workers, job, name)?;
            let title = format!("The {name} benchmark");
            tables.push(Table::new(&format!("together-{name}"), &title, "ms", cases));
            baselines.push(baseline);
        }
        let title = "One plain CUDA program, by its kind of memory";
        tables.push(Table::new("together-plain", title, "ms", baselines));
        let method = format!(
            "The CPU has one half of a buffer of {} and the GPU the other. In the cache benchmark \
            the CPU takes roots, quotients and products at one address of each row, and then the \
            GPU sums each row many times. In the concurrent one both at once load and store each \
            word many times. The passes are set so that the CPU's half, and the GPU's in place, \
            last about {} ms each; the paper's runs last 200 to 1000 ms, which would hide more of \
            a fixed cost. With 2 nodes the lender does the CPU's half, with 3 a worker does, and \
            with 5 two workers share each half. Workers sleep while they wait. The time is from \
            the first lend until the loan is back whole, and every result is checked. The plain \
            program has memory from cuMemHostAlloc, one launch, and as many threads as there are \
            CPU workers. Each round has fresh buffers. Managed memory's way back to the CPU is not \
            timed.",
            size(16 * self.rows * ROW),
            self.millis
        );
        Ok(Report::new(gpu, method, tables))
    }

    /// Hazcat beside the plain program, and the plain program in each mode.
    fn race(&self, workers: &mut Workers, job: Job, name: &str) -> Result<(Vec<Case>, Case)> {
        let modes =
            &[Mode::Copies, Mode::InPlace, Mode::Managed][..3 - usize::from(self.no_managed)];
        let mut entries = Vec::new();
        for &mode in modes {
            // Each plain program has its turn next to those that it is compared with.
            let teams = [(2, 1), (1, 1), (3, 1), (5, 2), (1, 2)];
            let teams = if mode == Mode::Managed { &teams[1..2] } else { &teams };
            entries.extend(teams.iter().map(|&(nodes, shares)| (mode, nodes, shares)));
        }
        // How fast the GPU reaches a buffer in place differs by a sixth between two of a kind.
        let open = |workers: &mut Workers| {
            let enter =
                |&(mode, nodes, shares)| open_warm(workers, Job { mode, shares, ..job }, nodes);
            entries.iter().map(enter).collect()
        };
        let times = workers.alternate_afresh(self.rounds, open, |workers, session| {
            Ok(median(&workers.run(session, 1, false)?[0].samples) / 1e6)
        })?;
        let of = |key| {
            let found = entries.iter().zip(&times).filter(|(entry, _)| **entry == key);
            found.flat_map(|(_, times)| times.clone()).collect()
        };
        let mut cases = Vec::new();
        for &mode in &modes[..2] {
            for (nodes, shares) in [(2, 1), (3, 1), (5, 2)] {
                let target = self.device.target((nodes < 5).then_some(Target::AtMost(1.02)));
                let figures = [
                    ("Hazcat", of((mode, nodes, shares)), None),
                    ("one plain program", of((mode, 1, shares)), target),
                ];
                cases.push(Case::new(format!("{nodes} nodes, {}", mode.name()), figures));
            }
        }
        let plain = modes.iter().map(|&mode| (mode.name(), of((mode, 1, 1)), None));
        Ok((cases, Case::new(name, plain)))
    }
}

fn open(workers: &mut Workers, label: &str, job: Job, tasks: &[(usize, Task)]) -> Result<Session> {
    workers.open(label, |team| {
        let part = |task| AnyPart::new(Part { team: team.into(), task, job });
        tasks.iter().map(|&(at, task)| (at, part(task))).collect::<Vec<_>>()
    })
}

/// Opens a contender of so many processes, and warms it up.
fn open_warm(workers: &mut Workers, job: Job, nodes: usize) -> Result<Session> {
    let mut tasks = vec![(GPU, Task::Plain)];
    if nodes > 1 {
        let cpus = if nodes == 2 { 0 } else { job.shares };
        let indices = (CPU..CPU + cpus).chain(GPU..GPU + job.shares);
        tasks = vec![(0, Task::Lend { cpus })];
        tasks.extend(indices.map(|at| (at, Task::Work(at))));
    }
    let session = open(workers, &format!("{nodes} nodes, {}", job.mode.name()), job, &tasks)?;
    workers.run(&session, 1, false)?;
    Ok(session)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Task {
    /// Finds the passes of the CPU and of the GPU that last a round's count of milliseconds.
    Calibrate,
    Plain,
    /// With so many CPU workers.
    Lend {
        cpus: usize,
    },
    /// As this one of [`NODES`].
    Work(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    team: String,
    task: Task,
    job: Job,
}

impl Job {
    /// Never inlined, so that every contender runs the same instructions.
    #[inline(never)]
    fn on_cpu(&self, words: &mut [u32]) {
        if !self.is_cache {
            return step(words, self.cpu_passes);
        }
        for row in words.chunks_mut(ROW) {
            for _ in 0..self.cpu_passes {
                let word = std::hint::black_box(&mut row[0]);
                let x = (*word >> 8) as f32;
                *word = word.wrapping_add((x.sqrt() * 1234.5 / (x + 1.0) * x) as u32 | 1);
            }
        }
    }

    /// Queues the GPU's work on `len` words, which the driver knows as `address`.
    ///
    /// # Safety
    /// They must be whole rows that fit `scratch`, and be left alone until the work is done.
    unsafe fn on_gpu(&self, gpu: &GpuSide, address: u64, len: usize) -> Result<()> {
        let GpuSide { raw, scratch } = gpu;
        let (rows, passes) = ((len / ROW) as u32, self.gpu_passes);
        let kernel = |words| match self.is_cache {
            true => Kernel::Reduce { words, rows, passes },
            false => Kernel::Step { words, rows, passes },
        };
        // SAFETY: the caller's promise. Only this stream uses `scratch`.
        unsafe {
            let Some(scratch) = scratch else { return raw.launch(kernel(address)) };
            raw.upload(address as _, scratch.address, len)?;
            raw.launch(kernel(scratch.address))?;
            raw.download(scratch.address, address as _, len)
        }
    }

    /// The buffer before and after. The GPU's passes, far too many for a CPU, have a closed form.
    fn before_and_after(&self) -> [Vec<u32>; 2] {
        let mut random = fastrand::Rng::with_seed(0);
        let before = Vec::from_iter((0..2 * self.half).map(|_| random.u32(..)));
        let mut after = before.clone();
        let (ours, theirs) = after.split_at_mut(self.half);
        self.on_cpu(ours);
        if self.is_cache {
            for row in theirs.chunks_mut(ROW) {
                row[0] = row[0].wrapping_add(sum(&row[1..]).wrapping_mul(self.gpu_passes));
            }
        } else {
            let (factor, mut addend) = (STEP[0].wrapping_pow(self.gpu_passes), [0]);
            step(&mut addend, self.gpu_passes);
            theirs.iter_mut().for_each(|it| *it = it.wrapping_mul(factor).wrapping_add(addend[0]));
        }
        [before, after]
    }

    /// A role that calls `run` with the buffer's first and last contents, and keeps its times.
    fn timed(&self, mut run: impl FnMut(&[u32], &[u32]) -> Result<u64> + 'static) -> Box<dyn Role> {
        let [before, after] = self.before_and_after();
        role(move |Round { count, .. }| {
            let times = (0..count).map(|_| run(&before, &after).map(|time| time as f64));
            times.collect::<Result<_>>().map(Outcome::of)
        })
    }
}

struct GpuSide {
    raw: Rc<RawCuda>,
    /// Device memory, if the job copies.
    scratch: Option<Buffer>,
}

impl GpuSide {
    fn new(env: &Env, job: &Job) -> Result<Self> {
        let raw = RawCuda::shared(env, job.place)?;
        let scratch = (job.mode == Mode::Copies).then(|| raw.allocate(Memory::Device, job.half));
        Ok(Self { scratch: scratch.transpose()?, raw })
    }
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self.task {
            Task::Calibrate => calibrate(env, self.job),
            Task::Plain => plain(env, self.job),
            Task::Lend { cpus } => self.lend(env, cpus),
            Task::Work(at) if at < GPU => self.work(env, at, &Host, None),
            Task::Work(at) => {
                let side = Some(GpuSide::new(env, &self.job)?);
                match &RawCuda::shared(env, self.job.place)?.gpu {
                    Some(gpu) => self.work(env, at, gpu.pinned()?, side),
                    None => self.work(env, at, &Host, side),
                }
            }
        }
    }

    fn lend(&self, env: &Env, cpus: usize) -> Result<Box<dyn Role>> {
        let (node, job @ Job { half, shares, .. }) = (env.hazcat()?, self.job);
        let parts = |first: usize, count, start: usize| -> Vec<(&str, Range<usize>)> {
            let edge = |index| start + index * half / shares;
            (0..count).map(|index| (NODES[first + index], edge(index)..edge(index + 1))).collect()
        };
        let (on_cpus, on_gpus) = (parts(CPU, cpus, 0), parts(GPU, shares, half));
        let all = [on_gpus.clone(), on_cpus.clone()].concat();
        let mut out = node.publisher::<[u32]>(&self.team).lendable().build()?;
        let mut lender = node.lender::<[u32]>(&self.team, all.iter().map(|(name, _)| *name))?;
        lender.wait_for_workers(PATIENCE)?;
        Ok(job.timed(move |before, after| {
            let mut loan = out.loan_slice(2 * half)?;
            loan.copy_from_slice(before);
            let start = os::now();
            if job.is_cache && cpus == 0 {
                job.on_cpu(&mut loan[..half]);
            } else if job.is_cache {
                loan = lender.lend(loan, on_cpus.iter().cloned())?.wait(PATIENCE)?;
            }
            let parts = if job.is_cache { &on_gpus } else { &all };
            let mut round = lender.lend(loan, parts.iter().cloned())?;
            if !job.is_cache && cpus == 0 {
                job.on_cpu(round.data_mut(0..half)?);
            }
            let loan = round.wait(PATIENCE)?;
            let time = os::now() - start;
            ensure!(*loan == *after, "the result is wrong");
            out.publish(loan)?;
            Ok(time)
        }))
    }

    fn work<D: CpuRead + Clone>(
        &self,
        env: &Env,
        at: usize,
        domain: &D,
        gpu: Option<GpuSide>,
    ) -> Result<Box<dyn Role>> {
        let builder = env.hazcat()?.worker::<[u32]>(&self.team, NODES[at]);
        let (mut worker, job) = (builder.domain(domain).build()?, self.job);
        Ok(role(move |Round { count, .. }| {
            for _ in 0..count {
                let mut part = worker.recv()?;
                let (address, words) = (part.loan.body().address(), &mut *part.loan);
                match &gpu {
                    // SAFETY: the lender shares out whole rows of a half. The work is on the
                    // domain's stream, so the part goes back only once it is done.
                    Some(gpu) => unsafe { job.on_gpu(gpu, address, words.len()) }?,
                    None => job.on_cpu(words),
                }
                part.finish();
            }
            Ok(Outcome::default())
        }))
    }
}

fn plain(env: &Env, job: Job) -> Result<Box<dyn Role>> {
    let gpu = GpuSide::new(env, &job)?;
    let memory = if job.mode == Mode::Managed { Memory::Managed } else { Memory::Pinned };
    let mut buffer = gpu.raw.allocate(memory, 2 * job.half)?;
    Ok(job.timed(move |before, after| {
        // SAFETY: the CPU can reach it, and keeps off the GPU's half while work is queued.
        let words = unsafe { buffer.words() };
        words.copy_from_slice(before);
        let (ours, theirs) = words.split_at_mut(job.half);
        let mut on_cpu = || {
            thread::scope(|scope| {
                let (first, rest) = ours.split_at_mut(job.half / job.shares);
                for share in rest.chunks_mut(first.len()) {
                    scope.spawn(|| job.on_cpu(share));
                }
                job.on_cpu(first);
            })
        };
        let (start, address) = (os::now(), theirs.as_mut_ptr() as u64);
        job.is_cache.then(&mut on_cpu);
        // SAFETY: it is a half, and is not used again until the stream has finished.
        unsafe { job.on_gpu(&gpu, address, theirs.len()) }?;
        (!job.is_cache).then(&mut on_cpu);
        gpu.raw.finish()?;
        let time = os::now() - start;
        ensure!(*words == *after, "the result is wrong");
        Ok(time)
    }))
}

fn calibrate(env: &Env, job: Job) -> Result<Box<dyn Role>> {
    let gpu = GpuSide::new(env, &job)?;
    let mut buffer = gpu.raw.allocate(Memory::Pinned, job.half)?;
    Ok(role(move |Round { count, .. }| {
        let (goal, address) = (Duration::from_millis(count), buffer.address);
        // SAFETY: the CPU can reach it, and each use is over before the next.
        let words = unsafe { buffer.words() };
        let on_cpu = super::calibrate(goal, |cpu_passes| {
            Job { cpu_passes, ..job }.on_cpu(words);
            Ok(())
        })?;
        let on_gpu = super::calibrate(goal, |gpu_passes| {
            // SAFETY: it is a half, and is not used again until the stream has finished.
            unsafe { Job { gpu_passes, ..job }.on_gpu(&gpu, address, words.len()) }?;
            gpu.raw.finish()
        })?;
        Ok(Outcome::of(vec![on_cpu.into(), on_gpu.into()]))
    }))
}
