//! Recordings against the Python packages `mcap` and `rosbags`, both ways.

use hazcat::{Encoding, Image, ImageInfo, PointCloud2};

use crate::{harness::*, recording::every_kind};

pub fn python(world: &World, script: &str) {
    let python = std::env::var_os("HAZCAT_PYTHON").unwrap_or("python3".into());
    let status = world.program(&python).args(["-c", script]).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{python:?} failed: set HAZCAT_PYTHON to a Python with crates/hazcat-cli/tests/requirements.txt"
    );
}

#[test]
fn python_decodes_the_values_that_were_published() {
    let world = World::new();
    let publishers = every_kind(&world);
    world.run(&format!("record -o all.mcap --count {}", publishers.len()));
    python(&world, include_str!("read_bag.py"));
}

#[test]
fn a_ros_bags_images_and_clouds_play_as_hazcats_own() {
    let world = World::new();
    python(&world, include_str!("write_bag.py"));
    let (mut images, mut clouds) =
        (world.subscriber::<Image>("/image"), world.subscriber::<PointCloud2>("/cloud"));
    world.run("play bag/bag.mcap");
    let (image, cloud) = (next(&mut images), next(&mut clouds));
    assert_eq!((image.info(), image.data()), (&ImageInfo::new(2, 1, Encoding::MONO8), &[7, 8][..]));
    assert_eq!((image.header().stamp(), image.header().frame_id()), (3_000_000_004, "lens"));
    assert_eq!(Vec::from_iter(cloud.info().values::<f32>("x", cloud.data()).unwrap()), [1.5]);
}
