//! Who may connect, and what a far machine may send.

use std::{fs, sync::mpsc};

use hazcat::{Kind, Tags};
use zenoh::Wait;

use super::Fleet;
use crate::{
    harness::{TIMEOUT, World, assert_has, eventually, next},
    machines::address,
};

const CERTIFICATES: &str = r#"new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
for ca in ca stranger; do $new -subj /CN=$ca -keyout $ca.key -out $ca.pem; done
for pair in "robot ca" "laptop ca" "intruder stranger"; do
    set -- $pair
    $new -subj /CN=$1 -keyout $1.key -out $1.pem -CA $2.pem -CAkey $2.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.0.1.10,IP:10.0.2.10
done"#;

#[test]
fn with_mutual_tls_a_peer_without_a_certificate_gets_nothing() {
    let fleet = Fleet::new();
    fleet.machines.shell(0, CERTIFICATES);
    let tls = |name| format!("--ca ca.pem --cert {name}.pem --key {name}.key");
    let _robot = fleet.link(0, &format!("--listen tls/0.0.0.0:7447 {}", tls("robot")));
    let mut secret = fleet.nodes[0].publisher::<u8>("/secret").history(1).build().unwrap();
    secret.send(&7).unwrap();

    let trusting = r#"{transport: {link: {tls: {root_ca_certificate: "ca.pem"}}}}"#;
    fs::write(fleet.machines.root().join("trusting.json5"), trusting).unwrap();
    let robot = address(0, 2);
    let mut spy = fleet.nodes[2].subscriber::<u8>("/secret").build().unwrap();
    let refused = [
        format!("--connect tls/{robot}:7447 --config trusting.json5 --insecure"),
        format!("--connect tls/{robot}:7447 {}", tls("intruder")),
        format!("--connect tcp/{robot}:7447 --insecure"),
    ];
    let opened = || -> u64 {
        let count = "awk '/^Tcp: [0-9]/ { print $7 }' /proc/net/snmp";
        fleet.machines.shell(0, count).trim().parse().unwrap()
    };
    for options in refused {
        let (before, link) = (opened(), fleet.link(2, &options));
        eventually("it has tried again", || opened() >= before + 4);
        assert!(!link.so_far().err.contains("has joined"), "{options}");
    }
    assert_eq!((secret.subscriber_count(), spy.publisher_count()), (0, 0));
    assert!(spy.try_recv().unwrap().is_none());

    let _laptop = fleet.link(1, &format!("--connect tls/{}:7447 {}", address(0, 1), tls("laptop")));
    assert_eq!(*next(&mut fleet.nodes[1].subscriber::<u8>("/secret").build().unwrap()), 7);
}

#[test]
fn nothing_listens_or_scouts_unless_asked() {
    let fleet = Fleet::new();
    let write = |name, text: &str| fs::write(fleet.machines.root().join(name), text).unwrap();
    write("plain.yaml", "mode: peer\nconnect:\n  endpoints: [tcp/127.0.0.1:7447]\n");
    write("scouting.json5", "{scouting: {multicast: {enabled: true}}}");
    write("open.json5", r#"{listen: {endpoints: {router: ["tcp/0.0.0.0:1"]}}}"#);
    write("broken.json5", "{lisen: 1}");
    for options in ["--connect tcp/127.0.0.1:7447", "--config plain.yaml"] {
        let link = fleet.link(0, options);
        eventually("it has started", || link.so_far().err.contains("waiting"));
        assert_eq!(fleet.machines.shell(0, "ss -Hltn; ss -Huan"), "", "{options}");
    }
    for (options, words) in [
        ("", "give --listen, --connect or --config"),
        ("--listen tcp/0.0.0.0:7447", "pass --insecure"),
        ("--connect tcp/10.0.1.11:7447", "pass --insecure"),
        ("--connect tls/10.0.1.11:7447", "--ca, --cert and --key"),
        ("--config open.json5", "pass --insecure"),
        ("--config scouting.json5", "with scouting"),
        ("--config broken.json5", "lisen"),
        ("--connect 10.0.1.11:7447", "as tcp/ADDRESS:PORT"),
        ("--listen tcp/10.9.9.9:7447 --insecure", "is this machine's"),
        ("--listen tls/0.0.0.0:1 --ca plain.yaml --cert a --key b", "not in PEM format"),
        ("--listen tcp/127.0.0.1:1 --group a/b", "letters, digits"),
    ] {
        let error = fleet.link(0, options).finish(1).err;
        assert_has(&error, words);
        assert!(!error.contains(".rs:"), "{error}");
    }
}

#[test]
fn sizes_and_rates_past_their_limits_are_dropped_and_counted() {
    let fleet = Fleet::new();
    let [near, far] = fleet.pair("--max-size 2M", "--max-size 1M --max-rate 50");
    let (mut out, mut input) = fleet.topic::<[u8]>("/sizes", 0, 1);
    for size in [1, 3 << 20, 2 << 20, 1 << 20] {
        out.send(&vec![0; size]).unwrap();
    }
    assert_eq!([next(&mut input).len(), next(&mut input).len()], [1, 1 << 20]);
    assert_eq!(input.missed(), 2);
    assert_has(&near.so_far().err, "raise --max-size on both machines");
    assert_has(&far.so_far().err, "raise --max-size here");

    let (mut out, _input) = fleet.topic::<u8>("/flood", 0, 1);
    eventually("it is refused", || {
        (0..20).for_each(|_| out.send(&0).unwrap());
        far.so_far().err.contains("raise --max-rate here")
    });
}

/// A far machine that is played by hand, on loopback.
#[test]
fn garbage_from_a_far_machine_harms_nothing() {
    const OWN: &str = "00000000000000010000000000000002";
    let world = World::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut link = world.start(&format!("link --listen tcp/127.0.0.1:{port}"));
    eventually("it has started", || link.so_far().err.contains("waiting"));
    let config = format!(
        "{{mode: 'client', connect: {{endpoints: ['tcp/127.0.0.1:{port}']}}, listen: {{endpoints: []}},
          scouting: {{multicast: {{enabled: false}}, gossip: {{enabled: false}}}}}}"
    );
    let session = zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap();
    let (heard, packets) = mpsc::channel();
    let inbox = session.declare_subscriber(format!("hazcat/1/default/to/{OWN}/*"));
    let _inbox = inbox.callback(move |sample| _ = heard.send(sample)).wait().unwrap();
    let _token =
        session.liveliness().declare_token(format!("hazcat/1/default/links/1/{OWN}")).wait();
    let hello = packets.recv_timeout(TIMEOUT).unwrap();
    let key = format!("hazcat/1/default/to/{}/{OWN}", hello.key_expr().rsplit('/').next().unwrap());
    let (_, _, epoch): (u8, String, u64) =
        postcard::from_bytes(&hello.payload().to_bytes()).unwrap();
    let put = |bytes: Vec<u8>| {
        let put = session.put(&key, bytes).congestion_control(zenoh::qos::CongestionControl::Block);
        put.wait().unwrap();
    };
    put(postcard::to_stdvec(&(0u8, "mock\x1b[2J", 1u64)).unwrap());
    let mut number = 0u64;
    let mut frame = |frame: &[u8]| {
        put([&postcard::to_stdvec(&(1u8, epoch, 0u8, number)).unwrap(), frame].concat());
        number += 1;
    };
    let announce = |id: u64, name: &str| {
        let (node, role) = ((id, "mock", None::<u32>), (0u8, u32::message_type(), 0u64));
        postcard::to_stdvec(&(1u8, id, node, name, role, Tags::new(), [("k", "v")].as_slice()))
            .unwrap()
    };
    let message = |id: u64, sequence: u64, len: u64, body: &[u8]| {
        let head = (6u8, (0u8, id, sequence, false), 0i64, "", [0u8; 0].as_slice(), len);
        [&postcard::to_stdvec(&head).unwrap(), body].concat()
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
    let said = link.so_far().err;
    assert!(!link.has_ended() && !said.contains("panicked") && !said.contains('\x1b'), "{said}");
    assert_has(&said, "no link sends such a name");
}
