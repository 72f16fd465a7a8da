//! Corners where two of an endpoint's rules meet.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    Error, Node, Publisher,
    os::memory::{Peers, Words},
    queue::{Effort, Entry, Look, Member, Page, Reader, Ring, Terms, Writer},
    sim::Sim,
};

/// Longer than anything takes that works.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A pool with room for one message of this size.
const POOL: usize = 64 * 1024;

fn node() -> (Node, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (Node::builder("test").directory(&directory).build().unwrap(), directory)
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out");
        thread::yield_now();
    }
}

fn send(publisher: &mut Publisher<[u8]>, len: usize) {
    let loan = publisher.loan_slice(len).unwrap();
    publisher.publish(loan).unwrap();
}

#[test]
fn a_message_is_not_passed_over_when_an_ended_link_makes_room() {
    let (node, _directory) = node();
    let mut subscriber = node.subscriber::<[u8]>("/t").hold_limit(1).build().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| node.publisher("/t").build().unwrap());
    send(&mut first, 1);
    let _held = subscriber.try_recv().unwrap().unwrap();
    drop(first);
    eventually(|| subscriber.publisher_count() == 1);
    send(&mut second, 2);
    assert_eq!(subscriber.try_recv().unwrap().map(|loan| loan.len()), Some(2));
}

#[test]
fn a_copy_is_freed_when_the_peers_have_passed_its_evicted_original() {
    let ((node, _directory), device) = (node(), Sim::new(0).unwrap());
    let mut publisher = node.publisher::<[u8]>("/t").pool_limit(POOL).build().unwrap();
    let [mut copier, mut peer] =
        [(); 2].map(|()| node.subscriber::<[u8]>("/t").domain(&device).build().unwrap());
    send(&mut publisher, POOL);
    drop(copier.recv_timeout(TIMEOUT).unwrap().unwrap());
    eventually(|| copier.status().holds == 0);
    let _evicts = publisher.loan_slice(POOL).unwrap();

    assert!(peer.try_recv().unwrap().is_none());
    assert_eq!(peer.missed(), 1);
    assert!(copier.try_recv().unwrap().is_none());
    assert_eq!(copier.status().pool_used, 0);
}

#[test]
fn a_full_pool_of_downloads_loses_nothing_of_a_lossless_subscriber() {
    let ((node, _directory), device) = (node(), Sim::new(0).unwrap());
    let publisher = node.publisher::<[u8]>("/t").domain(&device).pool_limit(POOL);
    let mut publisher = publisher.lossless(TIMEOUT).build().unwrap();
    let mut subscriber = node.subscriber::<[u8]>("/t").lossless().build().unwrap();
    let first = publisher.loan_slice(POOL).unwrap();
    publisher.publish(first).unwrap();
    publisher.flush().unwrap();

    let second = publisher.loan_slice(POOL).unwrap();
    let refused = publisher.publish(second).unwrap_err();
    assert!(matches!(refused.error(), Error::PoolFull { .. }), "{refused}");
    assert_eq!(subscriber.try_recv().unwrap().unwrap().header().sequence(), 0);
    publisher.publish(refused.into_loan()).unwrap();
    assert_eq!(subscriber.recv_timeout(TIMEOUT).unwrap().unwrap().header().sequence(), 1);
    assert_eq!(subscriber.missed(), 0);
}

#[test]
fn depth_holds_for_a_subscriber_that_was_behind_when_the_ring_grew() {
    let (node, _directory) = node();
    let mut publisher = node.publisher::<[u8]>("/t").history(5).build().unwrap();
    let mut newest = node.subscriber::<[u8]>("/t").depth(1).build().unwrap();
    (0..70).for_each(|_| send(&mut publisher, 1));
    assert_eq!(newest.try_recv().unwrap().unwrap().header().sequence(), 69);
    (0..10).for_each(|_| send(&mut publisher, POOL));
    let _widens = node.subscriber::<[u8]>("/t").depth(40).build().unwrap();
    assert_eq!(newest.try_recv().unwrap().unwrap().header().sequence(), 79);
}

#[test]
fn a_copy_is_kept_for_a_lossless_peer_that_has_taken_its_message_but_not_yet_said_so() {
    let ((node, _directory), sim) = (node(), Sim::new(0).unwrap());
    let _out = node.publisher::<u64>("/t").lossless(Duration::ZERO).build().unwrap();
    let input = node.subscriber::<u64>("/t").domain(&sim).lossless().depth(4).build().unwrap();
    let links = input.receiver.links.all();
    let (board, _) = links.iter().find_map(|link| link.row.as_ref()).unwrap();
    // Taking message 0 has made room for message 4.
    assert!(board.interests().next().unwrap().covers(0, 5));
}

#[test]
fn a_reclaim_reads_a_bounded_number_of_holds_and_frees_everything_in_the_end() {
    const HOLDS: usize = 6000;
    const BUDGET: usize = 64;
    let words = |len| Words::create(("test", 0), len, len, Peers::Write).unwrap().0;
    let (ring, page) = (Ring::new(words(Ring::words(64))), Page::new(words(Page::words(HOLDS))));
    let mut writer = Writer::new(ring.clone(), 64, 0);
    writer.join(Member::new(page.clone(), Terms { depth: 1, lossless: false, history: false }, ()));
    let (mut reader, mut freed) = (Reader::new(ring.clone(), page.clone(), 1), Vec::new());
    for index in 0..HOLDS {
        let position = writer.claim();
        writer.push(Some((&Entry::default(), position)));
        let found = reader.peek(&mut <_>::default()).unwrap();
        assert!(ring.take(&found, &page, index));
        reader.advance();
        writer.reclaim(u64::MAX, Effort::Bounded(BUDGET), |position| freed.push(position));
    }
    writer.reclaim(u64::MAX, Effort::Complete, |position| freed.push(position));
    assert_eq!(freed, []);

    // A reclaim frees an entry when it reads its hold, so this counts the holds that each reads.
    (0..HOLDS).for_each(|index| page.release(index));
    for _ in 0..HOLDS.div_ceil(BUDGET) {
        let before = freed.len();
        writer.reclaim(u64::MAX, Effort::Bounded(BUDGET), |position| freed.push(position));
        assert!(freed.len() - before <= BUDGET);
    }
    freed.sort_unstable();
    assert_eq!(freed, Vec::from_iter(0..HOLDS as u64));
}

#[test]
fn a_reader_that_joins_late_cannot_take_an_entry_that_was_freed() {
    let words = |len| Words::create(("test", 0), len, len, Peers::Write).unwrap().0;
    let (ring, page) = (Ring::new(words(Ring::words(64))), Page::new(words(Page::words(1))));
    let (mut writer, mut freed) = (Writer::new(ring.clone(), 64, 0), 0);
    writer.claim();
    writer.push(Some((&Entry::default(), ())));
    writer.reclaim(u64::MAX, Effort::Complete, |()| freed += 1);
    assert_eq!(freed, 1);

    // Without a depth it may look at any position, as a subscriber does that seeks a peer's copy.
    writer.join(Member::new(page.clone(), Terms { depth: 0, lossless: false, history: false }, ()));
    assert!(!matches!(ring.look(0), Look::Found(found) if ring.take(&found, &page, 0)));
}
