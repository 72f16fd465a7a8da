//! Both versions of the filter against its definition, written out the slow way.

use cudarc::driver::CudaContext;
use hazcat_examples::{Shape, filter, scene};

/// Smaller than the window, around the CPU's runs and the GPU's tiles, and enough for threads.
const SIZES: [(u32, u32); 12] = [
    (1, 1),
    (1, 7),
    (7, 1),
    (2, 2),
    (2, 3),
    (3, 2),
    (31, 33),
    (32, 32),
    (33, 34),
    (64, 5),
    (65, 4),
    (257, 131),
];
const UNTOUCHED: u8 = 0xa5;

fn reflect(mut i: i64, len: u32) -> usize {
    let last = i64::from(len) - 1;
    while last > 0 && !(0..=last).contains(&i) {
        i = if i < 0 { -i } else { 2 * last - i };
    }
    i.clamp(0, last) as usize
}

/// The exact result for one pixel, before rounding.
fn definition(src: &[u8], shape: &Shape, x: i64, y: i64) -> [f64; 3] {
    let pixel = |x, y| {
        let start = reflect(y, shape.height) * shape.step as usize + 3 * reflect(x, shape.width);
        [0, 1, 2].map(|channel| f64::from(src[start + channel]))
    };
    let (centre, mut sums, mut total) = (pixel(x, y), [0.0; 3], 0.0);
    for dy in -2..=2 {
        for dx in (-2..=2).filter(|dx| dx * dx + dy * dy <= 4) {
            let other = pixel(x + dx, y + dy);
            let distance: f64 = (0..3).map(|c| (other[c] - centre[c]).abs()).sum();
            let weight = (-(distance.powi(2) + (dx * dx + dy * dy) as f64) / 5000.0).exp();
            sums = [0, 1, 2].map(|c| sums[c] + weight * other[c]);
            total += weight;
        }
    }
    sums.map(|sum| sum / total)
}

fn check(filter: impl Fn(&[u8], &mut [u8], &Shape)) {
    for ((width, height), padding) in SIZES.into_iter().flat_map(|size| [(size, 0), (size, 7)]) {
        let (shape, row) = (Shape { width, height, step: 3 * width + padding }, 3 * width as usize);
        let mut src = vec![0xff; shape.bytes()];
        let scene = scene::generate(width, height);
        for (padded, packed) in src.chunks_mut(shape.step as usize).zip(scene.chunks(row)) {
            padded[..row].copy_from_slice(packed);
        }
        let mut dst = vec![UNTOUCHED; shape.bytes() + 256];
        filter(&src, &mut dst, &shape);

        let (image, after) = dst.split_at(shape.bytes());
        assert!(after.iter().all(|&byte| byte == UNTOUCHED), "{shape:?}: wrote past the end");
        for (y, line) in (0..).zip(image.chunks(shape.step as usize)) {
            assert!(line[row..].iter().all(|&byte| byte == UNTOUCHED), "{shape:?}: wrote padding");
            for (x, got) in (0..).zip(line[..row].chunks(3)) {
                let exact = definition(&src, &shape, x, y);
                let rounded = (0..3).all(|c| (f64::from(got[c]) - exact[c]).abs() < 0.501);
                assert!(rounded, "{shape:?} at ({x}, {y}): {got:?} instead of {exact:?}");
            }
        }
    }
    for (width, height) in [(0, 0), (0, 3), (3, 0)] {
        let mut dst = [UNTOUCHED; 9];
        filter(&[0; 9], &mut dst, &Shape::packed(width, height));
        assert_eq!(dst, [UNTOUCHED; 9]);
    }
}

#[test]
fn the_cpu_loop_follows_the_definition() {
    check(filter::cpu);
}

#[test]
#[should_panic(expected = "does not fit a buffer of 11 bytes")]
fn the_cpu_loop_refuses_a_short_buffer() {
    filter::cpu(&[0; 12], &mut [0; 11], &Shape::packed(2, 2));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kernel_follows_the_definition() {
    let stream = CudaContext::new(0).unwrap().default_stream();
    let gpu = filter::Gpu::new(&stream).unwrap();
    check(|src, dst, shape| {
        let input = stream.clone_htod(src).unwrap();
        let mut output = stream.clone_htod(&*dst).unwrap();
        // SAFETY: these are two allocations that `check` sized for `shape`, on the kernel's stream.
        unsafe { gpu.launch(&input, &mut output, shape) }.unwrap();
        stream.memcpy_dtoh(&output, dst).unwrap();
        stream.synchronize().unwrap();
    });
}
