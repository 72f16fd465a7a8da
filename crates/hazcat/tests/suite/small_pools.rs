//! Small messages of one process share a segment of device memory.

use hazcat::{Domain, Publisher, sim::Sim};

use crate::{
    devices::{Device, Gpu, on_every_device},
    harness::{World, next, pattern, send},
};

on_every_device!(topics_that_come_grow_and_go_never_touch_each_others_messages);

const TOPICS: usize = 24;

/// Each has a loan out, and so a pool.
fn small_topics<D: Domain + Clone>(world: &World, domain: &D) -> impl Sized + use<D> {
    let node = world.node("writer");
    Vec::from_iter((0..TOPICS).map(|topic| {
        let output = node.publisher::<[u8]>(&format!("/t{topic}")).domain(domain);
        let mut output = output.build().unwrap();
        (output.loan_slice(64).unwrap(), output)
    }))
}

#[test]
fn many_small_topics_fit_in_a_few_segments_which_other_directories_do_not_share() {
    let (world, other, segment) = (World::new(), World::new(), Sim::open().granularity());
    let device = Sim::builder(0).memory(TOPICS / 4 * segment).build().unwrap();
    let _topics = small_topics(&world, &device);

    let full = Sim::builder(0).memory(0).build().unwrap();
    let mut output = other.node("elsewhere").publisher::<[u8]>("/t").domain(&full).build().unwrap();
    assert!(output.loan_slice(64).unwrap_err().to_string().contains("out of memory"));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_topics_take_little_memory_and_few_addresses() {
    let (world, gpu) = (World::new(), Gpu::open());
    let taken = || {
        let (free, total) = gpu.stream().context().mem_get_info().unwrap();
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: usize = pages.split(' ').next().unwrap().parse().unwrap();
        (total - free, pages * rustix::param::page_size())
    };
    let _first = small_topics(&world, &gpu.cuda);
    let before = taken();
    let _second = small_topics(&world, &gpu.cuda);
    let after = taken();
    assert!(after.0 <= before.0 + (4 << 20), "{before:?} to {after:?}");
    assert!(after.1 <= before.1 + (2 << 30), "{before:?} to {after:?}");
}

fn topics_that_come_grow_and_go_never_touch_each_others_messages<D: Device>() {
    const LENS: [usize; 3] = [64, 3000, 3 << 20];
    let world = World::new();
    let writer = world.role(|line| {
        let (device, node) = (D::open(), world.node("writer"));
        let open = |topic| node.publisher(&format!("/t{topic}")).domain(device.domain()).build();
        let mut outputs: Vec<Publisher<[u8], _>> =
            (0..TOPICS).map(|it| open(it).unwrap()).collect();
        for len in LENS {
            for (topic, output) in outputs.iter_mut().enumerate() {
                if topic % 2 == 0 {
                    *output = open(topic).unwrap();
                }
                send(&device, output, &pattern(topic + len, len >> (topic % 8)));
            }
            line.expect("taken");
        }
    });
    let (device, node) = (D::open(), world.node("reader"));
    let open = |topic| node.subscriber::<[u8]>(&format!("/t{topic}")).domain(device.domain());
    let mut inputs: Vec<_> = (0..TOPICS).map(|topic| open(topic).build().unwrap()).collect();
    let mut writer = writer.spawn();
    let kept = LENS.map(|len| {
        let messages = Vec::from_iter(inputs.iter_mut().map(next));
        writer.line.say("taken");
        (len, messages)
    });
    writer.finish();
    for (len, messages) in kept {
        for (topic, message) in messages.iter().enumerate() {
            assert!(device.read(message) == pattern(topic + len, len >> (topic % 8)));
        }
    }
}
