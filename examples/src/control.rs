//! A control law of the size of a tokamak's: 96 inputs, 64 outputs, and a matrix of gains.

/// What the sensors read.
pub type Input = [i16; 96];
/// What the actuators are told.
pub type Output = [i16; 64];

/// The same law as kernels, each for one block of [`THREADS`] threads.
///
/// `control(hazcat::Channel)` stays resident, and `control_once(const short* in, short* out)`
/// answers one sample.
pub const PTX: &str = include_str!("control.ptx");
/// The size of the kernels' block.
pub const THREADS: u32 = 128;

/// Each output undoes half of its own input, and is weakly coupled to the others.
pub fn law(input: &Input) -> Output {
    std::array::from_fn(|row| {
        let terms = input.iter().enumerate().map(|(column, &x)| gain(row, column) * i32::from(x));
        // A row's gains come to less than 256 in size, so this fits.
        (terms.sum::<i32>() / 256) as i16
    })
}

/// In 256ths.
fn gain(row: usize, column: usize) -> i32 {
    ((row + 2 * column) % 3) as i32 - 1 - if row == column { 128 } else { 0 }
}
