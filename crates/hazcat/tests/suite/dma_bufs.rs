//! Publishing memory that is not Hazcat's. Memfds stand in for dma-bufs, which `scripts/vm cameras` has.

use std::{
    collections::VecDeque,
    fs::{self, File},
    os::{fd::AsFd, unix::fs::FileExt},
    sync::mpsc,
    thread,
    time::Duration,
};

use hazcat::{
    DmaBuf, DmaBufPublisher, ErrorKind, Header, Image, ImageInfo, Node, Selector, limits,
};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::{
    devices::{Device, on_every_device},
    harness::{TIMEOUT, World, eventually, in_time, next, pattern, spawn_until_asleep},
};

const LEN: usize = 1 << 16;

type Output = DmaBufPublisher<[u8]>;

fn file(name: &str, bytes: &[u8]) -> File {
    let file =
        File::from(memfd_create(name, MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW).unwrap();
    file
}

fn output(node: &Node) -> Output {
    node.publisher("/t").build_for_dma_bufs().unwrap()
}

fn register<T: hazcat::Kind + ?Sized>(
    out: &mut DmaBufPublisher<T>,
    files: &[File],
) -> hazcat::Result<DmaBuf> {
    // SAFETY: no test writes a file while its buffer is out.
    unsafe { out.register_dma_buf(&Vec::from_iter(files.iter().map(File::as_fd))) }
}

fn buffer(out: &mut Output, seed: usize) -> DmaBuf {
    register(out, &[file("frame", &pattern(seed, LEN))]).unwrap()
}

fn publish(out: &mut Output, buffer: &DmaBuf) {
    out.publish_dma_buf(buffer, 0..LEN, (), &Header::default()).unwrap();
}

/// The buffer that `event` releases, and that only the publisher's descriptor has told of.
#[track_caller]
fn released_by(out: &mut Output, event: impl FnOnce(&mut Output)) -> DmaBuf {
    assert_eq!(out.try_released().unwrap(), None);
    let mut selector = Selector::new().unwrap();
    selector.add((), out.as_fd()).unwrap();
    event(out);
    loop {
        in_time(|| selector.wait(Some(TIMEOUT)).map(drop)).unwrap();
        if let Some(buffer) = out.try_released().unwrap() {
            return buffer;
        }
    }
}

#[test]
fn a_buffer_is_out_until_its_last_reader_lets_go_or_dies() {
    let world = World::new();
    let reader = world.role(|line| {
        let mut input = world.node("reader").subscriber::<[u8]>("/t").build().unwrap();
        line.say("ready");
        loop {
            let message = next(&mut input);
            let (header, seed) = (message.header(), message.header().sequence() as usize);
            assert_eq!((header.stamp(), header.frame_id()), (7, "lens"));
            assert!(*message == pattern(seed, LEN)[64..1000]);
            line.say("holding");
            line.hear();
            drop(message);
            line.say("dropped");
        }
    });
    let (mut out, mut header) = (output(&world.node("camera")), Header::default());
    header.set_stamp(7);
    header.set_frame_id("lens").unwrap();
    let memory = [file("frame", &pattern(0, LEN))];
    let mut early = reader.spawn();
    early.line.expect("ready");
    let buffer = register(&mut out, &memory).unwrap();
    let mut late = reader.spawn();
    late.line.expect("ready");

    for round in 0..2 {
        memory[0].write_all_at(&pattern(round, LEN), 0).unwrap();
        out.publish_dma_buf(&buffer, 64..1000, (), &header).unwrap();
        early.line.expect("holding");
        late.line.expect("holding");
        early.line.say("drop");
        early.line.expect("dropped");
        if round == 0 {
            thread::scope(|scope| {
                let waiter = spawn_until_asleep(scope, || in_time(|| out.wait_released(TIMEOUT)));
                assert!(!waiter.is_finished());
                late.line.say("drop");
                assert_eq!(waiter.join().unwrap().unwrap().as_ref(), Some(&buffer));
            });
            late.line.expect("dropped");
        }
    }
    assert_eq!(released_by(&mut out, |_| late.kill()), buffer);
    assert_eq!(out.copies(), 0);
}

#[test]
fn every_way_to_let_go_is_told() {
    let world = World::new();
    let node = world.node("camera");
    let mut out = output(&node);
    let [first, second] = [0, 1].map(|seed| buffer(&mut out, seed));
    assert_eq!(released_by(&mut out, |out| publish(out, &first)), first, "nobody listens");

    let mut input = node.subscriber::<[u8]>("/t").depth(1).build().unwrap();
    publish(&mut out, &first);
    assert_eq!(released_by(&mut out, |out| publish(out, &second)), first, "it is overtaken");
    let by_a_loan = |out: &mut Output| {
        let loan = out.loan_sized((), 1).unwrap();
        out.publish(loan).unwrap();
    };
    assert_eq!(released_by(&mut out, by_a_loan), second);

    publish(&mut out, &first);
    let held = next(&mut input);
    publish(&mut out, &second);
    assert_eq!(released_by(&mut out, |_| drop(input)), second, "its reader has left");
    let clone = held.clone();
    drop(held);
    assert_eq!(released_by(&mut out, |_| drop(clone)), first);

    let mut headers = node.subscriber::<[u8]>("/t").info_only().build().unwrap();
    publish(&mut out, &first);
    assert_eq!(released_by(&mut out, |_| drop(next(&mut headers))), first);
    drop((headers, out));

    let mut out = node.publisher("/t").lifespan(Duration::ZERO).build_for_dma_bufs().unwrap();
    let (mut input, old) = (node.subscriber::<[u8]>("/t").build().unwrap(), buffer(&mut out, 0));
    publish(&mut out, &old);
    assert_eq!(released_by(&mut out, |_| assert!(input.try_recv().unwrap().is_none())), old);
}

#[test]
fn a_copy_is_released_at_once_and_counted() {
    let world = World::new();
    let node = world.node("camera");
    let (mut out, header) = (output(&node), Header::default());
    let (mut input, buffer) = (node.subscriber::<[u8]>("/t").build().unwrap(), buffer(&mut out, 0));
    let mut check = |out: &mut Output, bytes: std::ops::Range<usize>, copies| {
        assert_eq!(out.try_released().unwrap().as_ref(), Some(&buffer));
        assert!(*next(&mut input) == pattern(0, LEN)[bytes]);
        assert_eq!(out.copies(), copies);
    };
    out.publish_copy(&buffer, 0..LEN, (), &header).unwrap();
    check(&mut out, 0..LEN, 1);
    out.publish_dma_buf(&buffer, 3..99, (), &header).unwrap();
    check(&mut out, 3..99, 2);

    // An integrated GPU reads the host's memory where it is, and cannot do that with a dma-buf.
    let integrated = hazcat::sim::Sim::builder(0).integrated().build().unwrap();
    let mut in_place = node.subscriber::<[u8]>("/t").domain(&integrated).build().unwrap();
    publish(&mut out, &buffer);
    check(&mut out, 0..LEN, 3);
    assert!(
        hazcat::conformance::Subject::read(&integrated, &next(&mut in_place)) == pattern(0, LEN)
    );
    drop(in_place);
    eventually("it copies no more", || {
        publish(&mut out, &buffer);
        let _held = next(&mut input);
        out.try_released().unwrap().is_none()
    });
}

#[test]
fn a_loan_outlasts_its_buffer_and_its_publisher_and_then_nothing_is_left_mapped() {
    let world = World::new();
    let node = world.node("camera");
    let (mut out, mut input) = (output(&node), node.subscriber::<[u8]>("/t").build().unwrap());
    let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:passing");
    // As a pipeline does that has a new buffer for each frame.
    for seed in 0..2 * limits::DMA_BUFS {
        let passing = register(&mut out, &[file("passing", &pattern(seed, LEN))]).unwrap();
        publish(&mut out, &passing);
        out.unregister_dma_buf(&passing).unwrap();
        assert!(*next(&mut input) == pattern(seed, LEN));
    }
    eventually("all are unmapped", || {
        out.try_released().unwrap().is_none() && input.try_recv().unwrap().is_none() && !is_mapped()
    });
    let last = buffer(&mut out, 9);
    publish(&mut out, &last);
    drop(out);
    assert!(*next(&mut input) == pattern(9, LEN));
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let world = World::new();
    let node = world.node("camera");
    let says = |error: hazcat::Error, words| assert!(error.to_string().contains(words), "{error}");
    says(node.publisher::<u8>("/h").history(1).build_for_dma_bufs().unwrap_err(), "history");
    let (mut out, header) = (output(&node), Header::default());
    let mut input = node.subscriber::<[u8]>("/t").build().unwrap();
    says(register(&mut out, &[tempfile::tempfile().unwrap()]).unwrap_err(), "could shrink");
    says(register(&mut out, &[file("empty", &[])]).unwrap_err(), "the bytes of a dma-buf");
    says(register(&mut out, &[]).unwrap_err(), "from 1 to 4");

    let ours = buffer(&mut out, 0);
    let mut images = node.publisher::<Image>("/i").build_for_dma_bufs().unwrap();
    let theirs = register(&mut images, &[file("frame", &[0; 16])]).unwrap();
    let info = ImageInfo::new(4, 4, hazcat::Encoding::RGB8);
    says(images.publish_dma_buf(&theirs, 0..16, info, &header).unwrap_err(), "48");
    says(out.publish_dma_buf(&theirs, 0..1, (), &header).unwrap_err(), "not registered for /t");
    says(out.publish_dma_buf(&ours, 0..LEN + 1, (), &header).unwrap_err(), "the end of a message");
    assert_eq!(out.try_released().unwrap(), None);
    publish(&mut out, &ours);
    says(out.publish_copy(&ours, 0..1, (), &header).unwrap_err(), "still out");
    assert_eq!(next(&mut input).header().sequence(), 0);

    let memory = [file("frame", &[0])];
    (1..limits::DMA_BUFS).for_each(|_| drop(register(&mut images, &memory).unwrap()));
    assert_eq!(register(&mut images, &memory).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_stopped_subscriber_does_not_keep_buffers_that_have_come_and_gone() {
    const FRAMES: usize = 2000;
    let world = World::new();
    let reader = world.role(|line| {
        let mut input = world.node("reader").subscriber::<[u8]>("/t").depth(1).build().unwrap();
        line.say("ready");
        line.hear();
        assert!(*next(&mut input) == pattern(FRAMES - 1, LEN));
    });
    let mut out = output(&world.node("camera"));
    let mut reader = reader.spawn();
    reader.line.expect("ready");
    reader.stop();
    for seed in 0..FRAMES {
        let passing = register(&mut out, &[file("unsent", &pattern(seed, LEN))]).unwrap();
        publish(&mut out, &passing);
        out.unregister_dma_buf(&passing).unwrap();
    }
    eventually("only the newest is open", || {
        let files = fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| fs::read_link(it?.path()));
        files.filter(|it| it.to_string_lossy().contains("memfd:unsent")).count() == 1
    });
    reader.signal(rustix::process::Signal::CONT);
    reader.line.say("read");
    reader.finish();
}

/// Each buffer is written again as soon as it is released, while subscribers come, hold and go.
#[test]
fn no_buffer_is_released_early_and_every_release_is_told() {
    let world = World::new();
    let (mut out, mut random) = (output(&world.node("camera")), fastrand::Rng::with_seed(1));
    let read = |node: Node, mut random: fastrand::Rng, running: mpsc::Receiver<()>| {
        let mut kept = VecDeque::new();
        while running.try_recv() == Err(mpsc::TryRecvError::Empty) {
            let mut input =
                node.subscriber::<[u8]>("/t").depth(random.usize(1..9)).build().unwrap();
            for _ in 0..random.usize(..200) {
                let message = input.recv_timeout(Duration::from_micros(200)).unwrap();
                let most = if message.is_some() { random.usize(..4) } else { 0 };
                kept.extend(message);
                for old in kept.drain(..kept.len().saturating_sub(most)) {
                    assert!(old.iter().all(|&byte| byte == old.header().stamp() as u8));
                }
            }
        }
    };
    thread::scope(|scope| {
        let _running = [(); 3].map(|()| {
            let (node, random, (keep, running)) =
                (world.node("reader"), random.fork(), mpsc::channel());
            scope.spawn(move || read(node, random, running));
            keep
        });
        let files = [(); 4].map(|()| [file("frame", &[0; 256])]);
        let buffers = files.each_ref().map(|it| register(&mut out, it).unwrap());
        let (mut unused, mut header) = (buffers.to_vec(), Header::default());
        for stamp in 0..20_000 {
            let buffer =
                unused.pop().or_else(|| in_time(|| out.wait_released(TIMEOUT)).unwrap()).unwrap();
            let index = buffers.iter().position(|it| *it == buffer).unwrap();
            files[index][0].write_all_at(&[stamp as u8; 256], 0).unwrap();
            header.set_stamp(stamp);
            let send =
                if random.u8(..10) == 0 { Output::publish_copy } else { Output::publish_dma_buf };
            send(&mut out, &buffer, 0..256, (), &header).unwrap();
        }
    });
}

on_every_device!(subscribers_on_a_device_share_one_upload);

fn subscribers_on_a_device_share_one_upload<D: Device>() {
    let (world, device) = (World::new(), D::open());
    let node = world.node("camera");
    let mut out = output(&node);
    let mut inputs =
        [(); 2].map(|()| node.subscriber::<[u8]>("/t").domain(device.domain()).build().unwrap());
    for count in [1, 3] {
        let parts = Vec::from_iter((0..count).map(|seed| pattern(seed, LEN)));
        let files = Vec::from_iter(parts.iter().map(|bytes| file("plane", bytes)));
        let buffer = register(&mut out, &files).unwrap();
        assert_eq!(buffer.starts(), &[0, LEN, 2 * LEN][..count]);
        out.publish_dma_buf(&buffer, 0..count * LEN, (), &Header::default()).unwrap();
        let mut copies = Vec::new();
        assert_eq!(released_by(&mut out, |_| copies.extend(inputs.iter_mut().map(next))), buffer);
        assert!(copies.iter().all(|copy| device.read(copy) == parts.concat()));
    }
    let uploads = inputs.iter().map(|it| it.status().copies.uploads).sum::<u64>();
    assert_eq!((uploads, out.copies()), (2, 0));
}
