//! Each kind of message, from rclpy to a loan and back to rclpy.

use hazcat::{DataType, Header, Image, Kind, Loan, PointCloud2, PointField, Tensor};
use hazcat_ros2::{Cdr, Convert, NodeExt, RosKind};
use r2r::{
    QosProfile, WrappedTypesupport,
    geometry_msgs::msg::{Point, PointStamped},
};
use serde_json::{Value, json};

use crate::{
    harness::{data_file, eventually, next},
    ros::{IMAGE, Peer, isolated, r2r_node},
};

const CLOUD: &str = "sensor_msgs/msg/PointCloud2";

/// A peer that publishes on one topic and listens on another, and a node in between.
struct Mirror<T: RosKind + ?Sized> {
    input: hazcat_ros2::Subscriber<T>,
    output: hazcat_ros2::Publisher<T>,
}

impl<T: RosKind<Element: Copy> + ?Sized> Mirror<T> {
    fn new(peer: &mut Peer, name: &str, ros_type: &str) -> Self {
        let (node, there, back) = (r2r_node(name), format!("/{name}"), format!("/{name}/back"));
        let input = node.loan_subscriber::<T>(&there, QosProfile::default()).build().unwrap();
        let output = node.loan_publisher::<T>(&back, QosProfile::default()).build().unwrap();
        peer.advertise(&there, ros_type, "");
        peer.subscribe(&back, ros_type, "");
        peer.await_matches(&there, 1);
        eventually("the peer is served", || output.ros_subscriber_count() == 1);
        Self { input, output }
    }

    /// Returns the next loan, and what the peer gets when a copy of it is published.
    fn reflect(&mut self, peer: &mut Peer) -> (Loan<T>, Value) {
        let got = next(&mut self.input);
        let mut copy = self.output.loan_sized(got.info().clone(), got.len()).unwrap();
        copy.data_mut().copy_from_slice(got.data());
        *copy.header_mut() = got.header().clone();
        self.output.publish(copy).unwrap();
        (got, peer.next(self.output.topic()))
    }

    /// Has the peer publish a message, sees that it comes back the same, and returns its loan.
    #[track_caller]
    fn pass(&mut self, peer: &mut Peer, message: &Value) -> Loan<T> {
        peer.publish(self.input.topic(), message);
        let (loan, back) = self.reflect(peer);
        assert_eq!(back, *message);
        loan
    }
}

fn header() -> Value {
    json!({"stamp": {"sec": 1_700_000_000, "nanosec": 999_999_999}, "frame_id": "kamera_ä"})
}

#[test]
fn images_keep_header_padding_byte_order_and_unknown_encodings() {
    isolated(|_| {
        let mut peer = Peer::start();
        let mut mirror = Mirror::<Image>::new(&mut peer, "image", IMAGE);
        let image = |encoding, [width, height, step, len]: [u8; 4], big_endian: bool| {
            json!({
                "header": header(), "width": width, "height": height, "encoding": encoding,
                "is_bigendian": u8::from(big_endian), "step": step, "data": Vec::from_iter(0..len),
            })
        };
        // Its step is too short for a row, so it is dropped, and the next are not.
        peer.publish("/image", &image("rgb8", [3, 2, 8, 16], false));
        let cases = [
            ("rgb8", [3, 2, 16, 32], false),
            ("nv12", [4, 4, 4, 24], false),
            ("strange", [100, 100, 0, 7], false),
            ("16UC1", [2, 1, 4, 4], true),
            ("16UC1", [2, 1, 4, 4], false),
            ("rgb8", [0, 0, 0, 0], false),
        ];
        for (encoding, sizes, big_endian) in cases {
            let got = mirror.pass(&mut peer, &image(encoding, sizes, big_endian));
            let info = got.info();
            assert_eq!((info.encoding.name(), info.big_endian), (encoding, big_endian));
            assert_eq!(
                [info.width, info.height, info.step, got.len() as u32],
                sizes.map(u32::from)
            );
            assert_eq!(got.header().stamp(), 1_700_000_000_999_999_999);
            assert_eq!(got.header().frame_id(), "kamera_ä");
        }
    });
}

#[test]
fn clouds_keep_their_fields() {
    isolated(|_| {
        let mut peer = Peer::start();
        let mut mirror = Mirror::<PointCloud2>::new(&mut peer, "cloud", CLOUD);
        let fields = json!([
            {"name": "x", "offset": 1, "datatype": 7, "count": 1},
            {"name": "rings", "offset": 5, "datatype": 4, "count": 2},
        ]);
        for (width, len) in [(2, 40), (0, 0)] {
            let cloud = json!({
                "header": header(), "height": 2, "width": width, "fields": fields, "is_dense": true,
                "is_bigendian": true, "point_step": 9, "row_step": 20, "data": Vec::from_iter(0..len),
            });
            let got = mirror.pass(&mut peer, &cloud);
            let rings = PointField::new("rings", 5, DataType::U16).with_count(2);
            assert_eq!(*got.info().fields, [PointField::new("x", 1, DataType::F32), rings]);
        }
    });
}

#[test]
#[ignore = "needs the public test data"]
fn data_a_lidar_scans_points_come_back_byte_for_byte() {
    isolated(|_| {
        let path = data_file("pointcloud2.cdr");
        let file = std::fs::read(&path).unwrap();
        let scan = r2r::sensor_msgs::msg::PointCloud2::from_serialized_bytes(&file).unwrap();
        let mut peer = Peer::start();
        let mut mirror = Mirror::<PointCloud2>::new(&mut peer, "cloud", CLOUD);
        peer.ask(json!(["publish_file", "/cloud", path]));
        let (got, back) = mirror.reflect(&mut peer);
        assert!(got.data() == scan.data && scan.data.len() == 64_000 * 26);
        assert!(back == serde_json::to_value(scan).unwrap());
    });
}

#[test]
fn tensors_slices_and_numbers_are_std_msgs() {
    isolated(|_| {
        let peer = &mut Peer::start();
        let dimension = |size, stride| json!({"label": "", "size": size, "stride": stride});
        let layout = |dimensions| json!({"dim": dimensions, "data_offset": 0});

        let matrix = layout(json!([dimension(2, 6), dimension(3, 3)]));
        let matrix = json!({"layout": matrix, "data": [1, -2, 3, -4, 5, -6]});
        let got = Mirror::<Tensor>::new(peer, "tensor", "std_msgs/msg/Int16MultiArray")
            .pass(peer, &matrix);
        assert_eq!(got.info().shape(), [2, 3]);
        assert_eq!(got.values::<i16>().unwrap(), [1, -2, 3, -4, 5, -6]);

        let mut slices = Mirror::<[f64]>::new(peer, "slice", "std_msgs/msg/Float64MultiArray");
        for values in [&[0.5, -1e300][..], &[]] {
            let list = json!({"layout": layout(json!([])), "data": values});
            assert_eq!(*slices.pass(peer, &list), *values);
        }

        let mut numbers = Mirror::<u64>::new(peer, "number", "std_msgs/msg/UInt64");
        assert_eq!(*numbers.pass(peer, &json!({"data": u64::MAX})), u64::MAX);
    });
}

#[test]
fn a_tensors_publisher_takes_its_ros_type_from_its_first_message() {
    isolated(|_| {
        let out = r2r_node("net").loan_publisher::<Tensor>("scores", QosProfile::default()).build();
        let mut out = out.unwrap();
        let scores = out.loan_with(hazcat::TensorInfo::new(DataType::I8, &[4]).unwrap()).unwrap();
        let mut peer = Peer::start();
        peer.subscribe("/scores", "std_msgs/msg/Float64MultiArray", "");
        assert_eq!(peer.await_publishers("/scores", 1)[0][0], "std_msgs/msg/Float64MultiArray");
        out.publish(scores).unwrap();
        eventually("the guess is corrected", || {
            peer.await_publishers("/scores", 1)[0][0] == "std_msgs/msg/Int8MultiArray"
        });

        let told = r2r_node("net").loan_publisher::<Tensor>("told", QosProfile::default());
        let _told = told.data_type(DataType::F32).build().unwrap();
        assert_eq!(peer.await_publishers("/told", 1)[0][0], "std_msgs/msg/Float32MultiArray");
    });
}

#[derive(Clone, Copy, hazcat::Message)]
#[repr(C)]
struct Target {
    position: [f64; 3],
}

impl Convert for Target {
    type Ros = PointStamped;

    fn to_ros(&self, header: &Header) -> PointStamped {
        let [x, y, z] = self.position;
        let mut message = PointStamped { point: Point { x, y, z }, ..<_>::default() };
        message.header.frame_id = header.frame_id().into();
        message
    }

    fn set_from_ros(&mut self, header: &mut Header, message: PointStamped) -> hazcat::Result<()> {
        assert_ne!(message.header.frame_id, "panic");
        self.position = [message.point.x, message.point.y, message.point.z];
        header.set_frame_id(&message.header.frame_id)
    }
}

#[test]
fn a_struct_goes_through_its_conversion_and_any_other_type_as_bytes() {
    isolated(|_| {
        const NAME: &str = "geometry_msgs/msg/PointStamped";
        let peer = &mut Peer::start();
        let header = json!({"stamp": {"sec": 0, "nanosec": 0}, "frame_id": "map"});
        let point = json!({"header": header, "point": {"x": 1.0, "y": 2.0, "z": 3.5}});

        let mut mirror = Mirror::<Target>::new(peer, "target", NAME);
        peer.publish("/target", &json!({"header": {"frame_id": "panic"}}));
        let got = mirror.pass(peer, &point);
        assert_eq!((got.position, got.header().frame_id()), ([1.0, 2.0, 3.5], "map"));

        let got = Mirror::<Cdr<PointStamped>>::new(peer, "bytes", NAME).pass(peer, &point);
        assert_eq!(PointStamped::from_serialized_bytes(got.data()).unwrap().point.z, 3.5);
        assert_eq!(Cdr::<PointStamped>::message_type().name(), NAME);
    });
}
