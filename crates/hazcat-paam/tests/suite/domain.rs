//! `Served` as a domain among the others.

use std::fs;

use hazcat::{
    Host, conformance,
    conformance::Subject,
    cuda::Cuda,
    paam::{Accelerator, Gpu, Served, Server},
    sim::Sim,
};

use crate::{
    harness::{World, next, pattern, send},
    rig::{self, Client, ONE_THREAD, serve},
};

conformance!(sequential, Client::with_own_server(rig::sequential()));
conformance!(
    #[ignore = "needs a GPU"]
    gpu_cuda,
    Client::with_own_server(rig::gpu())
);

/// Host, a served filter, a filter with the device's own domain, a served filter, host.
fn pass_through_both_kinds_of_node<A: Accelerator, D: hazcat::Domain + Clone>(
    accelerator: fn() -> A,
    open: fn() -> D,
    copy: impl Fn(&D, &hazcat::Loan<[u8], D>, &mut hazcat::LoanMut<[u8], D>),
) {
    const LEN: usize = 3_000_000;
    let world = World::new();
    let server = world.role(|_| serve(&world.node("server"), accelerator()).wait().unwrap());
    let filter = world.role(|line| {
        let (node, topics) = (world.node("filter"), line.hear());
        let ((from, to), client) = (topics.split_once(' ').unwrap(), Client::connect(&node));
        let mut input = node.subscriber::<[u8]>(from).domain(&client.served).build().unwrap();
        let mut output = node.publisher::<[u8]>(to).domain(&client.served).build().unwrap();
        line.say("ready");
        for _ in 0..5 {
            let mut result = output.loan_slice(LEN).unwrap();
            client.copy(&next(&mut input), &mut result);
            output.publish(result).unwrap();
        }
        line.expect("done");
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda"));
        line.say(format!("{} {}", input.status().copies.total(), output.status().copies.total()));
    });
    let _server = server.spawn();
    let mut filters = ["a b", "c d"].map(|topics| {
        let mut filter = filter.spawn();
        filter.line.say(topics);
        filter.line.expect("ready");
        filter
    });
    let (node, device) = (world.node("test"), open());
    let mut camera = node.publisher::<[u8]>("a").build().unwrap();
    let mut input = node.subscriber::<[u8]>("b").domain(&device).build().unwrap();
    let mut output = node.publisher::<[u8]>("c").domain(&device).build().unwrap();
    let mut sink = node.subscriber::<[u8]>("d").build().unwrap();
    for seed in 0..5 {
        let bytes = pattern(seed, LEN);
        send(&Host, &mut camera, &bytes);
        let mut result = output.loan_slice(LEN).unwrap();
        copy(&device, &next(&mut input), &mut result);
        output.publish(result).unwrap();
        assert!(*next(&mut sink) == bytes);
    }
    for (filter, copies) in filters.iter_mut().zip(["5 0", "0 5"]) {
        filter.line.say("done");
        filter.line.expect(copies);
    }
    assert_eq!([input.status(), output.status()].map(|it| it.copies.total()), [0, 0]);
}

#[test]
fn served_and_simulated_nodes_exchange_messages_without_a_copy() {
    pass_through_both_kinds_of_node(
        rig::sequential,
        || Sim::new(0).unwrap(),
        |sim, from, to| sim.copy(from, to),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_served_and_cuda_nodes_exchange_messages_without_a_copy() {
    let copy = |gpu: &Cuda, from: &_, to: &mut _| gpu.stream().memcpy_dtod(from, to).unwrap();
    pass_through_both_kinds_of_node(rig::gpu, || Cuda::open(0).unwrap(), copy);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_registered_operation_runs_on_the_queue_beside_another_accelerator() {
    use hazcat::{cuda::cudarc::driver::result::memset_d8_async, paam::Argument};
    let gpu = Gpu::open(0).unwrap().operation("sevens", |queue, launch| {
        let [Argument::Loan { address, len, writable: true, .. }] = *launch.arguments() else {
            return Err(hazcat::Error::invalid("it takes one loan to write"));
        };
        // SAFETY: the server has checked that the client may write this range.
        unsafe { memset_d8_async(address, 7, len, queue.stream().cu_stream()) }
            .map_err(hazcat::Error::invalid)
    });
    let world = World::new();
    let node = world.node("node");
    let server =
        Server::builder(&node).accelerator("cpu", rig::sequential()).accelerator("gpu", gpu);
    let _server = server.start().unwrap();
    let served = Served::builder(&node).accelerator("gpu").connect().unwrap();
    let mut out = node.publisher::<[u8]>("/a").domain(&served).build().unwrap();
    let mut sink = node.subscriber::<[u8]>("/a").build().unwrap();
    let (sevens, mut loan) = (served.operation("sevens").unwrap(), out.loan_slice(9).unwrap());
    // SAFETY: it writes only its loan.
    unsafe { served.launch_builder(&sevens).arg(&mut loan).launch(ONE_THREAD) }.unwrap();
    out.publish(loan).unwrap();
    assert_eq!(*next(&mut sink), [7; 9]);

    let client = Client::of(served);
    // SAFETY: it is refused.
    unsafe { client.served.launch_builder(&client.copy).value(&1u32).launch(ONE_THREAD) }.unwrap();
    let refusal = client.served.synchronize().unwrap_err().to_string();
    assert!(refusal.contains("takes arguments of [8, 8, 8] bytes, not [4]"), "{refusal}");
    assert!(client.served.load(".entry broken() { nonsense }", "broken").is_err());
    client.stall(std::time::Duration::ZERO);
    client.served.synchronize().unwrap();
}
