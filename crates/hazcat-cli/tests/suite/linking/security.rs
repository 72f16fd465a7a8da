//! Who may connect, and what a far machine may send.

use std::fs;

use super::Fleet;
use crate::{
    harness::{assert_has, eventually, next},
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
