//! The filter as a threaded loop.

use std::{array, sync::LazyLock, thread};

use crate::Shape;

const RADIUS: usize = 2;
const DIAMETER: usize = 2 * RADIUS + 1;
const SIGMA_COLOUR: f32 = 50.0;
const SIGMA_SPACE: f32 = 50.0;

/// The window as (row, column), without its centre.
#[rustfmt::skip]
const NEIGHBOURS: [(usize, usize); 12] = [
                    (0, 2),
            (1, 1), (1, 2), (1, 3),
    (2, 0), (2, 1),         (2, 3), (2, 4),
            (3, 1), (3, 2), (3, 3),
                    (4, 2),
];

/// With fewer pixels than this, starting a thread costs more than it saves.
const PIXELS_PER_THREAD: usize = 16_384;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

static COLOUR_WEIGHTS: LazyLock<[f32; 3 * 255 + 1]> =
    LazyLock::new(|| array::from_fn(|distance| gaussian(distance.pow(2), SIGMA_COLOUR)));

/// Filters `src` into `dst` on all cores.
///
/// # Panics
/// Unless `shape` [fits](Shape::fits) both buffers.
pub fn cpu(src: &[u8], dst: &mut [u8], shape: &Shape) {
    let len = src.len().min(dst.len());
    assert!(shape.fits(len), "{shape:?} does not fit a buffer of {len} bytes");
    if shape.is_empty() {
        return;
    }
    let threads = (shape.bytes() / 3 / PIXELS_PER_THREAD).clamp(1, *CORES);
    let rows = (shape.height as usize).div_ceil(threads);
    let mut bands = dst[..shape.bytes()].chunks_mut(rows * shape.step as usize).enumerate();
    thread::scope(|scope| {
        let own = bands.next();
        for (index, band) in bands {
            scope.spawn(move || filter_band(src, band, index * rows, shape));
        }
        if let Some((_, band)) = own {
            filter_band(src, band, 0, shape);
        }
    });
}

/// Fills `band`, which is the destination from row `top` on.
fn filter_band(src: &[u8], band: &mut [u8], top: usize, shape: &Shape) {
    let mut window: [Row; DIAMETER] = array::from_fn(|_| Row::new(shape));
    for (offset, row) in window[1..].iter_mut().enumerate() {
        row.load(src, top + offset, shape);
    }
    for (y, out) in (top..).zip(band.chunks_mut(shape.step as usize)) {
        window.rotate_left(1);
        window[DIAMETER - 1].load(src, y + DIAMETER - 1, shape);
        filter_row(&window, &mut out[..shape.row_bytes()]);
    }
}

/// Pixels filtered at once: enough for vector instructions, and their sums stay in the cache.
const RUN: usize = 64;

fn filter_row(window: &[Row; DIAMETER], out: &mut [u8]) {
    let colour_weights = &*COLOUR_WEIGHTS;
    let space_weights = NEIGHBOURS.map(|(row, column)| {
        gaussian(row.abs_diff(RADIUS).pow(2) + column.abs_diff(RADIUS).pow(2), SIGMA_SPACE)
    });
    for (x, out) in (0..).step_by(RUN).zip(out.chunks_mut(3 * RUN)) {
        let centre = window[RADIUS].run(x + RADIUS);
        let mut sums = centre.map(|channel| channel.map(f32::from));
        let mut total = [1.0; RUN];
        for ((row, column), space_weight) in NEIGHBOURS.into_iter().zip(space_weights) {
            let other = window[row].run(x + column);
            let mut distances = [0; RUN];
            for (other, centre) in other.into_iter().zip(centre) {
                for i in 0..RUN {
                    distances[i] += u16::from(other[i].abs_diff(centre[i]));
                }
            }
            let weights = distances.map(|distance| colour_weights[usize::from(distance)]);
            for i in 0..RUN {
                let weight = weights[i] * space_weight;
                total[i] += weight;
                sums[0][i] += weight * f32::from(other[0][i]);
                sums[1][i] += weight * f32::from(other[1][i]);
                sums[2][i] += weight * f32::from(other[2][i]);
            }
        }
        for (i, pixel) in out.as_chunks_mut::<3>().0.iter_mut().enumerate() {
            *pixel = array::from_fn(|channel| (sums[channel][i] / total[i] + 0.5) as u8);
        }
    }
}

/// A source row as three planes, with its mirrored borders, and padded to whole runs.
struct Row([Vec<u8>; 3]);

impl Row {
    fn new(shape: &Shape) -> Self {
        let len = (shape.width as usize).next_multiple_of(RUN) + 2 * RADIUS;
        Self(array::from_fn(|_| vec![0; len]))
    }

    /// Loads row `y`, counted from the top of the border.
    fn load(&mut self, src: &[u8], y: usize, shape: &Shape) {
        let start = mirror(y, shape.height as usize) * shape.step as usize;
        let (pixels, _) = src[start..][..shape.row_bytes()].as_chunks::<3>();
        let width = pixels.len();
        for (channel, plane) in self.0.iter_mut().enumerate() {
            for (level, pixel) in plane[RADIUS..].iter_mut().zip(pixels) {
                *level = pixel[channel];
            }
            for x in (0..RADIUS).chain(width + RADIUS..width + 2 * RADIUS) {
                plane[x] = pixels[mirror(x, width)][channel];
            }
        }
    }

    fn run(&self, x: usize) -> [&[u8; RUN]; 3] {
        self.0.each_ref().map(|plane| plane[x..].first_chunk().expect("rows hold whole runs"))
    }
}

/// Maps a position counted from the start of the border to one in `0..len`.
fn mirror(position: usize, len: usize) -> usize {
    let period = (2 * (len - 1)).max(1);
    let folded = position.abs_diff(RADIUS) % period;
    folded.min(period - folded)
}

fn gaussian(squared_distance: usize, sigma: f32) -> f32 {
    (-0.5 * squared_distance as f32 / (sigma * sigma)).exp()
}
