//! Each mapping against bytes laid out by hand. The bridge's tests check them against ROS itself.
#![cfg(target_endian = "little")]

use std::{env, fs, path::PathBuf};

use hazcat::{
    DataType, Encoding, Image, ImageInfo, Kind, Loan, LoanMut, Node, Plane, PointCloud2,
    PointCloud2Info, PointField, Publisher, Result, Tensor, TensorInfo, Untyped,
};
use hazcat_cdr::Mapping;
use proptest::{prelude::*, test_runner::RngSeed};

fn with_node<R>(run: impl FnOnce(&Node) -> R) -> R {
    let directory = tempfile::tempdir().unwrap();
    run(&Node::builder("test").directory(&directory).build().unwrap())
}

fn to_cdr<T: Kind + ?Sized>(
    mapping: &Mapping,
    make: impl FnOnce(&mut Publisher<T>) -> LoanMut<T>,
) -> Result<Vec<u8>> {
    with_node(|node| {
        let mut input = node.subscriber::<Untyped>("/t").build()?;
        let mut output = node.publisher::<T>("/t").build()?;
        let loan = make(&mut output);
        output.publish(loan)?;
        let mut cdr = vec![9; 3];
        mapping.serialize(&input.recv()?, &mut cdr).map(|()| cdr)
    })
}

fn from_cdr<T: Kind + ?Sized>(mapping: &Mapping, cdr: &[u8]) -> Result<Loan<T>> {
    with_node(|node| {
        let mut input = node.subscriber::<T>("/t").build()?;
        let output = node.publisher::<Untyped>("/t").message_type(mapping.message_type().clone());
        let mut output = output.build()?;
        let loan = mapping.deserialize(cdr, &mut output)?;
        output.publish(loan)?;
        input.recv()
    })
}

fn image() -> Mapping {
    Mapping::of_ros("sensor_msgs/msg/Image")
}

fn cloud() -> Mapping {
    Mapping::of_ros("sensor_msgs/msg/PointCloud2")
}

fn words(words: &[u32]) -> Vec<u8> {
    [0, 1, 0, 0].into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())).collect()
}

fn counted<T: Kind<Element = u8>>(mut loan: LoanMut<T>) -> LoanMut<T> {
    loan.data_mut().iter_mut().zip(1..).for_each(|(byte, count)| *byte = count);
    loan
}

/// 1x2 `mono16`, big-endian, with a step of 3, from frame "cam" at -0.25 s.
fn padded_image() -> Vec<u8> {
    let text = |text: &[u8; 4]| u32::from_le_bytes(*text);
    let header = [u32::MAX, 750_000_000, 4, text(b"cam\0")];
    let rest = [2, 1, 7, text(b"mono"), text(b"16\0\x01"), 3, 6];
    [words(&[&header[..], &rest].concat()), vec![1, 2, 3, 4, 5, 6]].concat()
}

#[test]
fn an_image_keeps_its_header_padding_and_byte_order() {
    let got = from_cdr::<Image>(&image(), &padded_image()).unwrap();
    let mut info = ImageInfo::new(1, 2, Encoding::MONO16).with_step(3);
    info.big_endian = true;
    assert_eq!((got.info(), got.data()), (&info, &[1, 2, 3, 4, 5, 6][..]));
    assert_eq!((got.header().stamp(), got.header().frame_id()), (-250_000_000, "cam"));

    let back = to_cdr::<Image>(&image(), |output| {
        let mut loan = counted(output.loan_with(info).unwrap());
        *loan.header_mut() = got.header().clone();
        loan
    });
    assert_eq!(back.unwrap(), padded_image());
}

#[test]
fn planes_in_places_of_their_own_are_packed() {
    let planes = [Plane::new(8, 3, 2), Plane::new(0, 2, 1)];
    let info = ImageInfo::new(2, 2, Encoding::NV12).with_planes(&planes).unwrap();
    let cdr = to_cdr::<Image>(&image(), |output| counted(output.loan_with(info).unwrap()));
    let got = from_cdr::<Image>(&image(), &cdr.unwrap()).unwrap();
    assert_eq!(got.data(), [9, 10, 11, 12, 13, 14, 1, 2, 0, 0]);
}

#[test]
fn a_big_endian_message_is_read() {
    let mapping = Mapping::of_hazcat(&<[u16]>::message_type()).unwrap();
    let cdr = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 3, 9, 9, 1, 2, 3, 4];
    assert_eq!(*from_cdr::<[u16]>(&mapping, &cdr).unwrap(), [0x102, 0x304]);
}

#[test]
fn eight_byte_values_are_aligned_unless_there_are_none() {
    let mapping = Mapping::of_hazcat(&<[u64]>::message_type()).unwrap();
    for (values, cdr) in [(&[][..], words(&[0, 0, 0])), (&[5], words(&[0, 0, 1, 0, 5, 0]))] {
        let made = to_cdr::<[u64]>(&mapping, |output| {
            let mut loan = output.loan_slice(values.len()).unwrap();
            loan.copy_from_slice(values);
            loan
        });
        assert_eq!(made.unwrap(), cdr);
        assert_eq!(*from_cdr::<[u64]>(&mapping, &cdr).unwrap(), *values);
    }
}

#[test]
fn a_transposed_tensor_is_written_row_by_row() {
    let mapping = Mapping::of_tensor(DataType::U8).unwrap();
    let info = TensorInfo::new(DataType::U8, &[2, 3]).unwrap().with_strides(&[1, 2]).unwrap();
    let cdr = to_cdr::<Tensor>(&mapping, |output| counted(output.loan_with(info).unwrap()));
    let layout = words(&[2, 1, 0, 2, 6, 1, 0, 3, 3, 0, 6]);
    assert_eq!(cdr.unwrap(), [layout, vec![1, 3, 5, 2, 4, 6]].concat());
}

#[test]
fn an_arrays_strides_are_followed_if_they_can_be_meant() {
    let mapping = Mapping::of_tensor(DataType::U8).unwrap();
    for (stride, expected) in [(4, 4), (3, 3), (1, 3), (0, 3)] {
        let cdr = [words(&[2, 1, 0, 2, 0, 1, 0, 3, stride, 1, 8]), (0..8).collect()].concat();
        let got = from_cdr::<Tensor>(&mapping, &cdr).unwrap();
        assert_eq!((got.info().shape(), got.info().strides()), (&[2, 3][..], &[expected, 1][..]));
        assert_eq!(got.data()[0], 1);
    }
}

#[test]
fn what_ros_cannot_hold_is_refused_with_the_cause() {
    let refusal = |result: Result<Vec<u8>>| result.unwrap_err().to_string();
    let late = to_cdr::<Image>(&image(), |output| {
        let mut loan = output.loan_with(ImageInfo::new(0, 0, Encoding::RGB8)).unwrap();
        loan.header_mut().set_stamp(i64::MAX);
        loan
    });
    assert!(refusal(late).contains("stamp"));

    let info = PointCloud2Info::new(1, 8, [PointField::new("time", 0, DataType::F16)]);
    let wide = to_cdr::<PointCloud2>(&cloud(), |output| output.loan_with(info).unwrap());
    assert!(refusal(wide).contains(r#""time" is F16"#));

    let floats = Mapping::of_tensor(DataType::F32).unwrap();
    let info = TensorInfo::new(DataType::I32, &[1]).unwrap();
    let other = to_cdr::<Tensor>(&floats, |output| output.loan_with(info).unwrap());
    assert!(refusal(other).contains("I32 is no std_msgs/msg/Float32MultiArray"));

    let info = TensorInfo::new(DataType::F32, &[1 << 15; 2]).unwrap().with_strides(&[0, 0]);
    let vast = to_cdr::<Tensor>(&floats, |output| output.loan_with(info.unwrap()).unwrap());
    assert!(refusal(vast).contains("over 4 GiB"));

    assert!(Mapping::of_tensor(DataType::F16).unwrap_err().to_string().contains("F16"));
    let mismatch = Mapping::new(&Image::message_type(), "std_msgs/msg/String").unwrap_err();
    assert!(mismatch.to_string().contains("std_msgs/msg/String does not map to hazcat/Image"));
}

#[test]
fn a_message_that_is_cut_short_is_an_error() {
    let whole = padded_image();
    for len in 0..whole.len() {
        assert!(from_cdr::<Image>(&image(), &whole[..len]).is_err(), "{len} bytes");
    }
}

#[test]
#[ignore = "needs the public test data"]
fn data_a_lidar_scan_comes_back_byte_for_byte() {
    let data = PathBuf::from(env::var_os("HAZCAT_DATA").expect("cargo sets HAZCAT_DATA"));
    let scan = fs::read(data.join("pointcloud2.cdr")).unwrap();
    let got = from_cdr::<PointCloud2>(&cloud(), &scan).unwrap();
    assert_eq!((got.info().width, got.info().point_step), (64_000, 26));
    let back = to_cdr::<PointCloud2>(&cloud(), |output| {
        let mut loan = output.loan_with(got.info().clone()).unwrap();
        *loan.header_mut() = got.header().clone();
        loan.data_mut().copy_from_slice(got.data());
        loan
    });
    let back = back.unwrap();
    // DDS may have padded the original to four bytes.
    assert!(scan.starts_with(&back) && scan.len() - back.len() < 4);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn garbage_gives_an_error_or_a_valid_message(
        fields in prop::collection::vec(prop_oneof![8 => 0..4u32, 1 => any::<u32>()], 0..24),
    ) {
        let cdr = words(&fields);
        let refusals = [
            from_cdr::<Image>(&image(), &cdr).err(),
            from_cdr::<PointCloud2>(&cloud(), &cdr).err(),
            from_cdr::<Tensor>(&Mapping::of_tensor(DataType::U16).unwrap(), &cdr).err(),
        ];
        // A subscriber's error would mean that the garbage was published.
        for refusal in refusals.into_iter().flatten() {
            prop_assert!(!matches!(refusal, hazcat::Error::Peer { .. }), "{refusal}");
        }
    }
}

/// An image of 4 by 2 with an empty header, whose encoding has four letters.
fn image_cdr(encoding: &[u8; 4], step: u32, len: u32) -> Vec<u8> {
    let encoding = u32::from_le_bytes(*encoding);
    [words(&[0, 0, 1, 0, 2, 4, 5, encoding, 0, step, len]), vec![7; len as usize]].concat()
}

#[test]
fn a_wrong_step_is_corrected_where_the_data_leave_no_doubt() {
    for (encoding, given, len, step) in [
        (b"bgr8", 0, 24, Some(12)),
        (b"bgr8", 4, 24, Some(12)),
        (b"bgr8", 96, 24, Some(12)),
        (b"bgr8", 4, 32, Some(16)),
        (b"nv21", 8, 12, Some(4)),
        (b"nv21", 8, 16, Some(4)),
        (b"bgr8", 0, 23, None),
        (b"bgr8", 0, 27, None),
        (b"bgr8", 16, 28, None),
        (b"bgr8", 13, 25, None),
        (b"nv21", 8, 14, None),
    ] {
        let cdr = image_cdr(encoding, given, len);
        assert_eq!(from_cdr::<Image>(&image(), &cdr).ok().map(|it| it.info().step), step, "{len}");
        assert!(image().read(&cdr).is_ok_and(|it| it.mended.is_some()) == step.is_some());
    }
    assert_eq!(image().read(&image_cdr(b"bgr8", 16, 32)).unwrap().mended, None);
}

/// Rows of two points with an empty header, each of which is one field `t` in eight bytes.
fn cloud_cdr(rows: u32, code: u32, row_step: u32, len: u32) -> Vec<u8> {
    let head = words(&[0, 0, 1, 0, rows, 2, 1, 2, b't'.into(), 0, code, 1, 0, 8, row_step, len]);
    [head, vec![1; len as usize], vec![1]].concat()
}

#[test]
fn clouds_with_a_wrong_row_step_or_wide_fields_are_carried() {
    for (rows, given, len) in [(1, 0, 16), (1, 2, 20), (1, 999, 16), (3, 8, 48)] {
        let loan = from_cdr::<PointCloud2>(&cloud(), &cloud_cdr(rows, 8, given, len)).unwrap();
        assert_eq!(loan.info().row_step, 16);
    }
    assert!(cloud().read(&cloud_cdr(1, 8, 0, 15)).is_err());

    let [signed, unsigned, flag] = [9, 10, 11]
        .map(|code| from_cdr::<PointCloud2>(&cloud(), &cloud_cdr(1, code, 16, 16)).unwrap());
    let ones = 0x0101_0101_0101_0101;
    assert!(signed.info().values::<i64>("t", signed.data()).unwrap().eq([ones; 2]));
    assert!(unsigned.info().values::<u64>("t", unsigned.data()).unwrap().eq([ones as u64; 2]));
    assert!(flag.info().values::<u8>("t", flag.data()).unwrap().eq([1; 2]));
}

#[test]
fn strides_that_count_bytes_are_set_aside() {
    let floats = Mapping::of_tensor(DataType::F32).unwrap();
    let cdr = words(&[2, 1, 0, 2, 8, 1, 0, 3, 12, 0, 6, 0, 0, 0, 0, 0, 0]);
    assert!(floats.read(&cdr).unwrap().mended.is_some());
    let tensor = from_cdr::<Tensor>(&floats, &cdr).unwrap();
    assert_eq!((tensor.info().shape(), tensor.info().strides()), (&[2, 3][..], &[3, 1][..]));
}
