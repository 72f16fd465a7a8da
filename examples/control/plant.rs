//! A simulated plant of 64 modes, each of which grows by an eighth a step unless it is held down.

use std::array;

use hazcat_examples::control::{Input, Output};

pub struct Plant([i16; 64]);

impl Plant {
    /// A plant that has just been knocked, differently for each seed.
    pub fn disturbed(seed: u32) -> Self {
        let noise =
            |mode| (seed ^ (mode as u32) << 16).wrapping_add(1).wrapping_mul(0x9e37_79b9) >> 18;
        Self(array::from_fn(|mode| noise(mode) as i16 - 8192))
    }

    /// A sensor on each mode, and one between each pair.
    pub fn readings(&self) -> Input {
        array::from_fn(|sensor| match sensor.checked_sub(64) {
            None => self.0[sensor],
            Some(pair) => self.0[2 * pair].midpoint(self.0[2 * pair + 1]),
        })
    }

    pub fn step(&mut self, forces: &Output) {
        for (mode, &force) in self.0.iter_mut().zip(forces) {
            *mode = mode.saturating_add(*mode / 8).saturating_add(force);
        }
    }

    /// How far the worst mode is from rest.
    pub fn error(&self) -> u16 {
        self.0.iter().map(|mode| mode.unsigned_abs()).fold(0, u16::max)
    }
}
