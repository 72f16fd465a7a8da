//! What a program can do with an error.

use std::error::Error as _;

use hazcat::ErrorKind;

use crate::harness::{TIMEOUT, World};

#[test]
fn an_error_has_a_kind_a_source_and_its_cure_in_debug() {
    let world = World::new();
    let node = world.node("node");
    let _out = node.publisher::<f32>("/speed").build().unwrap();
    let error = node.subscriber::<f64>("/speed").build().unwrap_err();
    assert_eq!((error.kind(), error.kind() as u32), (ErrorKind::TypeMismatch, 3));
    assert!(
        format!("{error:?}").starts_with("TypeMismatch: /speed has two types; declare the same")
    );

    // A regular file cannot be waited for.
    let (file, mut selector) = (tempfile::tempfile().unwrap(), hazcat::Selector::new().unwrap());
    let error = selector.add((), std::os::fd::AsFd::as_fd(&file)).unwrap_err();
    let source = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!((error.kind(), source.raw_os_error()), (ErrorKind::Os, Some(libc::EPERM)));
}

#[test]
fn a_response_that_fails_gives_the_reply_back() {
    let world = World::new();
    let node = world.node("both");
    let mut server = node.server::<u64, u64>("/double").build().unwrap();
    let mut call = node.client::<u64, u64>("/double").build().unwrap().send_value(&1).unwrap();
    let (_, reply) = server.recv().unwrap();
    let foreign = node.publisher::<u64>("/other").build().unwrap().loan().unwrap();
    let (reply, failure) = reply.try_send(foreign).unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::ForeignLoan);
    reply.send_value(&2).unwrap();
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 2);
}
