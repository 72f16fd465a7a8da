//! Domains that use each other's memory where it is.

use std::time::Duration;

use hazcat::{
    Host,
    conformance::Subject,
    cuda::{Mapped, Pinned},
    sim::Sim,
};

use crate::{
    devices::{Device, Gpu},
    harness::{World, next, pattern, send},
};

const STALL: Duration = Duration::from_millis(50);

/// One process sends, and the other sends it back, late.
fn nothing_is_copied_either_way<A: Subject, B: Subject>(open_a: fn() -> A, open_b: fn() -> B) {
    const LENS: [usize; 3] = [1, 1000, 3 << 20];
    let world = World::new();
    let echo = world.role(|line| {
        let (node, b) = (world.node("b"), open_b());
        let mut input = node.subscriber::<[u8]>("/there").domain(b.domain()).build().unwrap();
        let mut output = node.publisher::<[u8]>("/back").domain(b.domain()).build().unwrap();
        line.say("ready");
        for len in LENS {
            let (original, mut copy) = (next(&mut input), output.loan_slice(len).unwrap());
            b.stall(STALL);
            b.copy(&original, &mut copy);
            output.publish(copy).unwrap();
        }
        output.flush().unwrap();
        assert_eq!([input.status(), output.status()].map(|it| it.copies.total()), [0, 0]);
    });
    let (mut echo, node, a) = (echo.spawn(), world.node("a"), open_a());
    echo.line.expect("ready");
    let mut output = node.publisher::<[u8]>("/there").domain(a.domain()).build().unwrap();
    let mut input = node.subscriber::<[u8]>("/back").domain(a.domain()).build().unwrap();
    for len in LENS {
        send(&a, &mut output, &pattern(len, len));
        assert!(a.read(&next(&mut input)) == pattern(len, len));
    }
    assert_eq!([input.status(), output.status()].map(|it| it.copies.total()), [0, 0]);
    echo.finish();
}

#[test]
fn an_integrated_device_and_the_host_copy_nothing() {
    nothing_is_copied_either_way(|| Host, || Sim::builder(0).integrated().build().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_pinned_and_the_host_copy_nothing() {
    nothing_is_copied_either_way(|| Host, || Gpu::new(Pinned::open(0)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_mapped_and_cuda_copy_nothing() {
    nothing_is_copied_either_way(|| Gpu::new(Mapped::open(0)), Gpu::open);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_pinned_loans_wait_for_their_kernels_before_the_cpu_touches_them() {
    let (world, gpu) = (World::new(), Gpu::new(Pinned::open(0)));
    let node = world.node("all");
    let mut out = node.publisher::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let mut back = node.subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let mut loan = out.loan_slice(1000).unwrap();
    loan.copy_from_slice(&pattern(1, 1000));
    out.publish(loan).unwrap();
    let original = next(&mut back);
    assert_eq!(*original, pattern(1, 1000));

    let [mut here, mut elsewhere] = [(); 2].map(|()| out.loan_slice(1000).unwrap());
    gpu.stall(STALL);
    gpu.copy(&original, &mut here);
    assert_eq!(*here, *original);

    let other = gpu.stream().context().new_stream().unwrap();
    let (from, to) = (original.ptr_on(&other).unwrap(), elsewhere.ptr_mut_on(&other).unwrap());
    gpu.stall_on(&other, STALL);
    gpu.copy_raw(&other, from, to, 1000);
    elsewhere[0] = 0;
    other.synchronize().unwrap();
    assert_eq!((elsewhere[0], &elsewhere[1..]), (0, &original[1..]));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_copy_is_done_with_a_pinned_slice_when_it_returns() {
    let (world, gpu) = (World::new(), Gpu::new(Pinned::open(0)));
    let mut out = world.node("all").publisher::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let stream = gpu.stream();
    for len in [1000, 3 << 20] {
        let mut loan = out.loan_slice(len).unwrap();
        let (slice, mut buffer) = (&mut *loan, stream.clone_htod(&pattern(1, len)).unwrap());
        gpu.stall(STALL);
        stream.memcpy_dtoh(&buffer, slice).unwrap();
        assert!(*slice == pattern(1, len));

        slice.copy_from_slice(&pattern(2, len));
        gpu.stall(STALL);
        stream.memcpy_htod(slice, &mut buffer).unwrap();
        slice.fill(0);
        // The way that the docs give for speed.
        stream.memcpy_dtod(&buffer, &mut loan).unwrap();
        assert!(*loan == pattern(2, len));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_mapped_loans_are_written_after_their_kernels_and_read_by_a_copy() {
    let (world, gpu) = (World::new(), Gpu::new(Mapped::open(0)));
    let (node, mapped) = (world.node("all"), &gpu.cuda);
    let mut out = node.publisher::<[u8]>("/t").domain(mapped).build().unwrap();
    let mut back = node.subscriber::<[u8]>("/t").domain(mapped).build().unwrap();
    let mut loan = out.loan_slice(4).unwrap();
    mapped.write_at(&mut loan, 0, &[1, 2, 3, 4]).unwrap();
    assert!(
        mapped.write_at(&mut loan, 3, &[0, 0]).is_err()
            && mapped.write_at(&mut loan, 5, &[]).is_err()
    );
    out.publish(loan).unwrap();

    let (original, mut loan, mut seen) = (next(&mut back), out.loan_slice(4).unwrap(), [0; 4]);
    gpu.stall(STALL);
    gpu.copy(&original, &mut loan);
    mapped.write_at(&mut loan, 1, &[9]).unwrap();
    mapped.read(&loan, &mut seen).unwrap();
    assert_eq!(seen, [1, 9, 3, 4]);
    assert!(mapped.read(&original, &mut [0; 5]).is_err());
}
