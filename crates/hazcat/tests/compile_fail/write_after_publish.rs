use hazcat::{Publisher, Subscriber};

fn through_the_loan(mut out: Publisher<u32>) {
    let mut loan = out.loan().unwrap();
    out.publish(loan).unwrap();
    *loan = 1;
}

fn through_a_reference(mut out: Publisher<[u8]>) {
    let mut loan = out.loan_slice(1).unwrap();
    let bytes = loan.data_mut();
    out.publish(loan).unwrap();
    bytes[0] = 1;
}

fn as_a_subscriber(mut subscriber: Subscriber<u32>) {
    let loan = subscriber.recv().unwrap();
    *loan = 1;
}

fn main() {}
