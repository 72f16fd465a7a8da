//! Typed access to a cloud's points.

use std::fs;

use hazcat::{DataType, Number, PointCloud2Info, PointField};

use crate::harness::data_file;

#[test]
fn unaligned_fields_are_written_in_either_byte_order_and_nothing_else_is() {
    let mut info = PointCloud2Info::new(2, 3, [PointField::new("ring", 1, DataType::U16)]);
    (info.height, info.row_step) = (2, 7);
    for (big_endian, expected) in [
        (false, [9, 0, 7, 9, 1, 7, 9, 9, 2, 7, 9, 3, 7, 9]),
        (true, [9, 7, 0, 9, 7, 1, 9, 9, 7, 2, 9, 7, 3, 9]),
    ] {
        info.big_endian = big_endian;
        let (ring, mut data) = (info.accessor::<u16>("ring").unwrap(), [9; 14]);
        (0..4).for_each(|point| ring.set(&mut data, point, 0x700 + point as u16).unwrap());
        assert_eq!(data, expected);
        assert_eq!(ring.get(&data, 2), Some(0x702));
    }
}

#[test]
fn each_value_of_a_longer_field_is_reached() {
    let field = PointField::new("normal", 1, DataType::I8).with_count(3);
    let normal = PointCloud2Info::new(2, 5, [field]).accessor::<i8>("normal").unwrap();
    let data = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];
    let values = [0, 1, 2, 3, usize::MAX].map(|n| normal.nth(n)?.get(&data, 1));
    assert_eq!(values, [Some(6), Some(7), Some(8), None, None]);
}

#[test]
fn what_lies_outside_the_cloud_is_refused() {
    let fields = [PointField::new("x", 0, DataType::F32)];
    let info = PointCloud2Info::new(2, 4, fields.clone());
    let (x, mut data) = (info.accessor::<f32>("x").unwrap(), [0; 12]);
    assert_eq!([x.get(&data, 2), x.get(&data, usize::MAX), x.get(&data[..7], 1)], [None; 3]);
    assert!(x.set(&mut data, 2, 1.0).unwrap_err().to_string().contains("no point 2"));
    assert!(x.set(&mut data[..7], 1, 1.0).is_err());
    assert_eq!(data, [0; 12]);

    assert!(info.accessor::<f64>("x").unwrap_err().to_string().contains("F32"));
    assert!(PointCloud2Info::new(2, 3, fields.clone()).accessor::<f32>("x").is_err());
    let empty = PointCloud2Info::new(0, 4, fields).accessor::<f32>("x").unwrap();
    assert_eq!(empty.get(&data, 0), None);
}

#[test]
#[ignore = "needs the public test data"]
fn data_a_lidar_scan_is_rewritten_in_the_other_byte_order_and_back() {
    fn convert(from: (&PointCloud2Info, &[u8]), to: &PointCloud2Info) -> Vec<u8> {
        fn field<N: Number>(
            name: &str,
            (info, data): (&PointCloud2Info, &[u8]),
            (to, out): (&PointCloud2Info, &mut [u8]),
        ) {
            let field = to.accessor::<N>(name).unwrap();
            for (point, value) in info.values(name, data).unwrap().enumerate() {
                field.set(out, point, value).unwrap();
            }
        }
        let mut out = vec![0; from.1.len()];
        for name in ["x", "y", "z", "intensity"] {
            field::<f32>(name, from, (to, &mut out));
        }
        field::<u16>("ring", from, (to, &mut out));
        field::<f64>("timestamp", from, (to, &mut out));
        out
    }

    // The layout, the place of the points and the expected values were read with Python's `struct`.
    let file = fs::read(data_file("pointcloud2.cdr")).unwrap();
    let points = &file[196..][..64_000 * 26];
    use DataType::{F32, F64, U16};
    let fields = [("x", 0, F32), ("y", 4, F32), ("z", 8, F32), ("intensity", 12, F32)];
    let fields = fields.into_iter().chain([("ring", 16, U16), ("timestamp", 18, F64)]);
    let fields = Vec::from_iter(fields.map(|(name, at, kind)| PointField::new(name, at, kind)));
    let mut little = PointCloud2Info::new(64_000, 26, fields);
    let mut big = little.clone();
    (little.big_endian, big.big_endian) = (false, true);

    let swapped = convert((&little, points), &big);
    assert_eq!(swapped[12_345 * 26 + 18..][..8], 1714506077.260569f64.to_be_bytes());
    assert_eq!(big.accessor("x").unwrap().get(&swapped, 63_999), Some(-0.025587788f32));
    assert!(convert((&big, &swapped), &little) == points);
}
