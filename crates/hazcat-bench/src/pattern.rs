//! What messages hold, so that a receiver can tell that it got the right bytes.

use anyhow::{Result, ensure};

/// The bytes that every message has written and checked: one cache line.
const LINE: usize = 64;

#[inline]
fn line(number: u64) -> [u8; LINE] {
    let mut line = [0; LINE];
    for (word, index) in line.as_chunks_mut::<8>().0.iter_mut().zip(1..) {
        *word = (number << 4 | index).to_le_bytes();
    }
    line
}

/// Marks the first line of `bytes` as message `number`, or every line if `whole`.
#[inline]
pub fn write(bytes: &mut [u8], number: u64, whole: bool) {
    let line = line(number);
    let mut done = bytes.len().min(LINE);
    match bytes.first_chunk_mut() {
        Some(first) => *first = line,
        None => bytes.copy_from_slice(&line[..done]),
    }
    while whole && done < bytes.len() {
        let more = done.min(bytes.len() - done);
        bytes.copy_within(..more, done);
        done += more;
    }
}

/// The number that [`write()`] marked `bytes` with, unless they are damaged.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |word| u64::from_le_bytes(*word) >> 4)
}

/// Fails unless `bytes` are as [`write()`] left them.
#[inline]
pub fn check(bytes: &[u8], number: u64, whole: bool) -> Result<()> {
    let line = line(number);
    let right = match bytes.split_first_chunk() {
        Some((first, rest)) => *first == line && (!whole || *rest == bytes[..rest.len()]),
        None => line.starts_with(bytes),
    };
    ensure!(right, "message {number} was lost, reordered or damaged");
    Ok(())
}

/// A checksum that depends on every byte and its place, at about the speed of memory.
pub fn digest(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    let start = (bytes.len() as u64, 0u64);
    let (sum, sums) =
        words.chain(rest.iter().map(|&byte| byte.into())).fold(start, |(a, b), word| {
            let a = a.wrapping_add(word);
            (a, b.rotate_left(1).wrapping_add(a))
        });
    sum ^ sums.rotate_left(32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_message_or_any_damaged_byte_is_noticed() {
        for len in [4, 64, 65, 1000] {
            let mut bytes = vec![0; len];
            assert!(check(&bytes, 0, false).is_err());
            write(&mut bytes, 9, true);
            check(&bytes, 9, true).unwrap();
            assert!(check(&bytes, 8, false).is_err());
            for index in 0..len {
                let mut damaged = bytes.clone();
                damaged[index] ^= 1;
                assert!(check(&damaged, 9, true).is_err());
                assert_ne!(digest(&damaged), digest(&bytes));
            }
        }
    }

    #[test]
    fn the_digest_depends_on_order() {
        assert_ne!(digest(&[[1; 8], [2; 8]].concat()), digest(&[[2; 8], [1; 8]].concat()));
    }
}
