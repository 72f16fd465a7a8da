//! Kinds, domains and lists of endpoints that are chosen at run time.

use hazcat::{
    AnyDomain, Host, Kind, Publisher, Synchronizer, Untyped,
    any::{self, DomainName},
    sim::Sim,
};

use crate::harness::{TIMEOUT, World, next, pattern};

fn open(name: &str) -> AnyDomain {
    name.parse::<DomainName>().unwrap().open().unwrap()
}

fn send(output: &mut Publisher<Untyped, AnyDomain>, stamp: i64, bytes: &[u8]) {
    let mut loan = any::fill(output.loan_sized(Vec::new(), bytes.len()).unwrap(), bytes).unwrap();
    loan.header_mut().set_stamp(stamp);
    output.publish(loan).unwrap();
}

fn fills_loans_in(name: &str) {
    let world = World::new();
    let node = world.node("node");
    let output = node.publisher::<Untyped>("/t").message_type(<[u8]>::message_type());
    let mut output = output.any_domain(&open(name)).build().unwrap();
    let mut input = node.subscriber::<[u8]>("/t").any_domain(&open("host")).build().unwrap();
    for len in [0, 1, 1 << 20] {
        send(&mut output, 0, &pattern(len, len));
        let loan = next(&mut input).downcast::<Sim>().unwrap_err();
        assert_eq!(*loan.downcast::<Host>().unwrap(), *pattern(len, len));
    }
    let error = any::fill(output.loan_sized(Vec::new(), 2).unwrap(), &[0; 3]).unwrap_err();
    assert!(error.to_string().contains("has 2 bytes"), "{error}");
}

#[test]
fn loans_are_filled_on_the_host_and_on_a_simulated_device() {
    ["host", "sim", "sim:3"].into_iter().for_each(fills_loans_in);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_loans_are_filled() {
    fills_loans_in("cuda");
}

#[test]
fn a_name_that_is_no_domain_is_refused_with_those_that_are() {
    for name in ["", "gpu", "host:0", "cuda:", "sim:-1"] {
        let error = name.parse::<DomainName>().unwrap_err().to_string();
        assert!(error.contains("give host, cuda, cuda:N"), "{error}");
    }
}

#[test]
fn a_list_of_subscribers_in_several_domains_is_synchronized() {
    let world = World::new();
    let node = world.node("node");
    let domains = ["host", "sim:0", "sim:1"].repeat(4);
    let topics = Vec::from_iter((0..domains.len()).map(|index| format!("/t{index}")));
    let subscribe = |(topic, domain): (&String, &&str)| {
        node.subscriber::<Untyped>(topic).any_domain(&open(domain)).build().unwrap()
    };
    let inputs = Vec::from_iter(topics.iter().zip(&domains).map(subscribe));
    let mut all = Synchronizer::exact(inputs).unwrap();
    for (index, topic) in topics.iter().enumerate() {
        let output = node.publisher::<Untyped>(topic).message_type(<[u8]>::message_type());
        let mut output = output.any_domain(&open("host")).build().unwrap();
        send(&mut output, index as i64, b"alone");
        send(&mut output, 100, &pattern(0, index + 1));
    }
    let set = all.recv_timeout(TIMEOUT).unwrap().unwrap();
    assert!(set.iter().map(|loan| loan.len()).eq(1..=domains.len()));
    let is_on_host = set.into_iter().map(|loan| loan.downcast::<Host>().is_ok());
    assert!(is_on_host.eq(domains.iter().map(|&name| name == "host")));
    assert_eq!(all.unpaired(), domains.len() as u64);
}

#[test]
fn a_service_is_called_in_a_domain_that_is_chosen_at_run_time() {
    let world = World::new();
    let (node, domain) = (world.node("node"), open("sim"));
    let mut server = node.server::<u8, u8>("/s").any_domain(&domain).build().unwrap();
    let client = node.client::<u8, u8>("/s").build().unwrap();
    let mut call = client.send_value(&1).unwrap();
    let (request, reply) = server.recv().unwrap();
    assert_eq!(hazcat::Domain::id(request.downcast::<Sim>().unwrap().domain()), domain.id());
    let response = any::fill(reply.loan().unwrap(), &[7]).unwrap();
    reply.send(response).unwrap();
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 7);
}
