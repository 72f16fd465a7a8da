//! The Rust side of other languages' tests. For each type, it takes one message on `/in/NAME`, checks it with
//! Rust's own accessors, and answers on `/out/NAME` with one that it has built itself.

use std::time::Duration;

use anyhow::{Context, Result};
use hazcat::{
    DataType, Encoding, Image, ImageInfo, Kind, Loan, LoanMut, Message, Node, PointCloud2,
    PointCloud2Info, PointField, Publisher, Record, Sendable, Tensor, TensorInfo,
    ros::{
        geometry_msgs::Twist,
        std_msgs::Header,
        std_srvs::{SetBoolRequest, SetBoolResponse},
    },
};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Message, PartialEq)]
#[message(name = "acme/Pose")]
#[repr(C)]
struct Pose {
    position: [f64; 3],
    yaw: f64,
}

#[derive(Clone, Copy, Debug, Message, PartialEq)]
#[repr(C, align(32))]
struct Path {
    poses: [Pose; 2],
    grid: [[u32; 3]; 2],
    id: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "acme_msgs/msg/Track")]
struct Track {
    label: String,
    lost: bool,
    position: [f64; 3],
    history: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "acme_msgs/msg/Tracks")]
struct Tracks {
    header: Header,
    tracks: Vec<Track>,
}

fn exchange<T: Kind + ?Sized>(
    node: &Node,
    name: &str,
    answer: impl FnOnce(Loan<T>, &mut Publisher<T>) -> Result<LoanMut<T>>,
) -> Result<()> {
    let mut input = node.subscriber::<T>(&format!("/in/{name}")).build()?;
    let mut output = node.publisher::<T>(&format!("/out/{name}")).build()?;
    let message = input.recv_timeout(PATIENCE)?.context("no message came")?;
    let header = message.header().clone();
    let mut loan = answer(message, &mut output)?;
    *loan.header_mut() = header;
    Ok(output.publish(loan)?)
}

fn exchange_value<T: Sendable + ?Sized, V: AsRef<T>>(
    node: &Node,
    name: &str,
    answer: impl FnOnce(Loan<T>) -> Result<V>,
) -> Result<()> {
    let mut input = node.subscriber::<T>(&format!("/in/{name}")).build()?;
    let value = answer(input.recv_timeout(PATIENCE)?.context("no message came")?)?;
    Ok(node.publisher::<T>(&format!("/out/{name}")).build()?.send(value.as_ref())?)
}

fn bulk(node: &Node) -> Result<()> {
    exchange::<Image>(node, "image", |image, output| {
        assert_eq!(*image.info(), ImageInfo::new(2, 1, Encoding::RGB8));
        assert_eq!(image.data(), [1, 2, 3, 4, 5, 6]);
        let info = ImageInfo::new(2, 2, Encoding::MONO16).with_step(6);
        let mut loan = output.loan_with(info)?;
        loan.data_mut().copy_from_slice(hazcat::as_bytes(&[1u16, 2, 99, 300, 4, 99]));
        Ok(loan)
    })?;
    exchange::<PointCloud2>(node, "cloud", |cloud, output| {
        assert_eq!(Vec::from_iter(cloud.info().values::<f32>("x", cloud.data())?), [1.5, 2.5]);
        assert_eq!(Vec::from_iter(cloud.info().values::<u8>("ring", cloud.data())?), [7, 8]);
        // As PCL's are: with padding that has one name throughout, and in the other byte order.
        let padding = |offset| PointField::new("_", offset, DataType::U8);
        let fields = [padding(0), PointField::new("z", 1, DataType::F32).with_count(0), padding(5)];
        let mut info = PointCloud2Info::new(1, 6, fields);
        (info.height, info.row_step, info.big_endian) = (2, 8, true);
        let (z, mut loan) = (info.accessor::<f32>("z")?, output.loan_with(info)?);
        z.set(loan.data_mut(), 0, -1.0)?;
        z.set(loan.data_mut(), 1, 4.0)?;
        Ok(loan)
    })?;
    exchange::<Tensor>(node, "tensor", |mask, output| {
        assert_eq!((mask.info(), mask.data()), (&TensorInfo::of_bools(&[2])?, &[1, 0][..]));
        let transposed = TensorInfo::new(DataType::I32, &[2, 3])?.with_strides(&[1, 2])?;
        let mut loan = output.loan_with(transposed)?;
        loan.values_mut()?.copy_from_slice(&[0, 1, 2, 3, 4, 5]);
        Ok(loan)
    })
}

fn values(node: &Node) -> Result<()> {
    exchange_value::<[u8], _>(node, "bytes", |bytes| Ok(bytes.to_ascii_uppercase()))?;
    exchange_value::<f64, _>(node, "number", |number| Ok(Box::new(*number * 2.0)))?;
    exchange_value::<[Pose], _>(node, "poses", |poses| Ok(vec![poses[1], poses[0]]))?;
    exchange_value::<Path, _>(node, "path", |path| {
        assert_eq!((path.poses[1].position[2], path.grid[1]), (3.0, [4, 5, 6]));
        Ok(Box::new(Path { id: -path.id, ..*path }))
    })?;
    exchange_value::<Twist, _>(node, "twist", |message| {
        let twist = message.read()?;
        Ok(Box::new(Twist { linear: twist.angular, angular: twist.linear }))
    })?;
    exchange_value::<Tracks, _>(node, "tracks", |message| {
        assert_eq!(message.header().frame_id(), "map");
        let mut tracks = message.read()?;
        let (label, history) = ("pallet".into(), vec![0.25]);
        tracks.tracks.push(Track { label, lost: true, position: [1.0, 2.0, 3.0], history });
        Ok(Box::new(tracks))
    })
}

/// Answers one call, with what its caller's own server says of the opposite request.
fn services(node: &Node) -> Result<()> {
    let mut server = node.server::<SetBoolRequest, SetBoolResponse>("/peer").build()?;
    let client = node.client::<SetBoolRequest, SetBoolResponse>("/caller").build()?;
    let (request, reply) = server.recv_timeout(PATIENCE)?.context("no call came")?;
    client.wait_for_server(PATIENCE)?;
    let response = client.call_value(&SetBoolRequest { data: !request.read()?.data }, PATIENCE)?;
    Ok(reply.send_value(&response.read()?)?)
}

/// Keeps a struct and a record for late subscribers, until its input ends.
fn latched(node: &Node) -> Result<()> {
    let mut poses = node.publisher::<Pose>("/pose").history(1).build()?;
    let (mut twists, mut twist) = (node.publisher("/twist").history(1).build()?, Twist::default());
    twist.linear.x = 0.5;
    poses.send(&Pose { position: [0.0; 3], yaw: 1.5 })?;
    twists.send(&twist)?;
    println!("sent");
    Ok(std::io::read_to_string(std::io::stdin()).map(drop)?)
}

fn main() -> Result<()> {
    let node = Node::new("rust")?;
    match std::env::args().nth(1).as_deref() {
        Some("bulk") => bulk(&node),
        Some("values") => values(&node),
        Some("latched") => latched(&node),
        _ => services(&node),
    }
}
