use hazcat::Message;

#[derive(Message)]
struct Reordered {
    a: u32,
}

#[derive(Message)]
#[repr(C)]
struct Padded {
    flag: u8,
    value: u32,
}

#[derive(Message)]
#[repr(C, align(16))]
struct PaddedAtTheEnd {
    value: u64,
}

#[derive(Message)]
#[repr(C)]
struct Generic<T>(T);

#[derive(Message)]
#[repr(C)]
enum Choice {
    A,
}

#[derive(Message)]
#[repr(C)]
struct Mutable(std::sync::atomic::AtomicU32);

#[derive(Message)]
#[repr(C)]
struct Truth(bool);

#[derive(Message)]
#[repr(C)]
struct Pointing(&'static u8);

fn main() {}
