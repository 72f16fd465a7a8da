//! Who copies a message into a domain.

use super::check;
use crate::{
    queue::{Board, Claim},
    sync::Words,
};

const SEATS: u8 = 4;
const CLAIMS: u64 = 2;

fn reader(seat: u8) -> u64 {
    100 + u64::from(seat)
}

fn board() -> Board {
    let words = Words::writable(Board::words(SEATS.into(), CLAIMS as usize));
    let board = Board::new(words, SEATS.into());
    (0..SEATS).for_each(|seat| board.assign(seat, reader(seat), 1, 0));
    board
}

fn claim(board: &Board, position: u64, seat: u8, broken: Option<Claim>) -> Result<(), Claim> {
    board.claim(position, (seat, reader(seat)), 0, broken)
}

/// All but the reader in seat 0 claim at once. One must win, and the others must learn who.
fn contend(board: &Board, position: u64, broken: Option<Claim>) {
    let spawn = |seat| {
        let board = board.clone();
        (seat, loom::thread::spawn(move || claim(&board, position, seat, broken)))
    };
    let threads: Vec<_> = (1..SEATS).map(spawn).collect();
    let (mut winners, mut named) = (Vec::new(), Vec::new());
    for (seat, thread) in threads {
        match thread.join().unwrap() {
            Ok(()) => winners.push(reader(seat)),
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
