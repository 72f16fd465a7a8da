use hazcat::{Image, InfoOnly, Loan, LoanMut, cuda::Cuda, sim::Sim};

fn read(image: Loan<Image, Cuda>, number: Loan<u32, Sim>) {
    let _ = image.data();
    let _ = *number;
}

fn write(mut image: LoanMut<Image, Cuda>, bytes: LoanMut<[u8], Cuda>) {
    let _ = image.data_mut();
    let _ = bytes[0];
}

fn without_a_body(image: Loan<Image, InfoOnly>) {
    let _ = image.data();
}

fn main() {}
