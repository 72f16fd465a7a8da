//! Servers and clients. A request is an image, and its response the bytes of another message.

use std::{
    fs::File,
    ops::Range,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use hazcat::{Error, Image, Node};
use serde::{Deserialize, Serialize};

use super::FOREVER;
use crate::{
    channel::Channel,
    content::{self, Content, pattern},
    memory::Memory,
    peer::Command,
};

const SERVICE: &str = "/service";
/// A response's number is its request's plus this.
const RESPONSE: u64 = 100;

#[derive(Debug, Serialize, Deserialize)]
pub enum ServerCommand {
    /// Receives the requests with these numbers and this length, and answers the last first.
    Answer(Range<u64>, usize),
    /// Receives one request, and never answers it.
    Withhold,
}

impl Command for ServerCommand {
    type Answer = ();
}

pub fn server<D: Memory>(node: &Node, domain: &D, channel: Channel) {
    let mut server = node.server::<Image, [u8]>(SERVICE).domain(domain).build().unwrap();
    let mut withheld = Vec::new();
    channel.serve(|command| match command {
        ServerCommand::Answer(numbers, len) => {
            let requests = Vec::from_iter(numbers.map(|number| (number, server.recv().unwrap())));
            for (number, (request, reply)) in requests.into_iter().rev() {
                content::verify(domain, &request, number, len);
                let mut response = reply.loan_slice(len).unwrap();
                content::fill(domain, &mut response, number + RESPONSE);
                reply.send(response).unwrap();
            }
        }
        ServerCommand::Withhold => withheld.push(server.recv().unwrap()),
    });
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ClientCommand {
    AwaitServer,
    /// Sends all the requests with these numbers and this length, and waits for their responses.
    Call(Range<u64>, usize),
    /// Makes a call that must end in `NoServer`.
    CallInVain,
}

impl Command for ClientCommand {
    type Answer = ();
}

pub fn client<D: Memory>(node: &Node, domain: &D, channel: Channel) {
    let client = node.client::<Image, [u8]>(SERVICE).domain(domain).build().unwrap();
    let send = |number, len| {
        let mut request = client.loan_with(<Image as Content>::info(len)).unwrap();
        content::fill(domain, &mut request, number);
        client.send(request).unwrap()
    };
    channel.serve(|command| match command {
        ClientCommand::AwaitServer => client.wait_for_server(FOREVER).unwrap(),
        ClientCommand::Call(numbers, len) => {
            let calls = Vec::from_iter(numbers.map(|number| (number, send(number, len))));
            for (number, mut call) in calls {
                content::verify(domain, &call.wait(FOREVER).unwrap(), number + RESPONSE, len);
            }
        }
        ClientCommand::CallInVain => {
            let error = send(0, 12).wait(FOREVER).unwrap_err();
            assert!(matches!(error, Error::NoServer { .. }), "{error}");
        }
    });
}

/// Makes or answers the calls with these numbers. Each message brings a file along.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExchangeFiles(pub Range<u64>);

impl Command for ExchangeFiles {
    type Answer = ();
}

fn file(number: u64) -> OwnedFd {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&pattern(number, 64), 0).unwrap();
    file.into()
}

fn verify_file(descriptor: Option<OwnedFd>, number: u64) {
    let mut bytes = [0; 64];
    File::from(descriptor.expect("no descriptor came")).read_exact_at(&mut bytes, 0).unwrap();
    assert_eq!(bytes[..], pattern(number, 64));
}

pub fn descriptor_server(node: &Node, channel: Channel) {
    let mut server = node.server::<u64, u64>(SERVICE).build().unwrap();
    channel.serve(|ExchangeFiles(numbers)| {
        for number in numbers {
            let (request, reply) = server.recv().unwrap();
            assert_eq!(*request, number);
            verify_file(request.take_descriptor(), number);
            let mut response = reply.loan().unwrap();
            *response = number + RESPONSE;
            reply.send_with(response, file(number + RESPONSE)).unwrap();
        }
    });
}

pub fn descriptor_client(node: &Node, channel: Channel) {
    let client = node.client::<u64, u64>(SERVICE).build().unwrap();
    client.wait_for_server(FOREVER).unwrap();
    channel.serve(|ExchangeFiles(numbers)| {
        let calls = Vec::from_iter(numbers.map(|number| {
            let mut request = client.loan().unwrap();
            *request = number;
            (number, client.send_with(request, file(number)).unwrap())
        }));
        for (number, mut call) in calls {
            let response = call.wait(FOREVER).unwrap();
            assert_eq!(*response, number + RESPONSE);
            verify_file(response.take_descriptor(), number + RESPONSE);
        }
    });
}
