//! Matrix addition and multiplication under the four schemes of Kato et al.'s zero-copy I/O.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hazcat::domain::{CpuRead, flush_writes};
use hazcat::{Domain, Host, LoanMut, Publisher};
use serde::{Deserialize, Serialize};

use super::{Device, up_to};
use crate::driver::{Workers, alternate};
use crate::env::Env;
use crate::os;
use crate::place::Place;
use crate::protocol::{AnyPart, Command, Outcome};
use crate::raw_cuda::RawCuda;
use crate::raw_cuda::kernel::Kernel;
use crate::report::{Case, Chart, Report, Table};
use crate::role::{Role, role};
use crate::stats::median;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 5, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Operations in a turn on the smallest matrices. Those over 64² get fewer
    #[arg(long, default_value_t = 32, value_parser = up_to::<u64>(100_000))]
    count: u64,
    /// Sides double from 16 up to this
    #[arg(long, default_value_t = 2048, value_parser = clap::value_parser!(u32).range(16..=8192))]
    largest: u32,
    /// Leave out Dmap and DmapH, which need Vulkan
    #[arg(long)]
    no_mapped: bool,
    #[command(flatten)]
    device: Device,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Scheme {
    Copies,
    Pinned,
    Mapped,
    MappedThenCopy,
}

const SCHEMES: [(Scheme, &str); 4] = [
    (Scheme::Copies, "H+D"),
    (Scheme::Pinned, "Hpin"),
    (Scheme::Mapped, "Dmap"),
    (Scheme::MappedThenCopy, "DmapH"),
];

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.device.pick()?;
        let mut workers = Workers::start(["matrices"], timeout)?;
        let mut table = |id, title, multiplies| {
            let sides = (4..=self.largest.ilog2()).map(|power| 1 << power);
            let cases = sides.map(|n| self.case(&mut workers, place, n, multiplies));
            let cases = cases.collect::<Result<_>>()?;
            anyhow::Ok(Table::new(id, title, "µs", cases).drawn_as(Chart::Lines))
        };
        let tables = vec![
            table("matrices-add", "Matrix addition", false)?,
            table("matrices-multiply", "Matrix multiplication", true)?,
        ];
        let method = "The matrices are loans of 32-bit integers. The time covers the CPU's write \
            of both operands, any copies, the kernel, and the CPU's read of the whole result, \
            which is then checked. H+D copies between Pinned and Cuda loans. Hpin has Pinned \
            loans alone. Dmap writes and reads Mapped loans directly. DmapH writes them directly, \
            and has the GPU copy the result to a Pinned loan. Multiplication has tiles of 16².";
        Ok(Report::new(gpu, method, tables))
    }

    fn case(&self, workers: &mut Workers, place: Place, n: u32, multiplies: bool) -> Result<Case> {
        let schemes = &SCHEMES[..if self.no_mapped { 2 } else { 4 }];
        let open = |&(scheme, name)| {
            workers.open(name, |topic| {
                let part = Part { topic: topic.into(), scheme, place, n, multiplies };
                [(0, AnyPart::new(part))]
            })
        };
        let sessions = schemes.iter().map(open).collect::<Result<Vec<_>>>()?;
        let count = (self.count * 64 * 64 / u64::from(n * n)).clamp(1, self.count);
        let times = alternate(&sessions, self.rounds, |session| {
            Ok(median(&workers.run(session, count, false)?[0].samples) / 1e3)
        })?;
        workers.ask_all(|| Command::CloseAll)?;
        let figures = schemes.iter().zip(times).map(|((_, name), times)| (*name, times, None));
        Ok(Case::new(format!("{n}²"), figures))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    topic: String,
    scheme: Scheme,
    place: Place,
    n: u32,
    multiplies: bool,
}

/// Two operands and a result in one domain.
struct Matrices<D> {
    loans: [LoanMut<[u32], D>; 3],
    _publisher: Publisher<[u32], D>,
}

impl<D: Domain + Clone> Matrices<D> {
    fn addresses(&self) -> [u64; 3] {
        self.loans.each_ref().map(|loan| loan.body().address())
    }
}

/// The CPU's pointer to a loan.
type Reach<D> = fn(&D, &mut LoanMut<[u32], D>) -> Result<*mut u32>;

fn directly<D: CpuRead>(_: &D, loan: &mut LoanMut<[u32], D>) -> Result<*mut u32> {
    Ok(loan.as_mut_ptr())
}

/// Where the CPU and the kernel find a scheme's matrices.
struct Layout {
    cpu: [*mut u32; 3],
    /// The host's loans as the driver knows them, which it copies at full speed.
    staged: [u64; 3],
    kernel: [u64; 3],
    uploads: bool,
    downloads: bool,
    _loans: Vec<Box<dyn std::any::Any>>,
}

impl Layout {
    /// The operands are whole matrices, and `result` is at most one.
    fn operate(
        &self,
        raw: &RawCuda,
        kernel: Kernel,
        operands: [&[u32]; 2],
        result: &mut [u32],
    ) -> Result<()> {
        let (cpu, len) = (self.cpu, operands[0].len());
        // SAFETY: each pointer and address is of a loan of `len` words, which this keeps. The CPU
        // writes one before any work on it is queued, and reads once all is done.
        unsafe {
            for (index, operand) in operands.into_iter().enumerate() {
                cpu[index].copy_from_nonoverlapping(operand.as_ptr(), len);
                if self.uploads {
                    raw.upload(self.staged[index] as _, self.kernel[index], len)?;
                }
            }
            flush_writes();
            raw.launch(kernel)?;
            if self.downloads {
                raw.download(self.kernel[2], self.staged[2] as _, len)?;
            }
            raw.finish()?;
            cpu[2].copy_to_nonoverlapping(result.as_mut_ptr(), result.len());
        }
        Ok(())
    }
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        let raw = RawCuda::shared(env, self.place)?;
        let layout = match (&raw.gpu, self.scheme) {
            (None, _) => self.lay_out(env, &Host, &Host, Some(directly)),
            (Some(gpu), Scheme::Copies | Scheme::Pinned) => {
                self.lay_out(env, gpu.pinned()?, gpu.cuda()?, None)
            }
            (Some(gpu), _) => {
                let reach: Reach<_> =
                    |mapped: &hazcat::cuda::Mapped, it| Ok(mapped.as_mut_ptr(it)?);
                self.lay_out(env, gpu.pinned()?, gpu.mapped()?, Some(reach))
            }
        }?;
        self.repeat(raw, layout)
    }

    fn loan<D: Domain + Clone>(&self, env: &Env, side: &str, domain: &D) -> Result<Matrices<D>> {
        let topic = format!("{}/{side}", self.topic);
        let mut publisher = env.hazcat()?.publisher::<[u32]>(&topic).domain(domain).build()?;
        let mut loan = || publisher.loan_slice((self.n * self.n) as usize);
        Ok(Matrices { loans: [loan()?, loan()?, loan()?], _publisher: publisher })
    }

    fn lay_out<H: CpuRead + Clone, D: Domain + Clone>(
        &self,
        env: &Env,
        host: &H,
        device: &D,
        reach: Option<Reach<D>>,
    ) -> Result<Layout> {
        let mut near = self.loan(env, "host", host)?;
        let mut cpu = near.loans.each_mut().map(|loan| loan.as_mut_ptr());
        let staged = near.addresses();
        if self.scheme == Scheme::Pinned {
            let (kernel, _loans) = (staged, vec![Box::new(near) as _]);
            return Ok(Layout { cpu, staged, kernel, uploads: false, downloads: false, _loans });
        }
        let mut far = self.loan(env, "device", device)?;
        let (uploads, downloads) = (self.scheme == Scheme::Copies, self.scheme != Scheme::Mapped);
        if let Some(reach) = reach.filter(|_| !uploads) {
            for (pointer, loan) in cpu.iter_mut().zip(&mut far.loans).take(3 - downloads as usize) {
                *pointer = reach(device, loan)?;
            }
        }
        let (kernel, _loans) = (far.addresses(), vec![Box::new(near) as _, Box::new(far) as _]);
        Ok(Layout { cpu, staged, kernel, uploads, downloads, _loans })
    }

    fn repeat(self, raw: Rc<RawCuda>, layout: Layout) -> Result<Box<dyn Role>> {
        let (Self { n, multiplies, .. }, matrices) = (self, layout.kernel);
        let kernel =
            if multiplies { Kernel::Multiply { matrices, n } } else { Kernel::Add { matrices, n } };
        let (len, mut random) = ((n * n) as usize, fastrand::Rng::with_seed(n.into()));
        let [mut a, b, mut c] = [(); 3].map(|()| Vec::from_iter((0..len).map(|_| random.u32(..))));
        let operate = move |operands: [&[u32]; 2], result: &mut [u32]| {
            layout.operate(&raw, kernel, operands, result)
        };
        // Reading the result would warm up little, and takes Dmap half a second.
        operate([&a, &b], &mut [])?;
        Ok(role(move |round| {
            let sample = |_| {
                // So that the last result is wrong in every element.
                a.iter_mut().for_each(|word| *word = word.wrapping_add(1));
                let start = os::now();
                operate([&a, &b], &mut c)?;
                let time = os::now() - start;
                ensure!(is_right(multiplies, n as usize, [&a, &b, &c]), "the result is wrong");
                Ok(time as f64)
            };
            (0..round.count).map(sample).collect::<Result<_>>().map(Outcome::of)
        }))
    }
}

/// Checks a product as Freivalds does, by what both sides make of one vector.
fn is_right(multiplies: bool, n: usize, [a, b, c]: [&[u32]; 3]) -> bool {
    if !multiplies {
        return a.iter().zip(b).map(|(a, b)| a.wrapping_add(*b)).eq(c.iter().copied());
    }
    let apply = |matrix: &[u32], vector: &[u32]| -> Vec<u32> {
        let term = |sum: u32, (m, v): (&u32, &u32)| sum.wrapping_add(m.wrapping_mul(*v));
        matrix.chunks(n).map(|row| row.iter().zip(vector).fold(0, term)).collect()
    };
    // Odd, so that no single error is multiplied away.
    let mut random = fastrand::Rng::with_seed(0);
    let vector = Vec::from_iter((0..n).map(|_| random.u32(..) | 1));
    apply(a, &apply(b, &vector)) == apply(c, &vector)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_tells_a_wrong_result_from_the_right_one() {
        let (a, b) = (&[1, 2, 3, 4], &[5, 6, 7, 8]);
        assert!(is_right(false, 2, [a, b, &[6, 8, 10, 12]]));
        assert!(!is_right(false, 2, [a, b, &[6, 8, 10, 13]]));
        assert!(is_right(true, 2, [a, b, &[19, 22, 43, 50]]));
        assert!(!is_right(true, 2, [a, b, &[19, 43, 22, 50]]));
        assert!(!is_right(true, 2, [a, b, &[19, 22, 43, 50 + (1 << 31)]]));
    }
}
