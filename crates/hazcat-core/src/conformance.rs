//! One test suite that every [`Domain`] must pass.
//!
//! Tell it how to use the domain by implementing [`Subject`], and add one line to a test file:
//!
//! ```
//! hazcat::conformance!(host, hazcat::Host);
//! hazcat::conformance!(#[ignore = "slow"] simulated, hazcat::sim::Sim::new(0).unwrap());
//! ```
//!
//! Each endpoint is in a node of its own, so segments are passed and opened by descriptor just as
//! they are between processes. The cases panic when they fail.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    Domain, Encoding, Error, Host, Image, ImageInfo, Kind, Loan, LoanMut, Node, PointCloud2,
    PointCloud2Info, Publisher, RingAllocator, Subscriber, domain::Access, sim::Sim,
};

/// A domain, with the few operations that the suite needs. All but `read` may only queue work.
pub trait Subject {
    /// The domain under test.
    type Domain: Domain + Clone;

    /// The domain.
    fn domain(&self) -> &Self::Domain;

    /// Sets a body, which is not empty, to `bytes`.
    fn write<T: Kind<Element = u8> + ?Sized>(
        &self,
        to: &mut LoanMut<T, Self::Domain>,
        bytes: &[u8],
    );

    /// Fetches a body, which is not empty.
    fn read<T: Kind<Element = u8> + ?Sized>(&self, from: &Loan<T, Self::Domain>) -> Vec<u8>;

    /// Sets one body to another of the same length, without waiting for earlier work.
    fn copy(&self, from: &Loan<[u8], Self::Domain>, to: &mut LoanMut<[u8], Self::Domain>);

    /// Keeps the domain's queue of work busy for so long, if it has one.
    fn stall(&self, duration: Duration);
}

/// Makes a module of tests that run the [conformance suite](mod@crate::conformance) on a
/// [`Subject`]. Attributes, such as `#[ignore]`, go on each test.
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])* $name:ident, $subject:expr) => {
        $crate::conformance!(@module [$(#[$attribute])*] $name, $subject,
            a_message_stays_in_its_domain_without_a_copy
            bodies_are_aligned_and_fresh_ones_are_zero
            earlier_loans_stay_valid_as_the_pool_grows
            empty_bodies_arrive_with_their_headers
            host_messages_are_uploaded_once
            messages_reach_the_host_by_one_download_of_their_length
            history_reaches_latecomers_in_any_domain
            a_held_loan_never_changes
            only_finished_work_is_seen
            a_dropped_loan_is_kept_for_its_queued_work
            memory_follows_the_messages_in_flight
            a_full_pool_evicts_and_then_names_its_holders
            loans_outlive_their_endpoints_and_nodes
        );
    };
    (@module $attributes:tt $name:ident, $subject:expr, $($case:ident)*) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;
            $($crate::conformance!(@case $attributes $case, $subject);)*
        }
    };
    (@case [$($attribute:tt)*] $case:ident, $subject:expr) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::conformance::Suite::new($subject).$case();
        }
    };
}

impl Subject for Host {
    type Domain = Self;

    fn domain(&self) -> &Self {
        self
    }

    fn write<T: Kind<Element = u8> + ?Sized>(&self, to: &mut LoanMut<T>, bytes: &[u8]) {
        to.data_mut().copy_from_slice(bytes);
    }

    fn read<T: Kind<Element = u8> + ?Sized>(&self, from: &Loan<T>) -> Vec<u8> {
        from.data().to_vec()
    }

    fn copy(&self, from: &Loan<[u8]>, to: &mut LoanMut<[u8]>) {
        to.copy_from_slice(from);
    }

    fn stall(&self, _duration: Duration) {}
}

impl Subject for Sim {
    type Domain = Self;

    fn domain(&self) -> &Self {
        self
    }

    fn write<T: Kind<Element = u8> + ?Sized>(&self, to: &mut LoanMut<T, Self>, bytes: &[u8]) {
        let bytes = bytes.to_vec();
        self.stream().write(to, move |to| to.copy_from_slice(&bytes)).unwrap();
    }

    fn read<T: Kind<Element = u8> + ?Sized>(&self, from: &Loan<T, Self>) -> Vec<u8> {
        let (send, bytes) = std::sync::mpsc::channel();
        self.stream().read(from, move |from| _ = send.send(from.to_vec())).unwrap();
        bytes.recv().unwrap()
    }

    fn copy(&self, from: &Loan<[u8], Self>, to: &mut LoanMut<[u8], Self>) {
        self.stream().map(from, to, |from, to| to.copy_from_slice(from)).unwrap();
    }

    fn stall(&self, duration: Duration) {
        self.stream().run(move || std::thread::sleep(duration)).unwrap();
    }
}

/// The cases, for [`conformance!`](crate::conformance!) to call.
#[doc(hidden)]
pub struct Suite<S> {
    subject: S,
    directory: PathBuf,
}

impl<S> Drop for Suite<S> {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}

type Pair<D> = (Publisher<[u8], D>, Subscriber<[u8], D>);

const TOPIC: &str = "/case";
const TIMEOUT: Duration = Duration::from_secs(30);
const STALL: Duration = Duration::from_millis(50);

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + 31 * seed) % 251) as u8 + 1).collect()
}

fn next<T: Kind + ?Sized, D>(subscriber: &mut Subscriber<T, D>) -> Loan<T, D> {
    subscriber.recv_timeout(TIMEOUT).unwrap().expect("no message came")
}

fn send<S: Subject>(subject: &S, publisher: &mut Publisher<[u8], S::Domain>, bytes: &[u8]) {
    let mut loan = publisher.loan_slice(bytes.len()).unwrap();
    subject.write(&mut loan, bytes);
    publisher.publish(loan).unwrap();
}

fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "it never came about");
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
}

impl<S: Subject> Suite<S> {
    pub fn new(subject: S) -> Self {
        let name = format!("hazcat-conformance-{:x}", crate::os::random_id().unwrap());
        Self { subject, directory: std::env::temp_dir().join(name) }
    }

    fn node(&self, name: &str) -> Node {
        Node::builder(name).directory(&self.directory).build().unwrap()
    }

    fn publisher<T: Kind + ?Sized>(&self) -> crate::PublisherBuilder<T, S::Domain> {
        self.node("writer").publisher(TOPIC).domain(self.subject.domain())
    }

    fn subscriber<T: Kind + ?Sized>(&self) -> crate::SubscriberBuilder<T, S::Domain> {
        self.node("reader").subscriber(TOPIC).domain(self.subject.domain()).patience(TIMEOUT)
    }

    fn pair(&self) -> Pair<S::Domain> {
        (self.publisher().build().unwrap(), self.subscriber().build().unwrap())
    }

    fn is_host(&self) -> bool {
        self.subject.domain().id().is_host()
    }

    pub fn a_message_stays_in_its_domain_without_a_copy(&self) {
        let (mut out, mut first) = self.pair();
        let mut second = self.subscriber::<[u8]>().build().unwrap();
        for seed in 0..20 {
            send(&self.subject, &mut out, &pattern(seed, 1000));
            for subscriber in [&mut first, &mut second] {
                let loan = next(subscriber);
                assert_eq!(loan.header().sequence(), seed as u64);
                assert_eq!(self.subject.read(&loan), pattern(seed, 1000));
            }
        }
        assert_eq!(
            [out.status(), first.status(), second.status()].map(|s| s.copies.total()),
            [0; 3]
        );
    }

    pub fn bodies_are_aligned_and_fresh_ones_are_zero(&self) {
        let (mut out, mut subscriber) = self.pair();
        let align = if self.is_host() { 64 } else { 256 };
        for len in [1, 63, 65, 257, 4097, 1_000_003] {
            let loan = out.loan_slice(len).unwrap();
            assert_eq!(loan.body().address() % align, 0);
            out.publish(loan).unwrap();
            let loan = next(&mut subscriber);
            assert_eq!(loan.body().address() % align, 0);
            assert_eq!(self.subject.read(&loan), vec![0; len]);
        }
    }

    pub fn earlier_loans_stay_valid_as_the_pool_grows(&self) {
        let (mut out, mut subscriber) = self.pair();
        let lens = (0..15).map(|step| 3usize.pow(step) + 2);
        let mut keep = |len| {
            send(&self.subject, &mut out, &pattern(len, len));
            next(&mut subscriber)
        };
        for loan in lens.map(&mut keep).collect::<Vec<_>>() {
            assert!(self.subject.read(&loan) == pattern(loan.len(), loan.len()));
        }
    }

    pub fn empty_bodies_arrive_with_their_headers(&self) {
        self.check_empty::<[u8]>(());
        self.check_empty::<Image>(ImageInfo::new(0, 0, Encoding::RGB8));
        self.check_empty::<PointCloud2>(PointCloud2Info::new(0, 16, []));
    }

    fn check_empty<T: Kind<Info: PartialEq> + ?Sized>(&self, info: T::Info) {
        fn publish<T: Kind + ?Sized, D>(out: &mut Publisher<T, D>, info: T::Info) {
            let mut loan = out.loan_sized(info, 0).unwrap();
            loan.header_mut().set_stamp(-7);
            loan.header_mut().set_frame_id("base_link").unwrap();
            out.publish(loan).unwrap();
        }
        let node = self.node("host");
        let mut here = self.subscriber::<T>().build().unwrap();
        let mut on_host = node.subscriber::<T>(TOPIC).build().unwrap();
        publish(&mut self.publisher::<T>().build().unwrap(), info.clone());
        publish(&mut node.publisher::<T>(TOPIC).build().unwrap(), info.clone());
        for _ in 0..2 {
            let (a, b) = (next(&mut here), next(&mut on_host));
            assert!(a.is_empty() && b.is_empty() && *a.info() == info && *b.info() == info);
            for header in [a.header(), b.header()] {
                assert_eq!((header.stamp(), header.frame_id()), (-7, "base_link"));
            }
        }
    }

    pub fn host_messages_are_uploaded_once(&self) {
        let mut out = self.node("host").publisher::<[u8]>(TOPIC).build().unwrap();
        let mut readers = [(); 3].map(|()| self.subscriber::<[u8]>().build().unwrap());
        for seed in 0..12 {
            send(&Host, &mut out, &pattern(seed, 70_000));
            readers.rotate_left(1);
            for reader in &mut readers {
                assert!(self.subject.read(&next(reader)) == pattern(seed, 70_000));
            }
        }
        let in_place = self.subject.domain().reach().contains(&(Host.id(), Access::InPlace));
        let expected = if in_place || self.is_host() { 0 } else { 12 };
        assert_eq!(readers.iter().map(|r| r.status().copies.uploads).sum::<u64>(), expected);
    }

    pub fn messages_reach_the_host_by_one_download_of_their_length(&self) {
        let mut out = self.publisher::<[u8]>().build().unwrap();
        send(&self.subject, &mut out, b"nobody listens");
        out.flush().unwrap();
        let node = self.node("host");
        let mut readers = [(); 2].map(|()| node.subscriber::<[u8]>(TOPIC).build().unwrap());
        let mut loan = out.loan_slice(100_000).unwrap();
        self.subject.write(&mut loan, &pattern(1, 100_000));
        loan.truncate(777);
        out.publish(loan).unwrap();
        for reader in &mut readers {
            let loan = next(reader);
            assert_eq!((loan.header().sequence(), &*loan), (1, &*pattern(1, 777)));
        }
        let copies = out.status().copies;
        let expected = if self.is_host() { (0, 0) } else { (1, 777) };
        assert_eq!((copies.total(), copies.download_bytes), expected);
    }

    pub fn history_reaches_latecomers_in_any_domain(&self) {
        let mut out = self.publisher::<[u8]>().history(3).build().unwrap();
        (0..5).for_each(|seed| send(&self.subject, &mut out, &pattern(seed, 500)));
        let mut here = self.subscriber::<[u8]>().build().unwrap();
        let mut on_host = self.node("host").subscriber::<[u8]>(TOPIC).build().unwrap();
        for seed in 2..5 {
            assert_eq!(self.subject.read(&next(&mut here)), pattern(seed, 500));
            assert_eq!(*next(&mut on_host), pattern(seed, 500));
        }
        assert_eq!((here.missed(), on_host.missed()), (0, 0));
    }

    pub fn a_held_loan_never_changes(&self) {
        let mut out = self.publisher::<[u8]>().build().unwrap();
        let mut subscriber = self.subscriber::<[u8]>().depth(1).build().unwrap();
        send(&self.subject, &mut out, &pattern(0, 4096));
        let held = next(&mut subscriber).clone();
        (1..=1000).for_each(|seed| send(&self.subject, &mut out, &pattern(seed, 4096)));
        out.flush().unwrap();
        assert_eq!(self.subject.read(&held), pattern(0, 4096));
        assert_eq!(self.subject.read(&next(&mut subscriber)), pattern(1000, 4096));
        assert_eq!(subscriber.missed(), 999);
    }

    /// A loan of `bytes` from another topic, as the source of copies that need not wait.
    fn constant(&self, bytes: &[u8]) -> Loan<[u8], S::Domain> {
        let (node, domain) = (self.node("constants"), self.subject.domain());
        let mut out = node.publisher::<[u8]>("/constant").domain(domain).build().unwrap();
        let mut back = node.subscriber::<[u8]>("/constant").domain(domain).build().unwrap();
        send(&self.subject, &mut out, bytes);
        next(&mut back)
    }

    pub fn only_finished_work_is_seen(&self) {
        let wanted = self.constant(&pattern(5, 4096));
        let mut out = self.publisher::<[u8]>().build().unwrap();
        // On the host, since a reader in the domain would be ordered behind the work anyway.
        let mut on_host = self.node("host").subscriber::<[u8]>(TOPIC).build().unwrap();
        let mut loan = out.loan_slice(4096).unwrap();
        self.subject.stall(STALL);
        self.subject.copy(&wanted, &mut loan);
        out.publish(loan).unwrap();
        assert_eq!(*next(&mut on_host), pattern(5, 4096));
    }

    pub fn a_dropped_loan_is_kept_for_its_queued_work(&self) {
        // The host refills the pool, so nothing but the hold keeps it off the block. If the domain
        // copies, the same is asked of its own pool of copies.
        let node = self.node("host");
        let mut out = node.publisher::<[u8]>(TOPIC).build().unwrap();
        let mut subscriber = self.subscriber::<[u8]>().build().unwrap();
        let mut results =
            node.publisher::<[u8]>("/result").domain(self.subject.domain()).build().unwrap();
        let mut result = node.subscriber::<[u8]>("/result").build().unwrap();
        let mut copy = results.loan_slice(100_000).unwrap();
        send(&Host, &mut out, &pattern(0, 100_000));
        let loan = next(&mut subscriber);
        self.subject.stall(STALL);
        self.subject.copy(&loan, &mut copy);
        drop(loan);
        for seed in 1..8 {
            send(&Host, &mut out, &pattern(seed, 100_000));
            next(&mut subscriber);
        }
        results.publish(copy).unwrap();
        assert!(*next(&mut result) == pattern(0, 100_000));
    }

    pub fn memory_follows_the_messages_in_flight(&self) {
        const LEN: usize = 3 << 20;
        let mut plain = self.publisher::<[u8]>().build().unwrap();
        let mut ring =
            self.publisher::<[u8]>().allocator(RingAllocator::default()).build().unwrap();
        let mut subscriber = self.subscriber::<[u8]>().build().unwrap();
        for out in [&mut plain, &mut ring] {
            for _ in 0..100 {
                drop(out.loan_slice(LEN).unwrap());
                let loan = out.loan_slice(LEN).unwrap();
                out.publish(loan).unwrap();
                next(&mut subscriber);
                eventually(|| out.status().pool_used == 0);
            }
            // Two are in flight and two are spare, and a step of growth may double that.
            assert!(out.status().pool_size <= 8 * LEN as u64, "{:?}", out.status());
        }
    }

    pub fn a_full_pool_evicts_and_then_names_its_holders(&self) {
        let len = self.subject.domain().granularity();
        let mut out = self.publisher::<[u8]>().pool_limit(4 * len).build().unwrap();
        let mut subscriber = self.subscriber::<[u8]>().build().unwrap();
        for seed in 0..6 {
            send(&self.subject, &mut out, &pattern(seed, len));
            out.flush().unwrap();
        }
        let held = [(); 4].map(|()| next(&mut subscriber));
        assert_eq!((held[0].header().sequence(), subscriber.status().missed.withdrawn), (2, 2));
        match out.loan_slice(len) {
            Err(Error::PoolFull { holders, .. }) => {
                let holders: Vec<_> = holders.iter().map(|h| (&*h.node, h.loans)).collect();
                assert_eq!(holders, [("reader", 4)]);
            }
            other => panic!("expected a full pool, not {other:?}"),
        }
        drop(held);
        eventually(|| out.loan_slice(len).is_ok());
    }

    pub fn loans_outlive_their_endpoints_and_nodes(&self) {
        let (mut out, mut subscriber) = self.pair();
        send(&self.subject, &mut out, &pattern(0, 100_000));
        let held = next(&mut subscriber);
        drop(subscriber);
        assert_eq!(out.subscriber_count(), 0);
        (1..20).for_each(|seed| send(&self.subject, &mut out, &pattern(seed, 100_000)));
        let mut unpublished = out.loan_slice(10).unwrap();
        drop(out);
        self.subject.write(&mut unpublished, &[1; 10]);
        assert!(self.subject.read(&held) == pattern(0, 100_000));
    }
}
