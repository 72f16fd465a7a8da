//! A node's work on the CPU.

use anyhow::Result;
use hazcat_examples::{Shape, filter};

use super::Processor;
use super::graph::Work;
use crate::executor::{Load, busy};
use crate::pattern;

pub struct Cpu;

impl Processor for Cpu {
    type Buffer = [u8];
    type Owned = Vec<u8>;

    fn store(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    fn work(&self, work: Work, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        match work {
            Work::Relay => output.copy_from_slice(inputs[0]),
            Work::Filter { width, height } => {
                filter::cpu(inputs[0], output, &Shape::packed(width, height));
            }
            Work::Mix => mix(inputs, output),
            Work::Busy { steps, .. } => {
                mix(inputs, output);
                busy(Load { blocks: 1, steps });
            }
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn digest(&self, buffer: &[u8]) -> Result<u64> {
        Ok(pattern::digest(buffer))
    }
}

/// Gives exactly what `mix.cu` gives. It goes block by block, so that it writes the output once.
fn mix(inputs: &[&[u8]], output: &mut [u8]) {
    const BLOCK: usize = 1024;
    for (index, block) in output.as_chunks_mut::<4>().0.chunks_mut(BLOCK).enumerate() {
        let mut sums = [0u32; BLOCK];
        for input in inputs {
            let input = input.as_chunks::<4>().0;
            let mut done = 0;
            while done < block.len() {
                let words = &input[(index * BLOCK + done) % input.len()..];
                for (sum, word) in sums[done..].iter_mut().zip(words) {
                    *sum = sum.wrapping_add(u32::from_le_bytes(*word));
                }
                done += words.len();
            }
        }
        for (word, sum) in block.iter_mut().zip(sums) {
            *word = (sum ^ sum >> 15).wrapping_add(0x9e37_79b9).to_le_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixing_by_blocks_equals_mixing_by_words() {
        let mut rng = fastrand::Rng::with_seed(1);
        let inputs = [3, 1500, 4000].map(|len| (0..len).map(|_| rng.u32(..)).collect::<Vec<_>>());
        let bytes =
            |words: &Vec<u32>| words.iter().flat_map(|w| w.to_le_bytes()).collect::<Vec<_>>();
        let expected = (0..2500).map(|i| {
            let sum =
                inputs.iter().fold(0u32, |sum, words| sum.wrapping_add(words[i % words.len()]));
            (sum ^ sum >> 15).wrapping_add(0x9e37_79b9)
        });
        let mut output = vec![0; 4 * 2500];
        mix(&inputs.each_ref().map(bytes).each_ref().map(Vec::as_slice), &mut output);
        assert_eq!(output, bytes(&expected.collect()));
    }
}
