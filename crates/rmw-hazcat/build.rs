//! Binds to the headers of the ROS 2 that is sourced, and compiles the C++ helpers.
//!
//! With `RMW_HAZCAT_BINDINGS`, it takes saved bindings from that file instead. That is enough to
//! check the code for a release that is not installed, but not to link it.

use std::{env, fs, path::PathBuf};

const RELEASES: [&str; 4] = ["humble", "jazzy", "kilted", "lyrical"];

const PACKAGES: [&str; 6] = [
    "rcutils",
    "rmw",
    "rosidl_dynamic_typesupport",
    "rosidl_runtime_c",
    "rosidl_typesupport_interface",
    "rosidl_typesupport_introspection_c",
];

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn main() {
    let release = variable("ROS_DISTRO").expect("source ROS 2 first, or build with `scripts/ros`");
    assert!(RELEASES.contains(&&*release), "ROS_DISTRO is {release}; use one of {RELEASES:?}");
    println!("cargo::rustc-check-cfg=cfg(ros, values(\"{}\"))", RELEASES.join("\", \""));
    println!("cargo::rustc-check-cfg=cfg(saved_bindings)");
    println!("cargo::rustc-cfg=ros=\"{release}\"");
    println!("cargo::rustc-env=BUILT_FOR={release}");

    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("bindings.rs");
    if let Some(saved) = variable("RMW_HAZCAT_BINDINGS") {
        println!("cargo::rustc-cfg=saved_bindings");
        let text = fs::read_to_string(&saved).expect("cannot read RMW_HAZCAT_BINDINGS");
        // rclrs saves them without `Copy`, which bindgen derives by default.
        let text = text.replace("Debug, Clone", "Debug").replace("derive(", "derive(Clone, Copy, ");
        fs::write(out, text).unwrap();
        return;
    }

    let prefixes =
        Vec::from_iter(env::split_paths(&variable("AMENT_PREFIX_PATH").unwrap_or_default()));
    let folders =
        prefixes.iter().flat_map(|prefix| PACKAGES.map(|it| prefix.join("include").join(it)));
    bindgen::builder()
        .header("src/ros.h")
        .clang_args(folders.map(|folder| format!("-I{}", folder.display())))
        .allowlist_item("(rmw|rcutils|rosidl|RMW)_.*")
        .blocklist_function("rcutils_log.*")
        // A C enum may hold any number, which a Rust enum may not.
        .default_enum_style(bindgen::EnumVariation::NewType {
            is_bitfield: false,
            is_global: false,
        })
        .generate_comments(false)
        .layout_tests(false)
        .generate()
        .expect("cannot read ROS's headers; source ROS 2, and install libclang-dev")
        .write_to_file(out)
        .unwrap();

    println!("cargo::rerun-if-changed=src/ros.h");
    println!("cargo::rerun-if-changed=src/message/containers.cpp");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .file("src/message/containers.cpp")
        .compile("containers");
    for prefix in &prefixes {
        println!("cargo::rustc-link-search=native={}", prefix.join("lib").display());
    }
    for library in ["rmw", "rcutils", "rosidl_runtime_c"] {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
    // ROS unloads its middleware at shutdown, but handlers for `fork` and `exit` stay registered.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
