//! Makes the records of `hazcat::ros`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "ros")]
    hazcat_cdr::build::write(&hazcat_cdr::Catalog::standard(), "ros.rs");
}
