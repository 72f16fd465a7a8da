//! The `hazcat` command.

fn main() {}
