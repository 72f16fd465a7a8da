//! Makes records of the `test_msgs` that ROS has installed, and lists every record for the tests.

use std::{env, fs, path::Path};

use hazcat_cdr::{Catalog, build};

fn main() {
    println!("cargo::rerun-if-env-changed=AMENT_PREFIX_PATH");
    let prefixes = env::var_os("AMENT_PREFIX_PATH").unwrap_or_default();
    let mut found = env::split_paths(&prefixes).map(|prefix| prefix.join("share/test_msgs"));
    let found = found.find(|directory| directory.exists());
    let directory = found.expect("this needs a ROS 2 with `test_msgs`; run it with `scripts/ros`");
    let tests = Catalog::standard().with_package("test_msgs", directory);
    build::write(&tests, "test_msgs.rs");

    let mut calls = String::new();
    for (catalog, root) in [(Catalog::standard(), "hazcat::ros"), (tests, "crate")] {
        for name in catalog.names().unwrap() {
            let parts: Vec<_> = name.split('/').collect();
            let (package, own) = (parts[0], parts[2].replace('_', ""));
            calls += &format!("visitor.visit::<{root}::{package}::{own}>({name:?});\n");
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("all.rs"), format!("{{{calls}}}"))
        .unwrap();
}
