use hazcat::{Image, Subscriber};

fn after_drop(mut subscriber: Subscriber<Image>) -> u8 {
    let loan = subscriber.recv().unwrap();
    let pixels = loan.data();
    drop(loan);
    pixels[0]
}

fn past_the_scope(subscriber: &mut Subscriber<[u8]>) -> &[u8] {
    let loan = subscriber.recv().unwrap();
    &loan
}

fn main() {}
