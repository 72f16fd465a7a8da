//! A node with its devices, and Hazcat's handles with their domain chosen at run time.

use std::{
    os::fd::AsFd,
    path::Path,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    device::{Gated, Stream},
    ledger::{Checked, Ledger},
    script::{Place, PublisherSpec, Reach, SubscriberSpec, TIGHT},
};
use crate::{
    Allocator, Domain, Error, Host, Loan, LoanMut, Node, Publisher, Result, RingAllocator,
    Subscriber, TlsfAllocator, domain::fence_thread::FenceThread, limits, sim::Sim,
};

const TOPIC: &str = "/model";

#[derive(Clone)]
pub(super) enum Either<H, D> {
    Host(H),
    Device(D),
}

/// Does the same with a handle of either domain.
macro_rules! either {
    ($handle:expr, $name:pat => $body:expr) => {
        match $handle {
            $crate::tests::model::process::Either::Host($name) => $body,
            $crate::tests::model::process::Either::Device($name) => $body,
        }
    };
}
pub(super) use either;

pub(super) type AnyPublisher = Either<Publisher<[u8], Host>, Publisher<[u8], Gated>>;
pub(super) type AnySubscriber = Either<Subscriber<[u8], Host>, Subscriber<[u8], Gated>>;
pub(super) type AnyDraft = Either<LoanMut<[u8], Host>, LoanMut<[u8], Gated>>;
pub(super) type AnyLoan = Either<Loan<[u8], Host>, Loan<[u8], Gated>>;

pub(super) struct Process {
    pub(super) node: Node,
    pub(super) devices: [Gated; 2],
    pub(super) is_alive: bool,
    /// It has no thread: its jobs run in `run_fence_jobs`.
    fence_thread: Arc<FenceThread>,
}

pub(super) fn node_name(process: usize) -> String {
    format!("process_{process}")
}

impl Process {
    pub(super) fn start(number: usize, directory: &Path, reach: [Reach; 2]) -> Self {
        static MEMORIES: LazyLock<[Sim; 2]> =
            LazyLock::new(|| [0, 1].map(|n| Sim::new(n).unwrap()));
        let node = Node::builder(&node_name(number)).directory(directory).build().unwrap();
        let devices = [0, 1].map(|n| Gated::new(&MEMORIES[n], &MEMORIES[1 - n], reach[n]));
        let fence_thread = Arc::new(FenceThread { jobs: <_>::default(), poller: None });
        devices.iter().for_each(|device| node.use_fence_thread(device.id(), &fence_thread));
        Self { node, devices, is_alive: true, fence_thread }
    }

    /// Runs the jobs whose fences have passed, and returns whether any job came or went.
    pub(super) fn run_fence_jobs(&self) -> bool {
        self.fence_thread.jobs.round(None).unwrap().has_changed
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.devices.iter().flat_map(|device| &device.streams)
    }

    pub(super) fn advertise(
        &self,
        spec: PublisherSpec,
        ledger: Arc<Mutex<Ledger>>,
    ) -> AnyPublisher {
        let allocator: Box<dyn Allocator> = match spec.ring_allocator {
            true => Box::new(RingAllocator::default()),
            false => Box::new(TlsfAllocator::default()),
        };
        let mut builder = (self.node.publisher(TOPIC).history(spec.history as usize))
            .pool_limit(pool_limit(spec.tight))
            .allocator(Checked(allocator, ledger));
        if spec.lossless {
            builder = builder.lossless(Duration::ZERO);
        }
        match spec.place {
            Place::Host => Either::Host(builder.build().unwrap()),
            Place::Device(n) => Either::Device(builder.domain(&self.devices[n]).build().unwrap()),
        }
    }

    pub(super) fn subscribe(&self, spec: SubscriberSpec) -> AnySubscriber {
        let mut builder = (self.node.subscriber(TOPIC).depth(spec.depth as usize))
            .hold_limit(spec.holds)
            .pool_limit(pool_limit(spec.tight))
            .patience(if spec.impatient { Duration::ZERO } else { Duration::MAX });
        if spec.lossless {
            builder = builder.lossless();
        }
        if spec.skips_history {
            builder = builder.skip_history();
        }
        match spec.place {
            Place::Host => Either::Host(builder.build().unwrap()),
            Place::Device(n) => Either::Device(builder.domain(&self.devices[n]).build().unwrap()),
        }
    }
}

fn pool_limit(tight: bool) -> usize {
    if tight { TIGHT } else { limits::DEFAULT_POOL }
}

impl AnyPublisher {
    pub(super) fn loan(&mut self, len: usize) -> Result<AnyDraft> {
        match self {
            Self::Host(publisher) => publisher.loan_slice(len).map(Either::Host),
            Self::Device(publisher) => publisher.loan_slice(len).map(Either::Device),
        }
    }

    /// Returns the draft if it was refused.
    pub(super) fn publish(&mut self, draft: AnyDraft) -> Option<(Refused, AnyDraft)> {
        match (self, draft) {
            (Self::Host(publisher), Either::Host(draft)) => (publisher.publish(draft).err())
                .map(|failure| (Refused::of(failure.error()), Either::Host(failure.into_loan()))),
            (Self::Device(publisher), Either::Device(draft)) => (publisher.publish(draft).err())
                .map(|failure| (Refused::of(failure.error()), Either::Device(failure.into_loan()))),
            _ => unreachable!("a draft is in its publisher's domain"),
        }
    }
}

/// Why a message was not published.
#[derive(Debug)]
pub(super) enum Refused {
    /// By the lossless subscribers of these nodes.
    Backpressure(Vec<String>),
    /// It, or an earlier message, found no room for its download.
    DownloadsFull,
}

impl Refused {
    fn of(error: &Error) -> Self {
        match error {
            Error::Backpressure { nodes, .. } => Self::Backpressure(nodes.clone()),
            Error::PoolFull { .. } => Self::DownloadsFull,
            other => panic!("`publish` failed: {other}"),
        }
    }
}

impl AnySubscriber {
    pub(super) fn take(&mut self) -> Result<Option<AnyLoan>> {
        match self {
            Self::Host(subscriber) => Ok(subscriber.try_recv()?.map(Either::Host)),
            Self::Device(subscriber) => Ok(subscriber.try_recv()?.map(Either::Device)),
        }
    }

    pub(super) fn is_readable(&self) -> bool {
        let fd = either!(self, subscriber => subscriber.as_fd());
        poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())).unwrap() > 0
    }
}
