//! The info of every built-in kind. What passes a kind's `check` must lie within the body.

use std::fmt::Debug;

use proptest::{prelude::*, sample::select};

use super::{Damage, config, damage, noise, text, word};
use crate::{
    DataType, Image, ImageInfo, Info, Kind, Plane, PointCloud2, PointCloud2Info, PointField,
    Tensor, TensorInfo, Untyped,
};

const ENCODINGS: &[&str] = &[
    "rgb8",
    "mono8",
    "rgba16",
    "nv12",
    "nv24",
    "i420",
    "uyvy",
    "32FC3",
    "64FC65535",
    "8UC0",
    "jpeg",
    "",
];

fn small() -> impl Strategy<Value = u32> {
    prop_oneof![3 => 0..12u32, 1 => word().prop_map(|word| word as u32)]
}

fn data_type() -> impl Strategy<Value = DataType> {
    select(&[DataType::U8, DataType::I16, DataType::Bf16, DataType::F32, DataType::F64][..])
}

prop_compose! {
    pub(super) fn image()(
        (width, height, encoding) in (small(), small(), select(ENCODINGS)),
        planes in prop::collection::vec((word(), small(), small()), 0..4),
        step in prop::option::of(small()),
    ) -> ImageInfo {
        let mut info = ImageInfo::new(width, height, encoding.parse().unwrap());
        let planes = planes.into_iter().map(|(offset, step, rows)| Plane { offset, step, rows });
        info = info.clone().with_planes(&Vec::from_iter(planes)).unwrap_or(info);
        info.step = step.unwrap_or(info.step);
        info
    }
}

prop_compose! {
    fn cloud()(
        (width, height, point_step) in (small(), small(), prop_oneof![small(), 16..40u32]),
        row_step in prop::option::of(small()),
        fields in prop::collection::vec((text(), small(), data_type(), 0..3u32), 0..3),
        big_endian: bool,
    ) -> PointCloud2Info {
        let field = |(name, offset, data_type, count)| PointField { name, offset, data_type, count };
        let info = PointCloud2Info::new(width, point_step, Vec::from_iter(fields.into_iter().map(field)));
        PointCloud2Info { height, big_endian, row_step: row_step.unwrap_or(info.row_step), ..info }
    }
}

prop_compose! {
    fn tensor()(
        data_type in data_type(),
        axes in prop::collection::vec((word(), word()), 0..=8),
        strided: bool,
    ) -> TensorInfo {
        let (shape, strides): (Vec<_>, Vec<_>) =
            axes.into_iter().map(|(size, stride)| (size as usize, stride as usize)).unzip();
        let info = TensorInfo::new(data_type, &shape).unwrap();
        if strided { info.with_strides(&strides).unwrap() } else { info }
    }
}

pub(super) fn encoded(info: &impl Info) -> Vec<u8> {
    let mut bytes = Vec::new();
    info.encode(&mut bytes);
    bytes
}

/// Sends `info` to a reader that last had `old`, and returns it with the shortest body that passes.
fn receive<K: Kind<Info: PartialEq + Debug>>(
    info: &K::Info,
    mut old: K::Info,
    damage: Option<Damage>,
) -> Option<(K::Info, usize)> {
    let bytes = damage.as_ref().map_or_else(|| encoded(info), |damage| damage.to(encoded(info)));
    let fresh = K::Info::decode(&bytes).ok();
    assert!(damage.is_some() || fresh.as_ref() == Some(info), "{info:?} came back as {fresh:?}");
    let reused = old.decode_over(&bytes).is_ok().then(|| old.clone());
    assert_eq!(reused, fresh, "the last message's info shows through");
    // A failure must not spoil the next message either.
    old.decode_over(&encoded(info)).unwrap();
    assert_eq!(&old, info);

    let fresh = fresh?;
    let len = K::len(&fresh).unwrap_or(0);
    assert!(len == 0 || K::check(&fresh, len - 1).is_err(), "{fresh:?} passes with a short body");
    K::check(&fresh, len).is_ok().then_some((fresh, len))
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn an_image_lies_within_its_body(
        info in image(), old in image(), damage in prop::option::of(damage()),
    ) {
        let Some((info, len)) = receive::<Image>(&info, old, damage) else { return Ok(()) };
        for Plane { offset, step, rows } in info.planes() {
            prop_assert!(u128::from(offset) + u128::from(step) * u128::from(rows) <= len as u128);
        }
        // Programs walk the first plane by the image's own step and height.
        let packed = ImageInfo::new(info.width, info.height, info.encoding.clone());
        if packed.planes().len() > 0 {
            let first = u128::from(info.planes().next().unwrap().offset);
            let end = first + u128::from(info.step) * u128::from(info.height);
            prop_assert!(packed.step <= info.step && end <= len as u128, "{info:?} in {len} bytes");
        }
    }

    #[test]
    fn a_cloud_lies_within_its_body(
        info in cloud(), old in cloud(), damage in prop::option::of(damage()),
    ) {
        let received = receive::<PointCloud2>(&info, old, damage);
        let Some((info, len)) = received.filter(|(_, len)| *len < 1 << 16) else { return Ok(()) };
        let (body, points) = (vec![0; len], info.width as usize * info.height as usize);
        for PointField { name, data_type, .. } in &*info.fields {
            let read = match data_type {
                DataType::U8 => info.values::<u8>(name, &body)?.map(f64::from).filter(|&v| v == 0.0).count(),
                DataType::F64 => info.values::<f64>(name, &body)?.filter(|&v| v == 0.0).count(),
                _ => continue,
            };
            prop_assert_eq!(read, points);
        }
    }

    #[test]
    fn a_tensor_lies_within_its_body(
        info in tensor(), old in tensor(), damage in prop::option::of(damage()),
    ) {
        let Some((info, len)) = receive::<Tensor>(&info, old, damage) else { return Ok(()) };
        prop_assert_eq!(info.shape().len(), info.strides().len());
        if !info.shape().contains(&0) {
            let axes = info.shape().iter().zip(info.strides());
            let last: usize = axes.map(|(size, stride)| (size - 1) * stride).sum();
            prop_assert!((last + 1) * info.data_type().size() <= len);
        }
    }

    #[test]
    fn plain_info_is_exactly_its_bytes(bytes in noise(14), old in noise(14)) {
        let plain = <[u32; 3] as Info>::decode(&bytes).ok();
        prop_assert_eq!(plain.as_ref().map(encoded), (bytes.len() == 12).then(|| bytes.clone()));
        prop_assert_eq!(receive::<Untyped>(&bytes, old, None), Some((bytes, 0)));
    }

    #[test]
    fn a_struct_has_a_body_of_exactly_one(len in word()) {
        let len = len as usize;
        prop_assert_eq!(<u64 as Kind>::check(&(), len).is_ok(), len == 1);
        prop_assert_eq!(u64::message_type().check_bytes(len).is_ok(), len == 8);
    }
}
