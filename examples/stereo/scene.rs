//! A scene of known depth: two speckled panels before a wall, under a blank sky.
//!
//! The nearer panel rises into the sky and the speckles change with each frame. So the number of
//! points changes too, and frames of different moments do not match.

use std::ops::Range;

use crate::topics::Calibration;

/// A rectangle that faces the cameras. All is in metres, in the left camera's frame.
struct Panel {
    x: Range<f32>,
    y: Range<f32>,
    z: f32,
}

const SKY: u8 = 230;
/// Pixels from one speckle to the next.
const GRAIN: f32 = 3.0;

/// The nearest first.
fn panels(frame: u32) -> [Panel; 3] {
    let top = -0.1 - 0.04 * (frame % 10) as f32;
    [
        Panel { x: -0.35..0.05, y: top..0.3, z: 1.5 },
        Panel { x: 0.3..0.85, y: -0.2..0.5, z: 2.0 },
        Panel { x: -9.0..9.0, y: -0.5..9.0, z: 3.0 },
    ]
}

/// Draws what a camera sees that stands `offset` metres to the right of the left one.
pub fn render(pixels: &mut [u8], rig: &Calibration, offset: f32, frame: u32) {
    let panels = panels(frame);
    let slope = |pixel: usize, size: u32| (pixel as f32 - size as f32 / 2.0) / rig.focal;
    for (v, row) in pixels.chunks_exact_mut(rig.width as usize).enumerate() {
        for (u, pixel) in row.iter_mut().enumerate() {
            let shade = |panel: &Panel| {
                let x = offset + slope(u, rig.width) * panel.z;
                let y = slope(v, rig.height) * panel.z;
                let scale = rig.focal / panel.z / GRAIN;
                (panel.x.contains(&x) && panel.y.contains(&y))
                    .then(|| speckle(x * scale, y * scale, frame ^ panel.z.to_bits()))
            };
            *pixel = panels.iter().find_map(shade).unwrap_or(SKY);
        }
    }
}

/// Random greys at whole coordinates, blended in between.
fn speckle(x: f32, y: f32, seed: u32) -> u8 {
    let (left, top) = (x.floor(), y.floor());
    let corner = |across: f32, down: f32| {
        let keys = [seed, (left + across) as i32 as u32, (top + down) as i32 as u32];
        let mix = |hash: u32, key: u32| (hash.rotate_left(15) ^ key).wrapping_mul(0x9e37_79b1);
        (mix(keys.into_iter().fold(1, mix), 0) >> 24) as f32
    };
    let blend = |a: f32, b: f32, share: f32| a + (b - a) * share;
    let row = |down| blend(corner(0.0, down), corner(1.0, down), x - left);
    blend(row(0.0), row(1.0), y - top) as u8
}
