//! Every kind of message, by every path between domains.

use std::{fmt::Debug, fs, thread};

use hazcat::{
    DataType, Encoding, Error, Host, Image, ImageInfo, Info, Kind, Message, MessageType, Plane,
    PointCloud2, PointCloud2Info, PointField, Tensor, TensorInfo, Untyped, conformance::Subject,
    sim::Sim,
};

use crate::{
    devices::{Device, on_every_device},
    harness::{World, data_file, next, pattern},
};

on_every_device!(
    padded_rows_survive_every_path,
    bytes_and_names_of_any_encoding_survive_every_path,
    byte_order_survives_every_path,
    clouds_and_tensors_survive_every_path,
    over_aligned_types_are_aligned_everywhere,
    info_alone_causes_no_copy,
);

/// Sends a message from the host and from the device, each to both, and checks all four arrivals.
fn check_every_path<T, D>(device: &D, info: &T::Info, bytes: &[u8])
where
    T: Kind<Element = u8, Info: PartialEq + Debug>,
    D: Device,
{
    fn one_path<T, A, B>(world: &World, from: &A, to: &B, info: &T::Info, bytes: &[u8])
    where
        T: Kind<Element = u8, Info: PartialEq + Debug>,
        A: Subject,
        B: Subject,
    {
        let mut subscriber =
            world.node("to").subscriber::<T>("/t").domain(to.domain()).build().unwrap();
        let mut out =
            world.node("from").publisher::<T>("/t").domain(from.domain()).build().unwrap();
        let mut loan = out.loan_sized(info.clone(), bytes.len()).unwrap();
        from.write(&mut loan, bytes);
        loan.header_mut().set_stamp(i64::MIN);
        loan.header_mut().set_frame_id("caméra_optical").unwrap();
        out.publish(loan).unwrap();
        let loan = next(&mut subscriber);
        assert_eq!((loan.info(), &*to.read(&loan)), (info, bytes));
        assert_eq!((loan.header().stamp(), loan.header().frame_id()), (i64::MIN, "caméra_optical"));
        assert_eq!(loan.header().publisher(), out.status().id);
        assert!(loan.header().published() <= hazcat::monotonic_now());
    }
    let world = World::new();
    one_path::<T, _, _>(&world, &Host, &Host, info, bytes);
    one_path::<T, _, _>(&world, &Host, device, info, bytes);
    one_path::<T, _, _>(&world, device, &Host, info, bytes);
    one_path::<T, _, _>(&world, device, device, info, bytes);
    one_path::<T, _, _>(&world, device, &Sim::new(9).unwrap(), info, bytes);
}

fn image(width: u32, height: u32, encoding: &str) -> ImageInfo {
    ImageInfo::new(width, height, encoding.parse().unwrap())
}

fn padded_rows_survive_every_path<D: Device>() {
    let info = ImageInfo::new(3, 2, Encoding::RGB8).with_step(16);
    assert_eq!(Image::len(&info).unwrap(), 32);
    check_every_path::<Image, _>(&D::open(), &info, &pattern(0, 32));
}

fn bytes_and_names_of_any_encoding_survive_every_path<D: Device>() {
    let device = D::open();
    check_every_path::<Image, _>(&device, &image(4, 4, "nv12"), &pattern(1, 24));
    check_every_path::<Image, _>(
        &device,
        &image(640, 480, "acme; v2").with_step(640),
        &pattern(2, 7),
    );
    let planes = [Plane::new(0, 8, 4), Plane::new(64, 8, 2)];
    let decoded = image(4, 4, "nv12").with_planes(&planes).unwrap();
    check_every_path::<Image, _>(&device, &decoded, &pattern(3, 80));
}

fn byte_order_survives_every_path<D: Device>() {
    let device = D::open();
    for big_endian in [false, true] {
        let mut info = image(2, 1, "16UC1");
        info.big_endian = big_endian;
        check_every_path::<Image, _>(&device, &info, &[1, 2, 3, 4]);
    }
}

fn clouds_and_tensors_survive_every_path<D: Device>() {
    let device = D::open();
    let fields = [PointField::new("x", 0, DataType::F32), PointField::new("t", 5, DataType::F64)];
    check_every_path::<PointCloud2, _>(
        &device,
        &PointCloud2Info::new(3, 13, fields),
        &pattern(4, 39),
    );
    let transposed =
        TensorInfo::new(DataType::F16, &[2, 3]).unwrap().with_strides(&[1, 4]).unwrap();
    assert_eq!(Tensor::len(&transposed).unwrap(), 20);
    check_every_path::<Tensor, _>(&device, &transposed, &pattern(5, 20));
}

#[derive(Message)]
#[repr(C, align(1024))]
struct Wide([u8; 1024]);

fn over_aligned_types_are_aligned_everywhere<D: Device>() {
    let (world, device) = (World::new(), D::open());
    let node = world.node("all");
    let mut from_host = node.publisher::<[Wide]>("/t").build().unwrap();
    let mut from_device = node.publisher::<[Wide]>("/t").domain(device.domain()).build().unwrap();
    let mut on_host = node.subscriber::<[Wide]>("/t").build().unwrap();
    let mut on_device = node.subscriber::<[Wide]>("/t").domain(device.domain()).build().unwrap();
    for len in [1, 0, 3, 2] {
        let (a, b) = (from_host.loan_slice(len).unwrap(), from_device.loan_slice(len).unwrap());
        let mut addresses = vec![a.body().address(), b.body().address()];
        from_host.publish(a).unwrap();
        from_device.publish(b).unwrap();
        for _ in 0..2 {
            addresses.extend([
                next(&mut on_host).body().address(),
                next(&mut on_device).body().address(),
            ]);
        }
        assert!(addresses.iter().all(|address| address % 1024 == 0), "{addresses:x?}");
    }
}

fn info_alone_causes_no_copy<D: Device>() {
    let (world, device) = (World::new(), D::open());
    let mut out =
        world.node("gpu").publisher::<Image>("/t").domain(device.domain()).build().unwrap();
    let mut watcher = world.node("watcher").subscriber::<Image>("/t").info_only().build().unwrap();
    let loan = out.loan_with(image(64, 48, "rgb8")).unwrap();
    out.publish(loan).unwrap();
    let seen = next(&mut watcher);
    assert_eq!((seen.info().width, seen.len()), (64, 64 * 48 * 3));
    assert_eq!(out.status().copies.total() + watcher.status().copies.total(), 0);
}

#[test]
fn an_image_that_does_not_fit_its_body_is_refused() {
    let world = World::new();
    let mut out = world.node("camera").publisher::<Image>("/t").build().unwrap();
    let refusal = |outcome: hazcat::Result<_>| outcome.map(drop).unwrap_err().to_string();
    assert!(refusal(out.loan_with(image(3, 2, "rgb8").with_step(8))).contains("step is 8"));
    assert!(
        refusal(out.loan_sized(image(3, 2, "rgb8").with_step(16), 31)).contains("needs 32 bytes")
    );
    assert!(refusal(out.loan_sized(image(4, 4, "nv12"), 16)).contains("needs 24 bytes"));
    assert!(refusal(out.loan_with(image(4, 4, "jpeg").with_step(4))).contains("loan_sized"));
    assert!(refusal(out.loan_with(image(u32::MAX, u32::MAX, "64FC4"))).contains("step"));

    let mut cut = out.loan_with(image(3, 2, "rgb8")).unwrap();
    cut.truncate(17);
    assert!(matches!(out.publish(cut).unwrap_err().error(), Error::Invalid { .. }));
}

#[test]
fn known_encodings_have_their_sizes() {
    let sizes =
        [("nv12", 27), ("nv24", 45), ("i420", 27), ("yuyv", 30), ("32FC3", 180), ("mono8", 15)];
    for (encoding, bytes) in sizes {
        assert_eq!(Image::len(&image(5, 3, encoding)).unwrap(), bytes, "{encoding}");
    }
    assert_eq!(image(1, 1, "rgb8"), ImageInfo::new(1, 1, Encoding::RGB8));
}

#[test]
fn a_huge_struct_is_filled_in_place_on_a_small_stack() {
    #[derive(Message)]
    #[repr(C)]
    struct Huge {
        cells: [u8; 32 << 20],
        last: u64,
    }
    let work = || {
        let world = World::new();
        let node = world.node("both");
        let mut out = node.publisher::<Huge>("/t").build().unwrap();
        let mut subscriber = node.subscriber::<Huge>("/t").build().unwrap();
        let mut huge = out.loan().unwrap();
        huge.cells.fill(3);
        huge.last = 4;
        out.publish(huge).unwrap();
        let huge = next(&mut subscriber);
        (huge.cells[(32 << 20) - 1], huge.last)
    };
    assert_eq!(
        thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap(),
        (3, 4)
    );
}

#[derive(Message)]
#[repr(C)]
struct Point(f32, f32);

#[derive(Message)]
#[message(name = "acme/Path")]
#[repr(C)]
struct Path {
    points: [Point; 2],
    r#type: u32,
}

#[test]
fn a_type_is_its_name_and_layout() {
    let announced = Path::message_type();
    assert_eq!(announced.name(), "acme/Path");
    assert_eq!(
        announced.element_layout(),
        "acme/Path { points: [Point { 0: f32, 1: f32 }; 2], type: u32 }"
    );
    assert_ne!(announced, <[Path]>::message_type());
}

#[test]
fn untyped_endpoints_carry_any_type_there_and_back() {
    let world = World::new();
    let node = world.node("all");
    let mut tap = node.subscriber::<Untyped>("/in").build().unwrap();
    let mut camera = node.publisher::<Image>("/in").build().unwrap();
    let mut viewer = node.subscriber::<Image>("/out").build().unwrap();
    let mut frame = camera.loan_with(image(2, 1, "bgr8")).unwrap();
    frame.data_mut().copy_from_slice(b"abcdef");
    camera.publish(frame).unwrap();

    let raw = next(&mut tap);
    assert_eq!(ImageInfo::decode(raw.info()).unwrap().width, 2);
    let replay = node.publisher::<Untyped>("/out").message_type(raw.message_type().clone());
    let mut replay = replay.build().unwrap();
    let mut again = replay.loan_sized(raw.info().clone(), raw.len()).unwrap();
    again.data_mut().copy_from_slice(raw.data());
    replay.publish(again).unwrap();
    let frame = next(&mut viewer);
    assert_eq!((frame.info(), frame.data()), (&image(2, 1, "bgr8"), &b"abcdef"[..]));

    // What an untyped publisher gets wrong, a typed subscriber refuses and counts.
    let short = replay.loan_sized(raw.info().clone(), 5).unwrap();
    replay.publish(short).unwrap();
    assert!(matches!(viewer.try_recv(), Err(Error::Peer { .. })));
    assert_eq!(
        (viewer.try_recv().unwrap().is_none(), viewer.status().missed.unreadable),
        (true, 1)
    );
}

#[test]
fn an_untyped_publisher_needs_a_type_and_whole_elements() {
    let world = World::new();
    let node = world.node("player");
    assert!(
        node.publisher::<Untyped>("/t").build().unwrap_err().to_string().contains("message_type")
    );
    let mut out =
        node.publisher::<Untyped>("/t").message_type(Path::message_type()).build().unwrap();
    for (len, fits) in [(19, false), (20, true), (40, false)] {
        let loan = out.loan_sized(Vec::new(), len).unwrap();
        assert_eq!(out.publish(loan).is_ok(), fits);
    }
}

#[test]
fn a_kind_of_ones_own_has_its_own_info() {
    struct Scan;
    #[derive(Clone, Debug, PartialEq, Message)]
    #[repr(C)]
    struct ScanInfo {
        first_angle: f32,
        rays: u32,
    }
    impl Kind for Scan {
        type Info = ScanInfo;
        type Element = f32;
        fn message_type() -> MessageType {
            MessageType::new::<Self>("acme/Scan")
        }
        fn len(info: &ScanInfo) -> hazcat::Result<usize> {
            Ok(info.rays as usize)
        }
    }
    let world = World::new();
    let mut out = world.node("lidar").publisher::<Scan>("/t").build().unwrap();
    let mut subscriber = world.node("mapper").subscriber::<Scan>("/t").build().unwrap();
    let info = ScanInfo { first_angle: -1.5, rays: 2 };
    let mut scan = out.loan_with(info.clone()).unwrap();
    scan.data_mut().copy_from_slice(&[0.5, 9.0]);
    out.publish(scan).unwrap();
    let scan = next(&mut subscriber);
    assert_eq!((scan.info(), scan.data()), (&info, &[0.5, 9.0][..]));
}

#[test]
fn tensors_are_seen_as_their_own_numbers_alone() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher::<Tensor>("/t").build().unwrap();
    let mut subscriber = node.subscriber::<Tensor>("/t").build().unwrap();
    let mut tensor = out.loan_with(TensorInfo::new(DataType::F16, &[2, 2]).unwrap()).unwrap();
    tensor.values_mut().unwrap().fill(half::f16::PI);
    out.publish(tensor).unwrap();
    let tensor = next(&mut subscriber);
    assert_eq!(tensor.values::<half::f16>().unwrap(), [half::f16::PI; 4]);
    assert!(tensor.values::<u16>().unwrap_err().to_string().contains("F16"));
}

#[test]
fn unaligned_fields_are_read_in_either_byte_order_past_row_padding() {
    let mut info = PointCloud2Info::new(1, 3, [PointField::new("ring", 1, DataType::U16)]);
    (info.height, info.row_step) = (2, 4);
    let data = [0, 1, 2, 0, 0, 3, 4, 0];
    for (big_endian, expected) in [(false, [0x201, 0x403]), (true, [0x102, 0x304])] {
        info.big_endian = big_endian;
        assert_eq!(info.values::<u16>("ring", &data).unwrap().collect::<Vec<_>>(), expected);
    }
    assert!(
        info.values::<f32>("ring", &data).is_err()
            && info.values::<u16>("ring", &data[1..]).is_err()
    );
}

/// Just enough of little-endian CDR to read one `sensor_msgs/PointCloud2`.
struct Cdr<'a>(&'a [u8], usize);

impl<'a> Cdr<'a> {
    fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.1 += len;
        &self.0[self.1 - len..self.1]
    }

    fn number(&mut self) -> u32 {
        self.1 = self.1.next_multiple_of(4);
        u32::from_le_bytes(self.bytes(4).try_into().unwrap())
    }

    fn sequence(&mut self) -> &'a [u8] {
        let len = self.number();
        self.bytes(len as usize)
    }
}

#[test]
#[ignore = "needs the public test data"]
fn data_a_real_lidar_scan_is_read_correctly() {
    let file = fs::read(data_file("pointcloud2.cdr")).unwrap();
    let mut cdr = Cdr(&file[4..], 8);
    let (_frame_id, height, width) = (cdr.sequence(), cdr.number(), cdr.number());
    let fields = Vec::from_iter((0..cdr.number()).map(|_| {
        use DataType::{F32, F64, I8, I16, I32, U8, U16, U32};
        let name = str::from_utf8(cdr.sequence()).unwrap().trim_end_matches('\0');
        let (offset, code, _count) = (cdr.number(), cdr.bytes(1)[0], cdr.number());
        PointField::new(name, offset, [I8, U8, I16, U16, I32, U32, F32, F64][usize::from(code) - 1])
    }));
    let (_big_endian, point_step, row_step) = (cdr.bytes(1), cdr.number(), cdr.number());
    let mut info = PointCloud2Info::new(width, point_step, fields);
    (info.height, info.row_step) = (height, row_step);
    let points = cdr.sequence();
    assert_eq!((point_step, width * height), (26, 64_000));
    check_every_path::<PointCloud2, _>(&Sim::open(), &info, points);

    // The expected values were read from the file with Python's `struct`.
    let last = |name| info.values::<f32>(name, points).unwrap().last().unwrap();
    assert_eq!([last("x"), last("intensity")], [-0.025587788, 1.0]);
    let rings = info.values::<u16>("ring", points).unwrap();
    assert_eq!(rings.map(u64::from).sum::<u64>(), 992_000);
    assert_eq!(
        info.values::<f64>("timestamp", points).unwrap().nth(12_345),
        Some(1714506077.260569)
    );
}
