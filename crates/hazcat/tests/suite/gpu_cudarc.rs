//! What is particular to CUDA: cudarc's interfaces, the driver's mappings, and its limits.

use std::time::Duration;

use hazcat::{
    Domain, Error, Host,
    conformance::Subject,
    cuda::{Cuda, cudarc::driver::CudaContext},
};

use crate::{
    devices::{Device, Gpu},
    harness::{World, next, pattern, send},
};

#[test]
#[ignore = "needs a GPU"]
fn loans_work_in_copies_on_the_callers_default_stream() {
    let world = World::new();
    let stream = CudaContext::new(0).unwrap().default_stream();
    let (node, gpu) = (world.node("both"), Cuda::new(stream.clone()).unwrap());
    let mut out = node.publisher::<[f32]>("/t").domain(&gpu).build().unwrap();
    let mut back = node.subscriber::<[f32]>("/t").domain(&gpu).build().unwrap();
    let mut loan = out.loan_slice(3).unwrap();
    stream.memset_zeros(&mut loan).unwrap();
    stream.memcpy_dtod(&stream.clone_htod(&[1.5, 2.5]).unwrap(), &mut loan).unwrap();
    out.publish(loan).unwrap();
    assert_eq!(stream.clone_dtoh(&next(&mut back)).unwrap(), [1.5, 2.5, 0.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn raw_streams_serve_as_a_domains_and_as_others() {
    let (world, context) = (World::new(), CudaContext::new(0).unwrap());
    let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
    // SAFETY: each stream is given as its own owner.
    let gpu = Gpu::new(unsafe { Cuda::from_raw_stream(0, own.cu_stream().cast(), own.clone()) });
    assert_eq!(gpu.stream().cu_stream(), own.cu_stream());
    let node = world.node("all");
    let mut out = node.publisher::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let mut back = node.subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let mut on_host = node.subscriber::<[u8]>("/t").build().unwrap();
    send(&gpu, &mut out, &pattern(1, 1000));
    let (source, _) = (next(&mut back), next(&mut on_host));

    for stream in [&own, &other] {
        let (mut copy, handle) = (out.loan_slice(1000).unwrap(), stream.cu_stream().cast());
        gpu.stall(Duration::from_millis(50));
        own.memset_zeros(&mut copy).unwrap();
        // SAFETY: as above.
        let (from, to) = unsafe {
            (source.ptr_on_raw(handle, stream.clone()), copy.ptr_mut_on_raw(handle, stream.clone()))
        };
        gpu.stall_on(stream, Duration::from_millis(20));
        gpu.copy_raw(stream, from.unwrap(), to.unwrap(), 1000);
        out.publish(copy).unwrap();
        assert!(*next(&mut on_host) == pattern(1, 1000));
    }

    let per_thread = context.per_thread_stream().cu_stream().cast();
    // SAFETY: those handles always name a stream.
    unsafe {
        assert!(source.ptr_on_raw(per_thread, ()).unwrap_err().to_string().contains("per-thread"));
        assert!(Cuda::from_raw_stream(0, per_thread, ()).is_err());
        assert!(Cuda::from_raw_stream(0, std::ptr::null_mut(), ()).is_ok());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn raw_pointers_are_ordered_and_fenced_on_their_stream() {
    let (world, gpu) = (World::new(), Gpu::open());
    let node = world.node("all");
    let mut out = node.publisher::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let mut back = node.subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    let mut on_host = node.subscriber::<[u8]>("/t").build().unwrap();
    (0..2).for_each(|seed| send(&gpu, &mut out, &pattern(seed, 1000)));
    let (first, second) = (next(&mut back), next(&mut back));

    // The domain's stream writes all of it late, and then another stream half of it, later still.
    let other = gpu.stream().context().new_stream().unwrap();
    for late_elsewhere in [0, 100] {
        let mut mixed = out.loan_slice(1000).unwrap();
        gpu.stall(Duration::from_millis(50));
        gpu.copy(&first, &mut mixed);
        let (from, to) = (second.ptr_on(&other).unwrap(), mixed.ptr_mut_on(&other).unwrap());
        gpu.stall_on(&other, Duration::from_millis(late_elsewhere));
        gpu.copy_raw(&other, from, to, 500);
        out.publish(mixed).unwrap();
    }
    let arrived = [(); 4].map(|()| next(&mut on_host));
    let expected = [&pattern(1, 1000)[..500], &pattern(0, 1000)[500..]].concat();
    assert!(*arrived[2] == expected && *arrived[3] == expected);

    let per_thread = gpu.stream().context().per_thread_stream();
    assert!(first.ptr_on(&per_thread).is_err() && Cuda::new(per_thread).is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn a_reader_that_writes_ends_its_own_context_and_no_other() {
    let world = World::new();
    let vandal = world.role(|_| {
        let gpu = Gpu::open();
        let mut reader =
            world.node("vandal").subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
        let loan = next(&mut reader);
        let address = loan.ptr_on(gpu.stream()).unwrap();
        gpu.copy_raw(gpu.stream(), address + 1, address, 100);
        assert!(gpu.stream().synchronize().is_err());
    });
    let (gpu, node) = (Gpu::open(), world.node("writer"));
    let mut out = node.publisher("/t").domain(&gpu.cuda).history(1).build().unwrap();
    send(&gpu, &mut out, &pattern(0, 1000));
    vandal.spawn().finish();
    let mut reader = node.subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
    assert_eq!(gpu.read(&next(&mut reader)), pattern(0, 1000));
}

#[test]
#[ignore = "needs a GPU"]
fn devices_match_by_uuid_however_they_are_made_visible() {
    let world = World::new();
    let seeing = world.role(|line| {
        let gpu = Gpu::open();
        let mut reader =
            world.node("seeing").subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
        assert_eq!(gpu.read(&next(&mut reader)), b"frame");
        line.say(format!("{} {}", gpu.cuda.id(), reader.status().copies.total()));
    });
    let blind = world.role(|_| {
        assert!(Cuda::open(0).unwrap_err().to_string().contains("CUDA_VISIBLE_DEVICES"));
        let mut reader = world.node("blind").subscriber::<[u8]>("/t").build().unwrap();
        assert_eq!(Host.read(&next(&mut reader)), b"frame");
    });
    // The last GPU, which is the first for a process that sees it alone.
    let last = CudaContext::device_count().unwrap() as usize - 1;
    let gpu = Cuda::open(last).unwrap();
    let mut out =
        world.node("writer").publisher::<[u8]>("/t").domain(&gpu).history(1).build().unwrap();
    let mut loan = out.loan_slice(5).unwrap();
    gpu.stream().memcpy_htod(b"frame", &mut loan).unwrap();
    out.publish(loan).unwrap();

    let uuid = gpu.stream().context().uuid().unwrap().bytes.map(|byte| format!("{byte:02x}"));
    let name = format!("GPU-{}", uuid[..4].concat());
    let mut child = seeing.spawn_with(|command| _ = command.env("CUDA_VISIBLE_DEVICES", name));
    child.line.expect(&format!("{} 0", gpu.id()));
    child.finish();
    assert_eq!(out.status().copies.total(), 0);
    blind.spawn_with(|command| _ = command.env("CUDA_VISIBLE_DEVICES", "")).finish();
    assert_eq!(out.status().copies.downloads, 1);
}

#[test]
#[ignore = "needs a GPU"]
fn more_than_the_device_has_is_an_error_that_passes() {
    let (world, gpu) = (World::new(), Gpu::open());
    let total = gpu.stream().context().total_mem().unwrap();
    let node = world.node("greedy");
    let mut out =
        node.publisher::<[u8]>("/t").domain(&gpu.cuda).pool_limit(3 * total).build().unwrap();
    let error = out.loan_slice(2 * total).unwrap_err();
    assert!(
        matches!(error, Error::Device { .. }) && error.to_string().contains("OUT_OF_MEMORY"),
        "{error}"
    );
    assert!(out.loan_slice(1000).is_ok());
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_can_be_captured_while_fences_are_pending() {
    use hazcat::cuda::cudarc::driver::sys::{
        CUgraphInstantiate_flags as Flags, CUstreamCaptureMode,
    };
    let world = World::new();
    // In a process of its own, since a global capture restricts every thread.
    let capturer = world.role(|_| {
        let (gpu, node) = (Gpu::open(), world.node("both"));
        let mut out = node.publisher::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
        let mut back = node.subscriber::<[u8]>("/t").domain(&gpu.cuda).build().unwrap();
        send(&gpu, &mut out, b"first");
        let (first, mut second) = (next(&mut back), out.loan_slice(5).unwrap());
        gpu.stall(Duration::from_millis(50));
        gpu.copy(&first, &mut second);
        out.publish(second).unwrap();

        gpu.stream().begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        gpu.stall(Duration::ZERO);
        drop(first);
        let second = next(&mut back);
        let graph =
            gpu.stream().end_capture(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        assert!(graph.unwrap().is_some());
        assert_eq!(gpu.read(&second), b"first");
        crate::harness::eventually("the first is released", || back.status().holds == 1);
    });
    capturer.spawn().finish();
}
