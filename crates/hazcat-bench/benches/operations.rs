//! The cost of each of Hazcat's operations on one thread, where no cache line changes cores.
//!
//! Run it as: `cargo bench -p hazcat-bench`

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use hazcat::{Allocator, Loan, LoanMut, Node, Publisher, RingAllocator, Subscriber, TlsfAllocator};
use tempfile::TempDir;

type Line = [u64; 8];

/// Operations between two readings of the clock. It is within a subscriber's default holds.
const BATCH: usize = 32;

/// A publisher and its subscribers, each in a node of its own, as if in separate processes.
struct Topic {
    publisher: Publisher<Line>,
    subscribers: Vec<Subscriber<Line>>,
    _directory: TempDir,
}

impl Topic {
    fn new(subscribers: usize, allocator: impl Allocator) -> Self {
        let directory = TempDir::new().unwrap();
        let node = |name| Node::builder(name).directory(&directory).build().unwrap();
        let publisher = node("out").publisher("topic").allocator(allocator).build().unwrap();
        let subscriber = |_| node("in").subscriber("topic").depth(BATCH).build().unwrap();
        Self {
            publisher,
            subscribers: (0..subscribers).map(subscriber).collect(),
            _directory: directory,
        }
    }

    fn send(&mut self, number: u64) {
        let mut loan = self.publisher.loan().unwrap();
        *loan = [number; 8];
        self.publisher.publish(loan).unwrap();
    }

    fn take(&mut self) -> Loan<Line> {
        self.subscribers[0].try_recv().unwrap().expect("a message was published")
    }
}

/// Takes batches of messages through their whole life, and gives the time that `count` of them
/// spend in each step: loan, publish, take and release.
fn life(topic: &mut Topic, count: u64) -> [Duration; 4] {
    let mut loans: Vec<LoanMut<Line>> = Vec::with_capacity(BATCH);
    let mut taken: Vec<Loan<Line>> = Vec::with_capacity(BATCH);
    let mut spent = [Duration::ZERO; 4];
    let mut time = |step: usize, work: &mut dyn FnMut()| {
        let start = Instant::now();
        work();
        spent[step] += start.elapsed();
    };
    let batches = count.div_ceil(BATCH as u64);
    for batch in 0..batches {
        time(0, &mut || loans.extend((0..BATCH).map(|_| topic.publisher.loan().unwrap())));
        loans.iter_mut().for_each(|loan| **loan = [batch; 8]);
        time(1, &mut || loans.drain(..).for_each(|loan| topic.publisher.publish(loan).unwrap()));
        time(2, &mut || taken.extend((0..BATCH).map(|_| topic.take())));
        assert!(taken.iter().all(|loan| **loan == [batch; 8]));
        time(3, &mut || taken.clear());
    }
    spent.map(|spent| spent.mul_f64(count as f64 / (batches * BATCH as u64) as f64))
}

fn messages(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("message");
    let mut topic = Topic::new(1, TlsfAllocator::default());
    for (step, name) in ["loan", "publish", "take", "drop"].into_iter().enumerate() {
        group.bench_function(name, |b| b.iter_custom(|count| life(&mut topic, count)[step]));
    }
    group.bench_function("poll and find nothing", |b| {
        b.iter(|| assert!(topic.subscribers[0].try_recv().unwrap().is_none()));
    });
    topic.send(1);
    let loan = topic.take();
    group.bench_function("clone and drop the clone", |b| b.iter(|| black_box(&loan).clone()));
}

fn allocator<A: Allocator + Default>(criterion: &mut Criterion, name: &str) {
    let mut group = criterion.benchmark_group(name);
    // The oldest of 16 blocks is freed for each new one, as in a queue.
    let mut rng = fastrand::Rng::with_seed(1);
    let mixed = (0..1024).map(|_| 64 * rng.usize(1..=4096)).collect();
    for (label, sizes) in [("64 B", vec![64]), ("up to 256 KiB", mixed)] {
        let mut allocator = A::default();
        allocator.add(0, 64 << 20);
        let mut blocks = [const { None }; 16];
        let mut turns = (0..blocks.len()).cycle().zip(sizes.iter().cycle());
        group.bench_function(BenchmarkId::new("free and allocate", label), |b| {
            b.iter(|| {
                let (slot, &size) = turns.next().unwrap();
                if let Some(oldest) = blocks[slot].take() {
                    allocator.free(oldest);
                }
                blocks[slot] = Some(allocator.allocate(size, 64).expect("the pool has room"));
            });
        });
    }
    let mut topic = Topic::new(1, A::default());
    let mut numbers = 0..;
    group.bench_function("loan, publish, take and drop", |b| {
        b.iter(|| {
            let number = numbers.next().unwrap();
            topic.send(number);
            assert_eq!(topic.take()[7], number);
        });
    });
}

fn allocators(criterion: &mut Criterion) {
    allocator::<TlsfAllocator>(criterion, "tlsf");
    allocator::<RingAllocator>(criterion, "ring");
}

/// The subscribers never read, so every publish also reclaims the oldest message.
fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("loan and publish to subscribers");
    for subscribers in [1, 8, 32] {
        let mut topic = Topic::new(subscribers, TlsfAllocator::default());
        assert_eq!(topic.publisher.subscriber_count(), subscribers);
        group
            .bench_function(BenchmarkId::from_parameter(subscribers), |b| b.iter(|| topic.send(7)));
    }
}

criterion_group! {
    name = operations;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = messages, allocators, fan_out
}
criterion_main!(operations);
