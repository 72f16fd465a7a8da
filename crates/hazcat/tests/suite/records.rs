//! Records: how they are sent and read, and whom they meet.

use hazcat::{
    DataType, Encoding, Error, Image, ImageInfo, Kind, Loan, Message, MessageType, Node,
    PointCloud2, Publisher, Record, Untyped, WideString,
    ros::{
        builtin_interfaces::Time,
        geometry_msgs::{Quaternion, Twist},
        sensor_msgs::{self, NavSatStatus},
        std_msgs::{self, Header},
        std_srvs::{TriggerRequest, TriggerResponse},
    },
    schema::Schema,
    sim::Sim,
};
use hazcat_cdr::serialized_type;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::harness::{TIMEOUT, World, eventually, next};

#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "acme_msgs/msg/Track")]
pub struct Track {
    label: String,
    lost: bool,
    position: [f64; 3],
    history: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "acme_msgs/msg/Tracks")]
pub struct Tracks {
    header: Header,
    tracks: Vec<Track>,
}

const STAMP: i64 = 1_700_000_000_000_000_007;

fn header() -> Header {
    Header { stamp: Time { sec: 1_700_000_000, nanosec: 7 }, frame_id: "camera".into() }
}

pub fn tracks() -> Tracks {
    let person = Track {
        label: "person".into(),
        lost: false,
        position: [1.0, 2.0, 3.0],
        history: vec![0.5],
    };
    let other = Track { label: "Fußgänger".into(), lost: true, ..Track::default() };
    Tracks { header: header(), tracks: vec![person, other] }
}

#[track_caller]
pub fn assert_is_tracks(message: &Loan<Tracks>) {
    let mut seen = message.view().unwrap().tracks();
    assert_eq!(seen.len(), 2);
    let (person, other) = (seen.next().unwrap(), seen.next().unwrap());
    assert_eq!((person.label(), person.history()), ("person", &[0.5][..]));
    assert_eq!((person.position(), person.lost()), (&[1.0, 2.0, 3.0][..], false));
    assert_eq!((other.label(), other.lost(), other.history().len()), ("Fußgänger", true, 0));
}

/// Whether the view of a message borrows its numbers from the loan itself.
fn borrows(message: &Loan<Tracks>) -> bool {
    let position = message.view().unwrap().tracks().next().unwrap().position();
    message.data().as_ptr_range().contains(&position.as_ptr().cast())
}

fn raw(node: &Node, topic: &str, message_type: MessageType) -> Publisher<Untyped> {
    node.publisher(topic).message_type(message_type).build().unwrap()
}

fn send_bytes(out: &mut Publisher<Untyped>, bytes: &[u8]) {
    let mut loan = out.loan_sized(Vec::new(), bytes.len()).unwrap();
    loan.data_mut().copy_from_slice(bytes);
    out.publish(loan).unwrap();
}

/// What a subscriber of `R` gets when a publisher of `S` sends `value`.
fn pass<S: hazcat::Sendable + ?Sized, R: Kind + ?Sized>(value: &S) -> Loan<R> {
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<R>("/topic").build().unwrap();
    let mut out = node.publisher::<S>("/topic").build().unwrap();
    out.send(value).unwrap();
    next(&mut input)
}

#[test]
fn a_record_crosses_to_another_process_and_is_read_in_each_way() {
    let world = World::new();
    let publisher = world.role(|parent| {
        let mut out = world.node("tracker").publisher::<Tracks>("/tracks").build().unwrap();
        out.send(&tracks()).unwrap();
        parent.expect("end");
    });
    let mut input = world.node("planner").subscriber::<Tracks>("/tracks").build().unwrap();
    let _publisher = publisher.spawn();
    let message = next(&mut input);
    assert_eq!(message.read().unwrap(), tracks());
    assert_is_tracks(&message);
    assert!(borrows(&message));
    assert_eq!((message.header().stamp(), message.header().frame_id()), (STAMP, "camera"));

    let stale = Track { label: "an older and longer label".into(), ..tracks().tracks.remove(0) };
    let mut old = Tracks { header: Header::default(), tracks: vec![stale; 5] };
    message.read_into(&mut old).unwrap();
    assert_eq!(old, tracks());
}

#[test]
fn its_type_is_the_serialized_one_with_a_schema() {
    let message_type = Tracks::message_type();
    assert_eq!(message_type, serialized_type("acme_msgs/msg/Tracks"));
    let schema = Schema::of(&message_type).unwrap().unwrap();
    assert_eq!(schema.root().to_string(), "std_msgs/Header header\nacme_msgs/Track[] tracks\n");
    assert_eq!(
        schema.get("acme_msgs/msg/Track").unwrap().to_string(),
        "string label\nbool lost\nfloat64[3] position\nfloat32[] history\n"
    );
    assert_eq!(schema.definitions().len(), 4);
}

#[test]
fn standard_records_have_their_defaults_and_constants() {
    assert_eq!(Quaternion::default(), Quaternion { x: 0.0, y: 0.0, z: 0.0, w: 1.0 });
    assert_eq!((NavSatStatus::default().status, NavSatStatus::STATUS_NO_FIX), (-2, -1i8));
}

#[test]
fn a_latched_record_is_viewed_through_one_copy() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher::<Tracks>("/tracks").history(1).build().unwrap();
    out.send(&tracks()).unwrap();
    let mut input = node.subscriber::<Tracks>("/tracks").build().unwrap();
    let message = next(&mut input);
    assert_is_tracks(&message);
    let address =
        |it: &Loan<Tracks>| it.view().unwrap().tracks().next().unwrap().history().as_ptr();
    assert!(!borrows(&message));
    assert_eq!(address(&message), address(&message.clone()));

    // The next message that takes its place has a copy of its own.
    drop(message);
    out.send(&Tracks::default()).unwrap();
    assert!(next(&mut input).view().unwrap().tracks().is_empty());
}

#[test]
fn a_record_reaches_a_device_as_its_bytes() {
    let (world, device) = (World::new(), Sim::new(0).unwrap());
    let node = world.node("both");
    let mut host = node.subscriber::<Tracks>("/tracks").build().unwrap();
    let mut input = node.subscriber::<Untyped>("/tracks").domain(&device).build().unwrap();
    let mut out = node.publisher::<Tracks>("/tracks").build().unwrap();
    eventually("both are linked", || out.subscriber_count() == 2);
    out.send(&tracks()).unwrap();
    let uploaded = hazcat::conformance::Subject::read(&device, &next(&mut input));
    assert_eq!(uploaded, next(&mut host).data());
}

#[test]
fn a_big_endian_record_is_read_and_viewed() {
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<Track>("/track").build().unwrap();
    let mut out = raw(&node, "/track", serialized_type("acme_msgs/msg/Track"));
    let position = [1.0, 2.0, 3.0].map(f64::to_be_bytes).concat();
    let parts: [&[u8]; 5] =
        [&[0; 4], b"\0\0\0\x03ab\0\x01", &position, &[0, 0, 0, 1], &0.5f32.to_be_bytes()];
    send_bytes(&mut out, &parts.concat());
    let message = next(&mut input);
    let expected =
        Track { label: "ab".into(), lost: true, position: [1.0, 2.0, 3.0], history: vec![0.5] };
    assert_eq!(message.read().unwrap(), expected);
    let view = message.view().unwrap();
    assert_eq!((view.position(), view.history()), (&expected.position[..], &[0.5][..]));
}

#[test]
fn a_damaged_record_is_an_error_in_both_ways_of_reading() {
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<Tracks>("/tracks").build().unwrap();
    let out = std::cell::RefCell::new(raw(&node, "/tracks", Tracks::message_type()));
    let whole = pass::<_, Untyped>(&tracks()).data().to_vec();
    for len in 0..whole.len() {
        send_bytes(&mut out.borrow_mut(), &whole[..len]);
        let message = next(&mut input);
        for error in [message.read().unwrap_err(), message.view().unwrap_err()] {
            assert!(error.to_string().contains("is no acme_msgs/msg/Tracks"), "{error}");
        }
    }
    let (input, rng_seed) = (std::cell::RefCell::new(input), RngSeed::Fixed(15));
    let config =
        ProptestConfig { cases: 2000, rng_seed, failure_persistence: None, ..<_>::default() };
    proptest!(config, |(changes in vec((0..whole.len(), any::<u8>()), 1..4))| {
        let mut bytes = whole.clone();
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        send_bytes(&mut out.borrow_mut(), &bytes);
        let message = next(&mut input.borrow_mut());
        let (read, view) = (message.read(), message.view());
        prop_assert_eq!(read.map(|it| it.tracks.len()).ok(), view.map(|it| it.tracks().count()).ok());
    });
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Message)]
#[repr(C)]
struct Wheel {
    ticks: [u16; 2],
    slip: f32,
    speed: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "acme_msgs/Everything")]
struct Everything {
    #[record(name = "type", byte)]
    kind: u8,
    front: Wheel,
    #[record(max_items = 2)]
    rear: Vec<Wheel>,
    #[record(max_items = 2, max_len = 3)]
    names: Vec<String>,
    flags: [bool; 2],
    title: WideString,
}

fn everything() -> Everything {
    let wheel = Wheel { ticks: [1, 2], slip: 0.25, speed: -4.0 };
    let (rear, names) = (vec![wheel; 2], vec!["abc".into(), String::new()]);
    Everything { kind: 9, front: wheel, rear, names, flags: [false, true], title: "é🤖".into() }
}

#[test]
fn plain_structs_bounds_and_wide_strings_are_fields() {
    let message = pass::<_, Everything>(&everything());
    assert_eq!(message.read().unwrap(), everything());
    let view = message.view().unwrap();
    assert_eq!((view.kind(), view.front()), (9, everything().front));
    assert_eq!(Vec::from_iter(view.rear()), everything().rear);
    assert_eq!(Vec::from_iter(view.names()), ["abc", ""]);
    assert_eq!(
        (Vec::from_iter(view.flags()), view.title().to_string()),
        (vec![false, true], "é🤖".into())
    );

    // Its schema says the same as its bytes.
    let dynamic = hazcat_cdr::DynamicType::new(message.message_type()).unwrap();
    assert_eq!(
        dynamic.schema().unwrap().root().to_string(),
        "byte type\nacme_msgs/Wheel front\nacme_msgs/Wheel[<=2] rear\nstring<=3[<=2] names\n\
         bool[2] flags\nwstring title\n"
    );
    let value = dynamic.decode(message.data()).unwrap();
    assert_eq!(value.get("front").unwrap().get("speed"), Some(&hazcat_cdr::Value::Double(-4.0)));
    assert_eq!(dynamic.encode(&value).unwrap().body, message.data());
}

#[test]
fn a_record_has_one_definition_whichever_package_contains_it() {
    #[derive(Record)]
    #[record(name = "other_msgs/msg/Outer")]
    struct Outer {
        inner: Everything,
    }
    let schema = |of: MessageType| Schema::of(&of).unwrap().unwrap();
    let (outer, alone) = (schema(Outer::message_type()), schema(Everything::message_type()));
    assert_eq!(outer.definitions()[1..], *alone.definitions());
}

#[test]
fn a_serialised_type_that_is_no_record_keeps_its_aligned_bodies() {
    let world = World::new();
    let of = serialized_type("acme_msgs/msg/Blob").with_schema("ros2msg", "uint8[] data").unwrap();
    let out = world.node("out").publisher("/blob").message_type(of).pool_limit(2 << 20);
    let loan = out.build().unwrap().loan_sized(Vec::new(), 2 << 20).unwrap();
    assert_eq!(loan.data().as_ptr().addr() % 64, 0);
}

#[test]
fn a_field_past_its_bound_is_named_and_nothing_is_sent() {
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<Everything>("/topic").build().unwrap();
    let mut out = node.publisher::<Everything>("/topic").build().unwrap();
    for (value, words) in [
        (
            Everything { rear: vec![Wheel::default(); 3], ..everything() },
            "`rear` has a length of 3",
        ),
        (Everything { names: vec!["abcd".into()], ..everything() }, "`names` has a length of 4"),
    ] {
        let error = out.send(&value).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(input.try_recv().unwrap().is_none());
}

/// `Tracks` as an older program declares it, with a change within the nested record.
mod older {
    #[derive(Default, hazcat::Record)]
    #[record(name = "acme_msgs/msg/Track")]
    pub struct Track {
        label: String,
        lost: bool,
        position: [f32; 3],
        history: Vec<f32>,
    }

    #[derive(Default, hazcat::Record)]
    #[record(name = "acme_msgs/msg/Tracks")]
    pub struct Tracks {
        header: super::Header,
        tracks: Vec<Track>,
    }
}

#[track_caller]
fn assert_names_the_field(error: Error) {
    let text = error.to_string();
    assert!(matches!(error, Error::TypeMismatch { .. }), "{text}");
    assert!(
        text.contains("`float32[3] position`") && text.contains("`float64[3] position`"),
        "{text}"
    );
}

#[test]
fn a_changed_field_is_refused_and_named_whoever_is_first() {
    let world = World::new();
    let older = world.role(|parent| {
        let node = world.node("older");
        let _out = node.publisher::<older::Tracks>("/published").build().unwrap();
        let _input = node.subscriber::<older::Tracks>("/subscribed").build().unwrap();
        parent.say("ready");
        parent.expect("end");
    });
    let mut older = older.spawn();
    older.line.expect("ready");
    let node = world.node("newer");
    assert_names_the_field(node.subscriber::<Tracks>("/published").build().unwrap_err());
    assert_names_the_field(node.publisher::<Tracks>("/subscribed").build().unwrap_err());
    // So is an untyped endpoint that announces the other definition.
    let announced = Tracks::message_type().schema().unwrap().1.to_owned();
    let announced =
        serialized_type("acme_msgs/msg/Tracks").with_schema("ros2msg", &announced).unwrap();
    assert_names_the_field(
        node.publisher("/subscribed").message_type(announced).build().unwrap_err(),
    );
}

#[test]
fn comments_defaults_and_a_missing_schema_do_not_keep_peers_apart() {
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<Track>("/track").build().unwrap();
    let text = "# A track.\r\nuint8 MOST=3\r\nstring  label \"x\"\r\nbool lost # Yes.\r\n\
                float64[3] position\r\nfloat32[] history";
    let named = serialized_type("acme_msgs/msg/Track");
    let bytes = pass::<_, Untyped>(&tracks().tracks[0]).data().to_vec();
    for message_type in [named.clone().with_schema("ros2msg", text).unwrap(), named] {
        send_bytes(&mut raw(&node, "/track", message_type), &bytes);
        assert_eq!(next(&mut input).read().unwrap(), tracks().tracks[0]);
    }
}

#[test]
fn only_a_leading_header_fills_the_header_of_the_message() {
    let message = pass::<_, Twist>(&Twist::default());
    assert_eq!((message.header().stamp(), message.header().frame_id()), (0, ""));

    // A frame id that is too long for Hazcat's header stays whole in the record.
    let mut long = tracks();
    long.header.frame_id = "f".repeat(300);
    let message = pass::<_, Tracks>(&long);
    assert_eq!((message.header().stamp(), message.read().unwrap()), (STAMP, long));
}

#[test]
fn images_clouds_and_numbers_travel_in_their_native_forms() {
    assert_eq!(*pass::<_, f64>(&std_msgs::Float64 { data: 2.5 }), 2.5);
    assert_eq!(pass::<_, std_msgs::Int32>(&-7).read().unwrap().data, -7);

    let (encoding, data) = ("rgb8".into(), Vec::from_iter(0..16));
    let image = sensor_msgs::Image {
        header: header(),
        width: 2,
        height: 2,
        step: 8,
        encoding,
        data,
        is_bigendian: 0,
    };
    let native = pass::<_, Image>(&image);
    assert_eq!(*native.info(), ImageInfo::new(2, 2, Encoding::RGB8).with_step(8));
    assert_eq!((native.data(), native.header().stamp()), (&image.data[..], STAMP));
    assert_eq!(pass::<_, sensor_msgs::Image>(&image).read().unwrap(), image);

    let datatype = sensor_msgs::PointField::FLOAT32;
    let fields = vec![sensor_msgs::PointField { name: "x".into(), offset: 0, datatype, count: 1 }];
    let cloud = sensor_msgs::PointCloud2 {
        header: header(),
        width: 2,
        height: 1,
        point_step: 4,
        row_step: 8,
        fields,
        data: vec![1; 8],
        ..<_>::default()
    };
    assert_eq!(pass::<_, PointCloud2>(&cloud).info().fields[0].data_type, DataType::F32);
    assert_eq!(pass::<_, sensor_msgs::PointCloud2>(&cloud).read().unwrap(), cloud);

    // Within a record, an image is CDR like the rest.
    #[derive(Debug, PartialEq, Record)]
    #[record(name = "acme_msgs/msg/Snapshot")]
    struct Snapshot {
        image: sensor_msgs::Image,
    }
    let snapshot = Snapshot { image };
    assert_eq!(pass::<_, Snapshot>(&snapshot).read().unwrap(), snapshot);
}

#[test]
fn records_are_requests_and_responses_and_a_request_may_be_empty() {
    let world = World::new();
    let server = world.role(|_| {
        let node = world.node("server");
        let mut server = node.server::<TriggerRequest, TriggerResponse>("/reset").build().unwrap();
        loop {
            let (request, reply) = server.recv().unwrap();
            assert_eq!(request.read().unwrap(), TriggerRequest {});
            reply.send_value(&TriggerResponse { success: true, message: "done".into() }).unwrap();
        }
    });
    let _server = server.spawn();
    let node = world.node("client");
    let client = node.client::<TriggerRequest, TriggerResponse>("/reset").build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let mut call = client.send_value(&TriggerRequest {}).unwrap();
    for response in [client.call_value(&TriggerRequest {}, TIMEOUT), call.wait(TIMEOUT)] {
        let response = response.unwrap();
        assert_eq!(
            (response.view().unwrap().message(), response.read().unwrap().success),
            ("done", true)
        );
    }
}

#[test]
fn plain_values_are_sent_and_a_zeroed_loan_has_nothing_of_earlier_ones() {
    assert_eq!(pass::<[u16], [u16]>(&[1, 2, 3]).data(), [1, 2, 3]);
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<Wheel>("/wheel").depth(1).build().unwrap();
    let mut out = node.publisher::<Wheel>("/wheel").build().unwrap();
    for _ in 0..300 {
        out.send(&everything().front).unwrap();
        assert_eq!(*next(&mut input), everything().front);
    }
    assert_eq!(*out.loan().unwrap(), everything().front, "the test needs a used block");
    assert_eq!(*out.loan_zeroed().unwrap(), Wheel::default());
}
