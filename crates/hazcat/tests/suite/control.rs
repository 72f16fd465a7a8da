//! The control loop, with a thread or a resident kernel that adds one to each number.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use hazcat::{
    Error, Host, Node, Result,
    control::{Actuator, Controller, Sensor},
    cuda::{
        Mapped, Pinned,
        cudarc::{
            driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg},
            nvrtc::Ptx,
        },
    },
    limits,
    sim::Sim,
};

use crate::{
    devices::ONE_THREAD,
    harness::{TIMEOUT, World, eventually},
};

const NAME: &str = "/loop";

type Sample = [u16; 101];

/// Where a loop's input is, which also says what answers it.
#[derive(Clone, Copy)]
enum Rig {
    Host,
    Sim,
    Pinned,
    Mapped,
}

struct Owner {
    controller: Controller<Sample, Sample>,
    kernel: Option<(Arc<CudaStream>, CudaFunction)>,
    thread: Option<JoinHandle<()>>,
}

impl Rig {
    /// Nothing answers yet.
    fn owner(self, node: &Node) -> Owner {
        let mut kernel = None;
        let mut pinned = || {
            let pinned = Pinned::open(0).unwrap();
            let module =
                pinned.stream().context().load_module(Ptx::from_src(include_str!("increment.ptx")));
            kernel = Some((
                pinned.stream().clone(),
                module.unwrap().load_function("increment").unwrap(),
            ));
            pinned
        };
        let controller = match self {
            Self::Host => Controller::new(node, NAME, &Host, &Host),
            Self::Sim => Controller::new(node, NAME, &Sim::new(0).unwrap(), &Host),
            Self::Pinned => {
                let pinned = pinned();
                Controller::new(node, NAME, &pinned, &pinned)
            }
            Self::Mapped => {
                let pinned = pinned();
                Controller::new(node, NAME, &Mapped::new(pinned.stream().clone()).unwrap(), &pinned)
            }
        };
        Owner { controller: controller.unwrap(), kernel, thread: None }
    }

    fn sensor(self, node: &Node) -> Sensor<Sample> {
        match self {
            Self::Host | Self::Pinned => Sensor::open(node, NAME, &Host, TIMEOUT),
            Self::Sim => Sensor::open(node, NAME, &Sim::new(0).unwrap(), TIMEOUT),
            Self::Mapped => Sensor::open(node, NAME, &Mapped::open(0).unwrap(), TIMEOUT),
        }
        .unwrap()
    }
}

impl Owner {
    fn start(mut self) -> Self {
        if let Some((stream, kernel)) = &self.kernel {
            let (channel, config) =
                (self.controller.channel(), LaunchConfig { block_dim: (32, 1, 1), ..ONE_THREAD });
            // SAFETY: the kernel takes a channel of these samples, on the input's stream.
            unsafe { stream.launch_builder(kernel).arg(&channel).launch(config) }.unwrap();
        } else {
            let mut port = self.controller.port().unwrap();
            self.thread = Some(thread::spawn(move || {
                while let Some(sample) = port.recv() {
                    port.send(&sample.map(|number| number.wrapping_add(1)));
                }
            }));
        }
        self
    }

    /// Returns once the kernel or the thread has.
    fn stop(self) {
        drop(self.controller);
        self.kernel.iter().for_each(|(stream, _)| stream.synchronize().unwrap());
        self.thread.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

fn actuator(node: &Node) -> Actuator<Sample> {
    Actuator::open(node, NAME, TIMEOUT).unwrap()
}

fn ramp(first: u16) -> Sample {
    std::array::from_fn(|index| first.wrapping_add(index as u16))
}

#[track_caller]
fn answer(actuator: &mut Actuator<Sample>) -> (u32, Sample) {
    actuator.recv_timeout(TIMEOUT).unwrap().expect("no answer came")
}

#[track_caller]
fn round_trip(sensor: &mut Sensor<Sample>, actuator: &mut Actuator<Sample>, first: u16) {
    let sequence = sensor.send(&ramp(first)).unwrap();
    assert_eq!(answer(actuator), (sequence, ramp(first + 1)));
}

fn is_gone<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(Error::NoServer { .. }))
}

/// Each sensor writes as fast as it can, and so is most likely killed in mid-sample.
fn no_sample_is_torn_as_sensors_and_actuators_are_killed(rig: Rig) {
    let world = World::new();
    let flood = world.role(|line| {
        let mut sensor = rig.sensor(&world.node("sensor"));
        let mut sequence = sensor.send(&ramp(0)).unwrap();
        line.say(sequence);
        for count in 0u32.. {
            sequence = sensor.send(&ramp((sequence + 1) as u16)).unwrap();
            // A sample that is never left alone could never be read whole.
            if count % 50 == 0 {
                thread::sleep(Duration::from_micros(50));
            }
        }
    });
    let watch = |actuator: &mut Actuator<Sample>, mut last: u32| {
        for _ in 0..30 {
            let (sequence, sample) = loop {
                match answer(actuator) {
                    (sequence, _) if sequence <= last => {}
                    newer => break newer,
                }
            };
            assert_eq!(sample, ramp((sequence + 1) as u16));
            last = sequence;
        }
        last
    };
    let watcher = world.role(|line| {
        let mut actuator = actuator(&world.node("actuator"));
        watch(&mut actuator, line.hear().parse().unwrap());
        line.say("whole");
        line.hear();
    });
    let node = world.node("owner");
    let (owner, mut steady, mut last) = (rig.owner(&node).start(), actuator(&node), 0);
    for _ in 0..3 {
        let (mut sensor, mut watcher) = (flood.spawn(), watcher.spawn());
        let first: u32 = sensor.line.hear().parse().unwrap();
        assert!(first > last, "the numbers go on from {last}, not {first}");
        watcher.line.say(first);
        watcher.line.expect("whole");
        last = watch(&mut steady, first);
    }
    owner.stop();
}

fn overruns_are_counted_and_a_stop_is_told_to_all(rig: Rig) {
    let world = World::new();
    let ends = world.role(|line| {
        let node = world.node("ends");
        let (mut sensor, mut actuator) = (rig.sensor(&node), actuator(&node));
        (1..=5)
            .for_each(|number| assert_eq!(sensor.send(&ramp(number)).unwrap(), u32::from(number)));
        assert_eq!(actuator.recv_timeout(Duration::from_millis(1)).unwrap(), None);
        line.say("sent");
        assert_eq!(answer(&mut actuator), (5, ramp(6)));
        (0..10).for_each(|first| round_trip(&mut sensor, &mut actuator, first));
        assert_eq!((actuator.try_recv().unwrap(), actuator.missed()), (None, 4));
        line.say("done");
        assert!(is_gone(actuator.recv_timeout(TIMEOUT)));
        assert!(is_gone(actuator.try_recv()));
        eventually("the sensor is told", || is_gone(sensor.send(&ramp(0))));
    });
    let (mut ends, owner) = (ends.spawn(), rig.owner(&world.node("owner")));
    ends.line.expect("sent");
    let owner = owner.start();
    ends.line.expect("done");
    eventually("all are counted", || {
        let counts = owner.controller.counts();
        (counts.taken, counts.overtaken) == (11, 4)
    });
    owner.stop();
    ends.finish();
}

fn the_ends_are_told_of_a_killed_owner_and_join_the_next(rig: Rig) {
    let world = World::new();
    let role = world.role(|line| {
        let _owner = rig.owner(&world.node("owner")).start();
        line.hear();
    });
    let node = world.node("ends");
    for first in 0..2 {
        let owner = role.spawn();
        let (mut sensor, mut actuator) = (rig.sensor(&node), actuator(&node));
        round_trip(&mut sensor, &mut actuator, first);
        owner.kill();
        assert!(is_gone(actuator.recv_timeout(TIMEOUT)));
        eventually("the sensor is told", || is_gone(sensor.send(&ramp(0))));
    }
}

macro_rules! on_rig {
    ($(#[$ignore:meta])? $module:ident, $rig:ident) => {
        mod $module {
            on_rig!(@ $(#[$ignore])? $rig no_sample_is_torn_as_sensors_and_actuators_are_killed);
            on_rig!(@ $(#[$ignore])? $rig overruns_are_counted_and_a_stop_is_told_to_all);
            on_rig!(@ $(#[$ignore])? $rig the_ends_are_told_of_a_killed_owner_and_join_the_next);
        }
    };
    (@ $(#[$ignore:meta])? $rig:ident $test:ident) => {
        #[test]
        $(#[$ignore])?
        fn $test() {
            super::$test(super::Rig::$rig);
        }
    };
}

on_rig!(host, Host);
on_rig!(sim, Sim);
on_rig!(
    #[ignore = "needs a GPU"]
    gpu_pinned,
    Pinned
);
on_rig!(
    #[ignore = "needs a GPU"]
    gpu_mapped,
    Mapped
);

#[test]
fn what_does_not_fit_a_loop_is_refused() {
    #[track_caller]
    fn refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
        let refusal = outcome.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }

    let world = World::new();
    let (node, other) = (world.node("owner"), world.node("other"));
    assert!(is_gone(Actuator::<Sample>::open(&other, NAME, Duration::from_millis(1))));
    let mut owner = Rig::Host.owner(&node).start();
    refused(owner.controller.port(), "one port");
    refused(Controller::<u8, u8>::new(&other, NAME, &Host, &Host), "has a server already");
    refused(Controller::<[u8; limits::SAMPLE + 1], u8>::new(&other, "/big", &Host, &Host), "4096");
    refused(Actuator::<f32>::open(&other, NAME, TIMEOUT), "not f32");
    refused(Sensor::<f32>::open(&other, NAME, &Host, TIMEOUT), "not f32");
    let sim = Sim::new(0).unwrap();
    refused(Sensor::<Sample>::open(&other, NAME, &sim, TIMEOUT), "the controller's domain");

    let mut sensor = Rig::Host.sensor(&other);
    // On a busy machine, even the refusal may not come in so short a time.
    eventually("a second sensor is refused", || {
        let second = Sensor::<Sample>::open(&other, NAME, &Host, Duration::from_millis(100));
        second.unwrap_err().to_string().contains("has a sensor already")
    });
    round_trip(&mut sensor, &mut actuator(&other), 1);
    drop(sensor);
    round_trip(&mut Rig::Host.sensor(&other), &mut actuator(&other), 2);
    owner.stop();
}
