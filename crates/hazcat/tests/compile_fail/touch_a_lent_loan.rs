use std::time::Duration;

use hazcat::{Lender, LoanMut, Part};

fn through_the_loan(mut lender: Lender<[u8]>, mut loan: LoanMut<[u8]>) {
    let _round = lender.lend(loan, [("worker", 0..1)]).unwrap();
    loan[0] = 1;
}

fn through_an_earlier_reference(mut lender: Lender<[u8]>, mut loan: LoanMut<[u8]>) {
    let bytes = loan.data_mut();
    let _round = lender.lend(loan, [("worker", 0..1)]).unwrap();
    bytes[0] = 1;
}

fn after_the_round(mut lender: Lender<[u8]>, loan: LoanMut<[u8]>) {
    let mut round = lender.lend(loan, [("worker", 0..1)]).unwrap();
    let own = round.data_mut(1..2).unwrap();
    let _whole = round.wait(Duration::MAX).unwrap();
    own[0] = 1;
}

fn after_giving_it_back(mut part: Part<[u8]>) {
    let bytes = part.loan.data_mut();
    part.finish();
    bytes[0] = 1;
}

fn main() {}
