//! A far machine that the test plays by hand, on loopback.

use std::sync::mpsc;

use hazcat::{Kind, Tags};
use zenoh::{Session, Wait, liveliness::LivelinessToken, qos::CongestionControl};

use crate::harness::{Run, TIMEOUT, World, assert_has, eventually, next};

const OWN: &str = "00000000000000010000000000000002";
const SMALL: u8 = 0;
const BULK: u8 = 1;
const PING: [u8; 1] = [0];

struct Mock {
    link: Run,
    _token: LivelinessToken,
    session: Session,
    /// Where the link reads.
    key: String,
    /// The one that the link has asked for.
    epoch: u64,
}

impl Mock {
    fn new(world: &World) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let link = world.start(&format!("link --listen tcp/127.0.0.1:{port}"));
        eventually("it has started", || link.so_far().err.contains("waiting"));
        let config = format!(
            "{{mode: 'client', connect: {{endpoints: ['tcp/127.0.0.1:{port}']}}, listen: {{endpoints: []}},
              scouting: {{multicast: {{enabled: false}}, gossip: {{enabled: false}}}}}}"
        );
        let session = zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap();
        let (heard, packets) = mpsc::channel();
        let inbox = session.declare_subscriber(format!("hazcat/1/default/to/{OWN}/*"));
        let _inbox = inbox.callback(move |sample| _ = heard.send(sample)).wait().unwrap();
        let token = session.liveliness().declare_token(format!("hazcat/1/default/links/1/{OWN}"));
        let _token = token.wait().unwrap();
        let hello = packets.recv_timeout(TIMEOUT).unwrap();
        let key =
            format!("hazcat/1/default/to/{}/{OWN}", hello.key_expr().rsplit('/').next().unwrap());
        let (_, _, epoch): (u8, String, u64) =
            postcard::from_bytes(&hello.payload().to_bytes()).unwrap();
        Self { link, _token, session, key, epoch }
    }

    fn put(&self, bytes: Vec<u8>) {
        self.session
            .put(&self.key, bytes)
            .congestion_control(CongestionControl::Block)
            .wait()
            .unwrap();
    }

    fn hello(&self, machine: &str) {
        self.put(postcard::to_stdvec(&(0u8, machine, 1u64)).unwrap());
    }

    fn frame(&self, lane: u8, number: u64, frame: &[u8]) {
        self.put([&postcard::to_stdvec(&(1u8, self.epoch, lane, number)).unwrap(), frame].concat());
    }
}

fn announce(id: u64, name: &str) -> Vec<u8> {
    let (node, role) = ((id, "mock", None::<u32>), (0u8, u32::message_type(), 0u64));
    postcard::to_stdvec(&(1u8, id, node, name, role, Tags::new(), [("k", "v")].as_slice())).unwrap()
}

fn message(id: u64, sequence: u64, len: u64, body: &[u8]) -> Vec<u8> {
    let head = (6u8, (0u8, id, sequence, false), 0i64, "", [0u8; 0].as_slice(), len);
    [&postcard::to_stdvec(&head).unwrap(), body].concat()
}

#[test]
fn a_ping_that_overtakes_the_hello_loses_nothing_and_a_later_one_shows_a_loss() {
    let world = World::new();
    let (mock, mut input) = (Mock::new(&world), world.subscriber::<u32>("/t"));
    mock.frame(BULK, 0, &PING);
    mock.hello("mock");
    mock.frame(SMALL, 0, &announce(1, "/t"));
    for _ in 0..2 {
        mock.frame(BULK, 0, &PING);
        mock.frame(SMALL, 1, &PING);
    }
    mock.frame(SMALL, 1, &message(1, 0, 4, &7u32.to_le_bytes()));
    assert_eq!(*next(&mut input), 7);
    assert!(!mock.link.so_far().err.contains("lost"));

    mock.frame(BULK, 1, &PING);
    eventually("its mirror has gone", || input.publisher_count() == 0);
    assert_has(&mock.link.so_far().err, "some of what it sent was lost");
}

#[test]
fn garbage_harms_nothing() {
    let world = World::new();
    let (mut mock, mut numbers) = (Mock::new(&world), 0..);
    mock.hello("mock\x1b[2J");
    let mut frame = |frame: &[u8]| {
        // A damaged frame may have become a ping, which has no number of its own.
        if !frame.starts_with(&PING) {
            mock.frame(SMALL, numbers.next().unwrap(), frame);
        }
    };
    let mut input = world.subscriber::<u32>("/honest");
    frame(&announce(1, "/honest"));
    for (id, name) in (2..).zip(["relative", "/a/../b", "/s/_request", "/\n", ""]) {
        frame(&announce(id, name));
    }
    for (sequence, len, body) in
        [(0, u64::MAX, &[][..]), (1, 4, &[0; 9]), (2, 3, &[0; 3]), (u64::MAX, 4, &[0; 4])]
    {
        frame(&message(1, sequence, len, body));
    }
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..600 {
        let id = 1000 + round % 100;
        let mut damaged = if round % 2 == 0 {
            announce(id, "/other")
        } else {
            message(id - 1, round, 4, &[0; 4])
        };
        let at = random.usize(..damaged.len());
        damaged[at] = random.u8(..);
        damaged.truncate(if round % 5 == 0 { at } else { usize::MAX });
        frame(&damaged);
    }
    frame(&message(1, 9, 4, &7u32.to_le_bytes()));
    assert_eq!(*next(&mut input), 7);
    let said = mock.link.so_far().err;
    assert!(
        !mock.link.has_ended() && !said.contains("panicked") && !said.contains('\x1b'),
        "{said}"
    );
    assert_has(&said, "no link sends such a name");
}
