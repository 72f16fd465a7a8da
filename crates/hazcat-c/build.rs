//! Names the shared library. CMakeLists.txt installs it under that name.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhazcat.so.1");
    // A plugin that uses it may be unloaded, but its handlers for `fork` and `exit` stay registered.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
