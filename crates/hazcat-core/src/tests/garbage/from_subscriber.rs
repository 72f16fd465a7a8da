//! A real publisher between a real subscriber and a mock one.

use std::{collections::VecDeque, os::fd::AsFd, thread, time::Duration};

use proptest::prelude::*;

use super::{
    config,
    mock::{Descriptor, HANG, Mock, Packet, descriptor, node, packet},
    registration,
    words::{Scribble, scribble, scribbles},
};
use crate::{
    DomainId, Encoding, Error, Image, ImageInfo, Loan, Publisher, Role, Subscriber,
    os::{
        event::{Deadline, Event},
        memory::{Peers, Words},
    },
    queue::Page,
    wire::{Frame, LinkId, Registration},
};

const HOLDS: usize = 4;
/// A pool that a few holds can fill.
const POOL: usize = 64 * 1024;

pub(super) fn honest(id: u64, lossless: bool) -> Registration {
    Registration {
        id,
        node: 1,
        node_name: "mock".into(),
        topic: "/topic".into(),
        role: Role::Subscriber,
        message_type: None,
        domain: DomainId::HOST,
        reach: Vec::new(),
        depth: 3,
        lossless,
        holds: HOLDS,
        wants_history: true,
        tags: <_>::default(),
        wants_bodies: true,
        extensions: <_>::default(),
    }
}

#[derive(Clone, Debug)]
enum Step {
    Packet(Packet),
    Subscribe(Box<Registration>),
    WakeEvent(Descriptor),
    Page(Vec<Scribble>),
    /// So many messages of this length.
    Publish(usize, u32),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let len = prop_oneof![0..200u32, 0..POOL as u32 / 4];
    let step = prop_oneof![
        2 => packet().prop_map(Step::Packet),
        2 => registration().prop_map(|receiver| Step::Subscribe(receiver.into())),
        1 => descriptor().prop_map(Step::WakeEvent),
        5 => scribbles().prop_map(Step::Page),
        5 => (1..30usize, len).prop_map(|(count, len)| Step::Publish(count, len)),
    ];
    prop::collection::vec(step, 0..30)
}

struct Real {
    publisher: Publisher<Image>,
    subscriber: Subscriber<Image>,
    published: u64,
    kept: VecDeque<Loan<Image>>,
}

impl Real {
    /// Passes one message, whose bytes are its number, and sees that those still held are whole.
    fn pass(&mut self, len: u32) -> Result<(), Error> {
        let mut image = self.publisher.loan_with(ImageInfo::new(len, 1, Encoding::MONO8))?;
        image.data_mut().fill(self.published as u8);
        self.publisher.publish(image)?;
        let loan = self.subscriber.try_recv().unwrap().expect("a message was not delivered");
        assert_eq!((loan.header().sequence(), loan.len()), (self.published, len as usize));
        self.published += 1;
        self.kept.push_front(loan);
        for loan in &self.kept {
            let whole = vec![loan.header().sequence() as u8; loan.len()];
            assert!(loan.data() == whole, "a held body was reused");
        }
        self.kept.truncate(2);
        Ok(())
    }
}

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn a_publisher_outlasts_a_bad_subscriber(steps in steps(), lossless: bool, history in 0..3usize) {
        let (node, _directory) = node();
        let settings = node.publisher("/topic").pool_limit(POOL).history(history);
        let publisher = if lossless { settings.lossless(Duration::from_micros(50)) } else { settings };
        let (publisher, subscriber) = (publisher.build()?, node.subscriber("/topic").build()?);
        let mut real = Real { publisher, subscriber, published: 0, kept: VecDeque::new() };

        let link = LinkId { sender: real.publisher.status().id, receiver: 0x0123_4567_89ab_cdef };
        let subscribe = |receiver| Frame::Subscribe { sender: link.sender, receiver: Box::new(receiver) };
        let mut mock = Mock::greet(&node, link);
        mock.send(&subscribe(honest(link.receiver, true)), &[]);
        let (Frame::Link(_), fds) = &mock.received[0] else { panic!("{:?}", mock.received) };
        let page = Words::open((fds[1].as_fd(), 0), Page::words(HOLDS), Peers::Write)?;

        for step in steps {
            mock.received.clear();
            match step {
                Step::Packet(packet) => mock.send_packet(&packet),
                Step::Subscribe(receiver) => mock.send(&subscribe(*receiver), &[]),
                Step::WakeEvent(kind) => {
                    mock.send(&Frame::WakeEvent(link), &Vec::from_iter(kind.or(&Event::new()?.0)));
                }
                Step::Page(scribbles) => scribble(&page, usize::MAX, &scribbles),
                // The mock can do what an honest subscriber can, and no more.
                Step::Publish(count, len) => match (0..count).try_for_each(|_| real.pass(len)) {
                    Ok(()) => {}
                    Err(Error::PoolFull { holders, .. }) => prop_assert!(!holders.is_empty()),
                    Err(Error::Backpressure { nodes, .. }) => {
                        prop_assert!(lossless && !nodes.is_empty() && !nodes.contains(&"real".into()));
                    }
                    Err(error) => prop_assert!(false, "{error}"),
                },
            }
        }

        // All that it held comes back when it goes.
        mock.settle();
        drop(mock);
        real.kept.clear();
        let deadline = Deadline::after(HANG);
        while real.pass(POOL as u32 / 8).is_err() || real.publisher.subscriber_count() > 1 {
            prop_assert!(!deadline.passed(), "the publisher does not recover");
            thread::yield_now();
        }
        prop_assert_eq!(real.subscriber.missed(), 0);
    }
}
