//! Files as people save them, and flags as people mistype them.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use image::codecs::jpeg::JpegEncoder;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageEncoder, ImageFormat, RgbImage};

use crate::harness::{Run, Sandbox, assert_within, filtered_twice, scene};

#[test]
fn grey_alpha_and_16_bit_pngs_are_read() {
    let sandbox = Sandbox::new();
    let colour = DynamicImage::from(scene(23, 17));
    let grey = DynamicImage::from(colour.to_luma8());
    let files: [(DynamicImage, _); 6] = [
        (colour.to_rgba8().into(), &colour),
        (colour.to_rgb16().into(), &colour),
        (colour.to_rgba16().into(), &colour),
        (grey.clone(), &grey),
        (grey.to_luma_alpha8().into(), &grey),
        (grey.to_luma16().into(), &grey),
    ];
    for (file, looks_like) in files {
        file.save(sandbox.path("in.png")).unwrap();
        assert_within(0, &sandbox.filter_file("in.png"), &filtered_twice(&looks_like.to_rgb8()));
    }
}

#[test]
fn a_palette_png_is_read() {
    let sandbox = Sandbox::new();
    let (first, second) = ([200, 40, 90], [180, 60, 100]);
    let mut encoder = png::Encoder::new(fs::File::create(sandbox.path("in.png")).unwrap(), 2, 2);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::One);
    encoder.set_palette([first, second].concat());
    encoder.write_header().unwrap().write_image_data(&[0b0100_0000, 0b1100_0000]).unwrap();

    let looks_like = RgbImage::from_raw(2, 2, [first, second, second, second].concat()).unwrap();
    assert_within(0, &sandbox.filter_file("in.png"), &filtered_twice(&looks_like));
}

#[test]
fn a_jpeg_is_turned_upright() {
    // A big-endian TIFF header and one entry: orientation (0x112) is 6, a quarter turn clockwise.
    const EXIF: &[u8] = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    encoder.set_exif_metadata(EXIF.to_vec()).unwrap();
    scene(40, 24).write_with_encoder(encoder).unwrap();

    let sandbox = Sandbox::new();
    fs::write(sandbox.path("IMG_0001.JPG"), &jpeg).unwrap();
    let upright = image::load_from_memory(&jpeg).unwrap().rotate90().into_rgb8();
    assert_within(0, &sandbox.filter_file("IMG_0001.JPG"), &filtered_twice(&upright));
}

#[test]
fn any_file_name_works() {
    let sandbox = Sandbox::new();
    let image = scene(9, 7);
    let names: [&[u8]; 4] = [b"really a png.jpg", b"no-extension", b"caf\xe9.png", b"sink"];
    for name in names.map(OsStr::from_bytes) {
        image.save_with_format(sandbox.path(name), ImageFormat::Png).unwrap();
        assert_within(0, &sandbox.filter_file(name), &filtered_twice(&image));
    }
}

#[test]
fn the_result_can_replace_its_source() {
    let sandbox = Sandbox::new();
    let name = OsStr::from_bytes(b"caf\xe9.png");
    scene(9, 7).save(sandbox.path(name)).unwrap();
    let mut command = sandbox.command("--device cpu --frames 1 --json");
    command.arg("--image").arg(name).arg("--out").arg(name);
    Run::start(&mut command).finish().assert_report("cpu", 1, 0);
    assert_within(0, &sandbox.image(name), &filtered_twice(&scene(9, 7)));
}

#[test]
fn a_size_scales_the_image() {
    let sandbox = Sandbox::new();
    scene(9, 7).save(sandbox.path("in.png")).unwrap();
    sandbox.run("--image in.png --size 20x30 --frames 1 --json").assert_report("cpu", 1, 0);
    let scaled = imageops::resize(&scene(9, 7), 20, 30, FilterType::Triangle);
    assert_within(0, &sandbox.image("pipeline.png"), &filtered_twice(&scaled));
}

#[test]
fn bad_flags_are_explained() {
    let sandbox = Sandbox::new();
    for size in ["640", "0x10", "10x", "axb", "1x2x3", "99999x99999"] {
        sandbox.run(&format!("--size {size}")).assert_error(&["--size", "such as 3840x2160"]);
    }
    for frames in ["0", "-1", "many", "99999999999"] {
        sandbox.run(&format!("--frames={frames}")).assert_error(&["--frames", "from 1"]);
    }
    sandbox.run("--device tpu").assert_error(&["tpu", "auto, cpu, sim, cuda"]);
    sandbox.run("lens").assert_error(&["lens", "camera, filter1, filter2, sink"]);
    sandbox.run("--device cuda --size 8x8 --json").assert_error(&["no GPU", "--device cpu"]);
}

#[test]
fn bad_images_are_explained_and_an_earlier_result_survives() {
    let sandbox = Sandbox::new();
    scene(64, 64).save(sandbox.path("pipeline.png")).unwrap();
    let png = fs::read(sandbox.path("pipeline.png")).unwrap();
    fs::write(sandbox.path("cut.png"), &png[..png.len() / 2]).unwrap();
    fs::write(sandbox.path("empty.png"), "").unwrap();
    fs::write(sandbox.path("text.jpg"), "not a picture").unwrap();
    fs::write(sandbox.path("other.gif"), "GIF89a").unwrap();
    fs::create_dir(sandbox.path("folder")).unwrap();
    for name in ["missing.png", "cut.png", "empty.png", "text.jpg", "other.gif", "folder"] {
        sandbox.run(&format!("--json --image {name}")).assert_error(&[name, "PNG or JPEG"]);
    }
    assert_eq!(fs::read(sandbox.path("pipeline.png")).unwrap(), png);
}

#[test]
fn a_bad_destination_is_refused_before_the_run() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("folder")).unwrap();
    for (name, cure) in [
        ("missing/out.png", "--out"),
        ("missing/", "--out"),
        ("folder", "--out"),
        ("out.jpg", "end in .png"),
    ] {
        let args = format!("--size 8x8 --frames 4000000000 --json --out {name}");
        sandbox.run(&args).assert_error(&[name, cure]);
    }
}
