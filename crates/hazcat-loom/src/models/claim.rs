//! Who copies a message into a domain.

use super::check;
use crate::{
    queue::{Claim, ClaimBoard},
    sync::Words,
};

const ROWS: u8 = 4;
const CLAIMS: u64 = 2;

fn reader(row: u8) -> u64 {
    100 + u64::from(row)
}

fn board() -> ClaimBoard {
    let words = Words::writable(ClaimBoard::words(ROWS.into(), CLAIMS as usize));
    let board = ClaimBoard::new(words, ROWS.into());
    (0..ROWS).for_each(|row| board.assign(row, reader(row), 1, 0));
    board
}

fn claim(board: &ClaimBoard, position: u64, row: u8, broken: Option<Claim>) -> Result<(), Claim> {
    board.claim(position, (row, reader(row)), 0, broken)
}

/// All but the reader in row 0 claim at once. One must win, and the others must learn who.
fn contend(board: &ClaimBoard, position: u64, broken: Option<Claim>) {
    let spawn = |row| {
        let board = board.clone();
        (row, loom::thread::spawn(move || claim(&board, position, row, broken)))
    };
    let threads: Vec<_> = (1..ROWS).map(spawn).collect();
    let (mut winners, mut named) = (Vec::new(), Vec::new());
    for (row, thread) in threads {
        match thread.join().unwrap() {
            Ok(()) => winners.push(reader(row)),
            Err(claim) => named.push(board.claimer(claim)),
        }
    }
    assert_eq!(winners.len(), 1, "a message is copied by {winners:?}");
    assert!(named.iter().all(|&name| name == Some(winners[0])), "a loser awaits the wrong reader");
}

#[test]
fn a_claim_has_one_winner() {
    check(|| contend(&board(), 0, None));
}

#[test]
fn a_claim_over_the_last_lap_has_one_winner() {
    check(|| {
        let board = board();
        claim(&board, 0, 0, None).unwrap();
        contend(&board, CLAIMS, None);
    });
}

#[test]
fn a_broken_claim_is_retaken_by_one() {
    check(|| {
        let board = board();
        claim(&board, 0, 0, None).unwrap();
        let broken = claim(&board, 0, 1, None).unwrap_err();
        contend(&board, 0, Some(broken));
    });
}
