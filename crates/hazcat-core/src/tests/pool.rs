//! Pools and their allocators.

use proptest::{prelude::*, test_runner::RngSeed};

use crate::pool::{self, Allocator, Block, Extent, Pool, RingAllocator, TlsfAllocator, View};

#[derive(Clone, Debug)]
enum Step {
    Add { pages: usize },
    Allocate { units: usize, align: usize },
    Free { index: usize },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        1 => (1..64usize).prop_map(|pages| Step::Add { pages }),
        12 => (1..40usize, 6..=12u32)
            .prop_map(|(units, power)| Step::Allocate { units, align: 1 << power }),
        9 => any::<usize>().prop_map(|index| Step::Free { index }),
    ];
    prop::collection::vec(step, 0..300)
}

fn exercise(mut allocator: impl Allocator, steps: Vec<Step>) {
    let mut segments: Vec<(usize, usize)> = Vec::new();
    let mut out: Vec<Block> = Vec::new();
    for step in steps {
        match step {
            Step::Add { pages } => {
                let offset = segments.last().map_or(0, |(offset, len)| offset + len);
                allocator.add(offset, pages * 4096);
                segments.push((offset, pages * 4096));
            }
            Step::Allocate { units, align } => {
                let Some(block) = allocator.allocate(units * align, align) else { continue };
                let (start, end) = (block.offset(), block.offset() + block.size());
                assert!(block.size() >= units * align && start % align == 0, "{block:?}");
                assert!(
                    segments.iter().any(|&(offset, len)| offset <= start && end <= offset + len)
                );
                assert!(out.iter().all(|b| end <= b.offset() || b.offset() + b.size() <= start));
                out.push(block);
            }
            Step::Free { index } if !out.is_empty() => {
                allocator.free(out.swap_remove(index % out.len()));
            }
            Step::Free { .. } => {}
        }
    }
    out.into_iter().for_each(|block| allocator.free(block));
    // Everything has coalesced if each segment can be had whole, and nothing more.
    segments.sort_by_key(|&(_, len)| std::cmp::Reverse(len));
    for (_, len) in segments {
        assert!(allocator.allocate(len, 4096).is_some(), "no block of {len}");
    }
    assert_eq!(allocator.allocate(64, 64), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn tlsf_blocks_are_disjoint_aligned_and_coalesce(steps in steps()) {
        exercise(TlsfAllocator::default(), steps);
    }

    #[test]
    fn ring_blocks_are_disjoint_aligned_and_coalesce(steps in steps()) {
        exercise(RingAllocator::default(), steps);
    }

    #[test]
    fn a_pool_grows_in_whole_segments_up_to_its_limit(
        limit in 1..1usize << 20,
        sizes in prop::collection::vec(1..2000usize, 1..40),
    ) {
        let mut pool = Pool::new(pool::Strategy::default(), limit, 4096);
        for len in sizes.into_iter().map(|units| units * 64) {
            if pool.allocate(len, 64).is_none() && pool.can_grow(len) {
                let ((wanted, least), room) = (pool.next_segment(len), pool.limit() - pool.size());
                prop_assert!(len <= least && least <= wanted.min(room));
                let offset = pool.size() as u64;
                pool.add(Extent { offset, len: wanted.min(room) as u64 }, 4096 + offset);
                prop_assert!(pool.allocate(len, 64).is_some());
            }
            prop_assert!(pool.size() <= pool.limit() && pool.size().is_multiple_of(4096));
        }
    }

    #[test]
    fn a_view_resolves_only_ranges_within_one_segment(offset in 0..400u64, len in 0..400u64, huge: bool) {
        let mut view = View::default();
        view.insert(Extent { offset: 0, len: 100 }, 1000);
        view.insert(Extent { offset: 100, len: 200 }, 5000);
        let expected = match offset {
            _ if huge => None,
            100.. => (offset + len <= 300).then(|| 4900 + offset),
            _ => (offset + len <= 100).then(|| 1000 + offset),
        };
        prop_assert_eq!(view.resolve(offset, if huge { u64::MAX - len } else { len }), expected);
    }
}

#[test]
fn tlsf_reuses_the_span_that_an_equal_block_left() {
    const FRAME: usize = 3840 * 2160 * 3;
    let mut allocator = TlsfAllocator::default();
    allocator.add(0, 2 * FRAME);
    let first = allocator.allocate(FRAME, 64).unwrap();
    assert!(allocator.allocate(FRAME, 64).is_some());
    allocator.free(first);
    assert_eq!(allocator.allocate(FRAME, 64).unwrap().offset(), 0);
}

#[test]
#[should_panic(expected = "is not out")]
fn a_second_free_is_caught() {
    let mut allocator = TlsfAllocator::default();
    allocator.add(0, 4096);
    let block = allocator.allocate(64, 64).unwrap();
    let forged = Block::new(block.offset(), block.size(), block.key());
    allocator.free(block);
    allocator.free(forged);
}

#[test]
fn the_ring_takes_back_its_newest_block_at_once() {
    let mut allocator = RingAllocator::default();
    allocator.add(0, 4096);
    let [_kept, dropped] = [(); 2].map(|()| allocator.allocate(2048, 64).unwrap());
    allocator.free(dropped);
    assert_eq!(allocator.allocate(2048, 64).unwrap().offset(), 2048);
}

#[test]
fn an_allocator_refuses_a_segment_that_ends_past_the_last_offset() {
    fn refuses(mut allocator: impl Allocator) -> bool {
        let add = std::panic::AssertUnwindSafe(|| allocator.add(usize::MAX - 127, 4224));
        std::panic::catch_unwind(add).is_err() && allocator.allocate(256, 256).is_none()
    }
    assert!(refuses(TlsfAllocator::default()) && refuses(RingAllocator::default()));
}
