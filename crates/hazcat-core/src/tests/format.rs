//! The bytes of format version 1. Programs of different releases exchange these, so a test here may
//! change only together with [`wire::VERSION`].

use crate::{
    DataType, DomainId, Encoding, ImageInfo, Info, MessageType, Plane, PointCloud2Info, PointField,
    Refusal, Role, Tags, TensorInfo,
    attributes::Requirement,
    counters::Counters,
    domain::Access,
    pool::Extent,
    wire::{
        self, Features, Frame, Greeting, LinkId, LinkOffer, OfferExtensions, PoolKind,
        Registration, RegistrationExtensions,
    },
};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn registration() -> Registration {
    let message_type = MessageType::from_layout("T", "u16", 2, 2).unwrap().with_info_layout("i");
    Registration {
        id: 1,
        node: 2,
        node_name: "n".into(),
        topic: "/t".into(),
        role: Role::Subscriber,
        message_type: Some(message_type.with_schema("l", "s").unwrap()),
        domain: DomainId::new("d", [3; 16]),
        reach: vec![(DomainId::HOST, Access::Copy)],
        depth: 4,
        lossless: true,
        holds: 5,
        wants_history: false,
        wants_bodies: true,
        tags: Tags::new().with("a").require("b").ignore("c"),
        extensions: <_>::default(),
    }
}

fn offer() -> LinkOffer {
    LinkOffer {
        link: LinkId { sender: 6, receiver: 7 },
        message_type: None,
        memory: DomainId::HOST,
        access: Access::InPlace,
        span: 8,
        lossless: true,
        row: Some(9),
        extensions: <_>::default(),
    }
}

#[test]
fn extensions_follow_the_first_release_s_bytes_and_unknown_ones_are_skipped() {
    let (features, required_tag) = (Features::ALL, Some("t".into()));
    let extensions = RegistrationExtensions {
        features,
        ros_domain: Some(7),
        required_tag,
        is_record: true,
        ..<_>::default()
    };
    let extended = Registration { extensions, ..registration() };
    let plain = registration().encode();
    assert_eq!(
        hex(&extended.encode()),
        hex(&plain) + "04" + "00017f" + "010107" + "02020174" + "0600"
    );
    assert_eq!(Registration::decode(&extended.encode()).unwrap(), extended);
    let later = Registration::decode(&[&plain[..], &[2, 99, 2, 0xff, 0xff, 1, 1, 7]].concat());
    assert_eq!(later.unwrap().extensions.ros_domain, Some(7));

    let extensions = OfferExtensions {
        sleep_count: Some(1),
        removals: 2,
        never_waits: true,
        has_dma_bufs: true,
        ..<_>::default()
    };
    let bytes =
        Frame::Link(Box::new(LinkOffer { extensions: extensions.clone(), ..offer() })).encode();
    let plain = Frame::Link(Box::new(offer())).encode();
    assert_eq!(hex(&bytes), hex(&plain) + "04" + "030101" + "040102" + "0500" + "0a00");
    let Some(Frame::Link(read)) = Frame::decode(&bytes).unwrap() else { panic!("it is a link") };
    assert_eq!(read.extensions, extensions);
}

#[test]
fn attributes_and_refusals_keep_their_bytes() {
    let mut extended = registration();
    extended.extensions.attributes.insert("k".into(), "v".into());
    extended.extensions.requirements.push(Requirement { key: "q".into(), range: 2..=3 });
    let plain = hex(&registration().encode());
    assert_eq!(hex(&extended.encode()), plain + "02" + "070501016b0176" + "08050101710203");
    assert_eq!(Registration::decode(&extended.encode()).unwrap(), extended);

    let by = Some(wire::RefusedBy { peer: 8, attribute: Some("k".into()) });
    let refused = Frame::Refused { endpoint: 6, reason: "r".into(), by };
    assert_eq!(hex(&refused.encode()), "09060172".to_owned() + "01" + "09040801016b");
}

#[test]
fn a_journal_keeps_its_bytes() {
    let directory = tempfile::tempdir().unwrap();
    let node = crate::Node::builder("n").directory(&directory).ros_domain(7).build().unwrap();
    node.set_attribute("k", "v").unwrap();
    let subscriber = node.subscriber::<u8>("/t").build().unwrap();
    let (id, registration) = (subscriber.id(), subscriber.receiver.links.owner.encode());
    drop(subscriber);

    let framed = |record: &[&[u8]]| {
        hex(&(record.concat().len() as u32).to_le_bytes()) + &hex(&record.concat())
    };
    let expected = [
        "0100000000000000".into(),
        "060000000001016e0107".into(),
        "0600000001016b010176".into(),
        framed(&[&[2], &registration]),
        framed(&[&[3], &wire::encode(&id)]),
    ];
    let journal = std::fs::read(directory.path().join(format!("{:016x}.log", node.id())));
    assert_eq!(hex(&journal.unwrap()), expected.concat());
}

#[test]
fn packets_keep_their_bytes() {
    let link = offer().link;
    let frames = [
        Frame::Subscribe { sender: 6, receiver: Box::new(registration()) },
        Frame::Link(Box::new(offer())),
        Frame::Declined { link, reason: Some("r".into()) },
        Frame::Segment { link, pool: PoolKind::Metadata, extent: Extent { offset: 8, len: 9 } },
        Frame::Descriptor { link, sequence: 8 },
        Frame::Closed(link),
        Frame::Lost { link, messages: 8 },
        Frame::WakeEvent(link),
        Frame::Released(link),
        Frame::Refused { endpoint: 6, reason: "r".into(), by: None },
        Frame::Survey,
        Frame::Endpoint(Box::new(registration().status(&Counters::default(), 3).into())),
        Frame::Surveyed(vec![Refusal { node: "n".into(), reason: "r".into() }.into()]),
        Frame::Capabilities { features: Features::ALL, ros_domain: Some(8) },
        Frame::SegmentRemoved { link, offset: 8 },
        Frame::Unanswered { link, sequence: 8 },
        Frame::Left(link),
        Frame::Attributes([("k".into(), "v".into())].into()),
    ];
    let expected = [
        "00060102016e022f740101015403753136016902020001016c017301640303030303030303030303\
         0303030303010000000000000000000000000000000000010401050001010161010162010163",
        "0106070000000000000000000000000000000000000008010109",
        "020607010172",
        "030607010809",
        "04060708",
        "050607",
        "06060708",
        "070607",
        "080607",
        "09060172",
        "0a",
        "0b01022f740101015403753136016902020001016c01730164030303030303030303030303030303\
         03000004010101610101620101630000000000000000000000030500000000",
        "0c01016e0172",
        "0d7f0108",
        "0e060708",
        "0f060708",
        "100607",
        "1101016b0176",
    ];
    let packets = frames.each_ref().map(Frame::encode);
    assert_eq!(packets.each_ref().map(|bytes| hex(bytes)), expected);
    for packet in packets {
        let longer = Frame::decode(&[&packet[..], b"a later field"].concat()).unwrap();
        assert_eq!(longer.unwrap().encode(), packet);
    }
    assert!(Frame::decode(&[frames.len() as u8, 1, 2]).unwrap().is_none());
    let greeting = Greeting { version: wire::VERSION, node: 2, name: "n".into() };
    assert_eq!(greeting.encode(), b"hazcat\r\n\x01\0\0\0\x02\0\0\0\0\0\0\0n");
}

#[test]
fn info_keeps_its_bytes() {
    fn encoded(info: impl Info) -> String {
        let mut bytes = Vec::new();
        info.encode(&mut bytes);
        hex(&bytes)
    }

    let image = ImageInfo::new(1, 2, Encoding::MONO8).with_planes(&[Plane::new(3, 4, 5)]).unwrap();
    let cloud = PointCloud2Info::new(1, 9, [PointField::new("x", 2, DataType::I16).with_count(3)]);
    let tensor = TensorInfo::new(DataType::F32, &[2, 3]).unwrap();
    assert_eq!(
        [encoded(image), encoded(cloud), encoded(tensor)],
        ["010204056d6f6e6f380001030405", "010109090000010178020303", "0a020203020301"]
    );

    use DataType::*;
    let all = [U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64];
    assert_eq!(hex(&wire::encode(&all)), "000102030405060708090a0b");
}
