//! A real subscriber between a real publisher and a mock one.

use std::{collections::VecDeque, fs::File, io::Write, os::fd::OwnedFd, sync::Arc, time::Duration};

use proptest::prelude::*;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::{
    config, damage, extent,
    info::{encoded, image},
    mock::{Descriptor, HANG, Mock, PLACEHOLDER, Packet, descriptor, node, packet},
    mostly, noise, offer, pool_kind, word,
    words::{Scribble, entry, scribble, scribbles},
};
use crate::{
    DomainId, Encoding, Error, Image, ImageInfo, Kind, Loan, Node, Publisher, Subscriber,
    SubscriberBuilder, Untyped,
    domain::Access,
    limits,
    os::{
        event::{Deadline, Event},
        memory::{Peers, Words},
    },
    pool::Extent,
    queue::{ClaimBoard, Entry, Member, Page, Ring, Terms, Writer},
    sim::Sim,
    wire::{Frame, LinkId, LinkOffer, PoolKind},
};

const DEPTH: usize = 4;
const HOLDS: usize = 8;
/// Every byte of every body. The mock's memory has other bytes right after each segment.
const BODY: u8 = 0xb0;
const SEGMENT: u64 = 4000;
/// The identity in the mock's honest entries.
const ORIGIN: u64 = 0x0123_4567_89ab_cdef;

#[derive(Clone, Debug)]
enum Step {
    Packet(Packet),
    /// Another link, over the same memory.
    Offer(LinkOffer, [Descriptor; 6]),
    Segment(PoolKind, Extent, Descriptor),
    Entry(Entry),
    /// An entry with a body of this offset and length, and this metadata.
    Message(u64, u64, Vec<u8>),
    Ring(Vec<Scribble>),
    Page(Vec<Scribble>),
    ClaimBoard(Vec<Scribble>),
    Receive,
}

fn metadata(frame_id: &[u8], info: &[u8]) -> Vec<u8> {
    [&[frame_id.len() as u8], frame_id, info].concat()
}

fn tiny() -> ImageInfo {
    ImageInfo::new(2, 2, Encoding::MONO8)
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let info = mostly(tiny(), image()).prop_map(|info| encoded(&info));
    let metadata = (mostly(b"base".into(), noise(4)), info, mostly(None, damage().prop_map(Some)))
        .prop_map(|(frame_id, info, damage)| {
            damage.iter().fold(metadata(&frame_id, &info), |metadata, damage| damage.to(metadata))
        });
    let body = prop_oneof![4 => (0..200u64).prop_map(|line| line * 64), 4 => Just(0), 1 => word()];
    let len = prop_oneof![0..200u64, SEGMENT - 2..SEGMENT + 3, word()];
    let step = prop_oneof![
        2 => packet().prop_map(Step::Packet),
        1 => (offer(PLACEHOLDER), std::array::from_fn(|_| descriptor()))
            .prop_map(|(offer, descriptors)| Step::Offer(offer, descriptors)),
        2 => (pool_kind(), extent(), descriptor())
            .prop_map(|(pool, extent, descriptor)| Step::Segment(pool, extent, descriptor)),
        2 => entry().prop_map(Step::Entry),
        8 => (body, len, metadata).prop_map(|(body, len, metadata)| Step::Message(body, len, metadata)),
        1 => scribbles().prop_map(Step::Ring),
        1 => scribbles().prop_map(Step::Page),
        1 => scribbles().prop_map(Step::ClaimBoard),
        6 => Just(Step::Receive),
    ];
    prop::collection::vec(step, 0..24)
}

fn memory(words: usize, backed: usize, peers: Peers) -> (Words, Arc<OwnedFd>) {
    Words::create(("garbage", 0), words, backed, peers).unwrap()
}

/// `len` bytes of bodies, and then a page that no loan may reach. A `len` too long is not met.
fn segment(len: u64) -> Arc<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create("garbage", flags).unwrap());
    let bytes = [vec![BODY; len.min(1 << 16) as usize], vec![!BODY; 4096]];
    file.write_all(&bytes[..if len <= 1 << 16 { 2 } else { 1 }].concat()).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    Arc::new(file.into())
}

struct MockPublisher {
    mock: Mock,
    writer: Writer<(), ()>,
    ring: (Words, Arc<OwnedFd>),
    page: (Words, Arc<OwnedFd>),
    board: (Words, Arc<OwnedFd>),
    /// Room for metadata at each of 64 positions, so none is changed while it can be taken.
    metadata_file: File,
}

impl MockPublisher {
    const METADATA: u64 = 256;

    /// Links as a real publisher does.
    fn link(node: &Node, receiver: u64, access: Access) -> Self {
        let link = LinkId { sender: ORIGIN, receiver };
        let board = ClaimBoard::words(limits::DEVICE_SUBSCRIBERS, Ring::MAX_SLOTS);
        let ring = memory(Ring::words(Ring::MAX_SLOTS), Ring::words(64), Peers::Read);
        let page = memory(Page::words(HOLDS), 0, Peers::Write);
        let mut writer = Writer::new(Ring::new(ring.0.clone()), 64, 0);
        let terms = Terms { depth: DEPTH as u64, lossless: false, history: false };
        writer.join(Member::new(Page::new(page.0.clone()), terms, ()));
        let metadata_file = segment(64 * Self::METADATA);
        let mut this = Self {
            mock: Mock::greet(node, link),
            board: memory(board, 0, Peers::Write),
            metadata_file: metadata_file.try_clone().unwrap().into(),
            writer,
            ring,
            page,
        };
        let offer = LinkOffer {
            link,
            message_type: Some(Image::message_type()),
            memory: DomainId::HOST,
            access,
            span: 1 << 20,
            lossless: true,
            row: (access == Access::Copy).then_some(0),
            extensions: <_>::default(),
        };
        this.step(&Step::Offer(offer, [Descriptor::Proper; 6]));
        let [bodies, extent] = [SEGMENT, 64 * Self::METADATA].map(|len| Extent { offset: 0, len });
        this.step(&Step::Segment(PoolKind::Bodies, bodies, Descriptor::Proper));
        this.mock
            .send(&Frame::Segment { link, pool: PoolKind::Metadata, extent }, &[metadata_file]);
        this
    }

    fn step(&mut self, step: &Step) {
        let link = self.mock.link;
        match step {
            Step::Packet(packet) => self.mock.send_packet(packet),
            Step::Offer(offer, kinds) => {
                let event = Event::new().unwrap().0;
                let board = offer.row.map(|_| &self.board.1);
                let room = offer.has_room_event().then_some(&event);
                let sleep_page = memory(LinkOffer::SLEEP_PAGE_WORDS, 0, Peers::Write).1;
                let wake = offer.extensions.sleep_count.map(|_| [&sleep_page, &event]);
                let proper = [&self.ring.1, &self.page.1]
                    .into_iter()
                    .chain(board)
                    .chain(room)
                    .chain(wake.into_iter().flatten());
                let fds: Vec<_> = proper.zip(kinds).filter_map(|(fd, kind)| kind.or(fd)).collect();
                self.mock.send(&Frame::Link(Box::new(LinkOffer { link, ..offer.clone() })), &fds);
            }
            &Step::Segment(pool, extent, kind) => {
                let fds = Vec::from_iter(kind.or(&segment(extent.len)));
                self.mock.send(&Frame::Segment { link, pool, extent }, &fds);
            }
            Step::Entry(entry) => {
                self.writer.claim();
                self.writer.push(Some((entry, ())));
            }
            &Step::Message(body, len, ref metadata) => {
                let offset = self.writer.head() * Self::METADATA;
                std::os::unix::fs::FileExt::write_all_at(&self.metadata_file, metadata, offset)
                    .unwrap();
                let metadata = offset << 24 | metadata.len() as u64;
                self.step(&Step::Entry(Entry {
                    body,
                    len,
                    metadata,
                    origin: ORIGIN,
                    ..<_>::default()
                }));
            }
            Step::Ring(scribbles) => scribble(&self.ring.0, Ring::words(8), scribbles),
            Step::Page(scribbles) => scribble(&self.page.0, usize::MAX, scribbles),
            Step::ClaimBoard(scribbles) => {
                scribble(&self.board.0, ClaimBoard::words(2, 0), scribbles);
                // Claims in the first lap, whose other bits are garbage.
                let claims =
                    &self.board.0[ClaimBoard::words(limits::DEVICE_SUBSCRIBERS, 0)..][..32];
                for (claim, garbage) in claims.iter().zip(self.board.0[..7].iter().cycle()) {
                    use std::sync::atomic::Ordering::Relaxed;
                    claim.store(1 << 40 | garbage.load(Relaxed) >> 24, Relaxed);
                }
            }
            Step::Receive => {}
        }
    }
}

/// Receives until a message of `origin` comes. Each loan on the way is inspected, and kept a while.
fn receive_from<T: Kind + ?Sized, D>(
    origin: u64,
    subscriber: &mut Subscriber<T, D>,
    kept: &mut VecDeque<Loan<T, D>>,
    inspect: &impl Fn(&Loan<T, D>),
) -> u64 {
    let deadline = Deadline::after(HANG);
    while !deadline.passed() {
        match subscriber.recv_timeout(HANG) {
            Ok(Some(loan)) => {
                inspect(&loan);
                let header = loan.header().clone();
                kept.push_front(loan);
                kept.truncate(2);
                if header.publisher() == origin {
                    return header.sequence();
                }
            }
            Ok(None) => break,
            Err(error) => assert!(
                matches!(error, Error::Peer { .. } | Error::Invalid { .. } | Error::Os { .. }),
                "{error}"
            ),
        }
    }
    panic!("a good message does not come");
}

fn exercise<T: Kind + ?Sized, D>(
    steps: &[Step],
    access: Access,
    settings: impl FnOnce(&Node) -> SubscriberBuilder<T, D>,
    inspect: impl Fn(&Loan<T, D>),
) {
    let (node, _directory) = node();
    let mut good: Publisher<Image> = node.publisher("/topic").build().unwrap();
    let settings = settings(&node).depth(DEPTH).hold_limit(HOLDS).patience(Duration::ZERO);
    let mut subscriber = settings.build().unwrap();
    let mut bad = MockPublisher::link(&node, subscriber.status().id, access);
    let mut kept = VecDeque::new();

    // The mock is believed while it is honest, or its garbage would reach nothing.
    bad.step(&Step::Message(64, 4, metadata(b"base", &encoded(&tiny()))));
    receive_from(ORIGIN, &mut subscriber, &mut kept, &inspect);
    assert_eq!(kept[0].header().frame_id(), "base");

    let mut sequences = 0..;
    let mut good_one_arrives = || {
        let mut image = good.loan_with(tiny()).unwrap();
        image.data_mut().fill(BODY);
        good.publish(image).unwrap();
        let sequence = receive_from(good.status().id, &mut subscriber, &mut kept, &inspect);
        assert_eq!(Some(sequence), sequences.next());
        // The rest of the mock's, and then a look as before a sleep.
        for _ in 0..=DEPTH {
            subscriber.recv_timeout(Duration::ZERO).iter().flatten().for_each(&inspect);
        }
    };
    for step in steps {
        bad.step(step);
        if matches!(step, Step::Receive) {
            good_one_arrives();
        }
    }
    good_one_arrives();
    bad.mock.settle();
    drop(bad);
    good_one_arrives();
    kept.iter().for_each(inspect);
}

fn assert_in_bounds(body: &[u8]) {
    assert!(body.iter().all(|&byte| byte == BODY), "a loan reaches outside its segment");
}

fn assert_checked<D>(loan: &Loan<Image, D>) {
    Image::check(loan.info(), loan.len()).unwrap();
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn a_host_subscriber_outlasts_a_bad_publisher(steps in steps()) {
        exercise(&steps, Access::InPlace, |node| node.subscriber::<Image>("/topic"), |loan| {
            assert_checked(loan);
            assert_in_bounds(loan.data());
        });
    }

    #[test]
    fn an_untyped_subscriber_outlasts_a_bad_publisher(steps in steps()) {
        exercise(&steps, Access::InPlace, |node| node.subscriber::<Untyped>("/topic"), |loan| {
            loan.message_type().validate().unwrap();
            assert_in_bounds(loan.data());
        });
    }

    #[test]
    fn an_info_only_subscriber_outlasts_a_bad_publisher(steps in steps()) {
        let settings = |node: &Node| node.subscriber::<Image>("/topic").info_only();
        exercise(&steps, Access::InPlace, settings, assert_checked);
    }

    #[test]
    fn a_device_subscriber_outlasts_a_bad_publisher(steps in steps()) {
        let device = Sim::new(0)?;
        let settings = |node: &Node| node.subscriber::<Image>("/topic").domain(&device);
        exercise(&steps, Access::Copy, settings, assert_checked);
    }

    #[test]
    fn a_node_outlasts_a_bad_greeting(damage in damage(), more in noise(40)) {
        let (node, _directory) = node();
        let stranger = Mock::connect(&node, PLACEHOLDER);
        stranger.post(&damage.to(Mock::greeting()), &[]);
        stranger.post(&more, &[]);
        Mock::greet(&node, PLACEHOLDER).settle();
        prop_assert!(node.survey()?.nodes[0].answered);
    }
}
