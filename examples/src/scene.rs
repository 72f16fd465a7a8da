//! A picture to filter: a sunset over hills, with sensor noise to remove and edges to keep.

/// The scene as RGB8 rows without padding. The same size always gives the same bytes.
pub fn generate(width: u32, height: u32) -> Vec<u8> {
    let (w, h) = (width as f32, height as f32);
    let ridges: Vec<_> = (0..width).map(|x| ridges(x as f32 / w)).collect();
    let mut pixels = Vec::with_capacity(3 * width as usize * height as usize);
    for y in 0..height {
        let down = y as f32 / h;
        for (x, ridges) in (0..width).zip(&ridges) {
            let from_sun = ((x as f32 - 0.68 * w) / h).powi(2) + (down - 0.36).powi(2);
            let colour = match ridges.iter().position(|&ridge| down > ridge) {
                Some(hill) => HILLS[hill],
                None if from_sun < 0.012 => [240.0, 225.0, 150.0],
                None => [50.0 + 300.0 * down, 90.0 + 110.0 * down, 190.0 - 130.0 * down],
            };
            let noise = noise(x, y);
            pixels.extend([0, 1, 2].map(|channel| (colour[channel] + noise[channel]) as u8));
        }
    }
    pixels
}

/// The colours of the hills, nearest first.
const HILLS: [[f32; 3]; 3] = [[25.0, 60.0, 40.0], [55.0, 100.0, 85.0], [110.0, 105.0, 150.0]];

/// How far down the picture each hill begins, `across` of the way from left to right.
fn ridges(across: f32) -> [f32; 3] {
    [(0.82, 5.0), (0.67, 8.0), (0.52, 13.0)].map(|(level, waves): (f32, f32)| {
        let angle = waves * (across + level);
        level + 0.05 * angle.sin() + 0.015 * (3.7 * angle).sin()
    })
}

/// Up to 16 levels either way in each channel, from a hash of the position.
fn noise(x: u32, y: u32) -> [f32; 3] {
    let mut hash = u64::from(y) << 32 | u64::from(x);
    for _ in 0..3 {
        hash = (hash ^ hash >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    [59, 51, 43].map(|shift| (hash >> shift & 31) as f32 - 15.5)
}
