//! rclpy's scenarios across `hazcat link`. Each has its other processes on a second machine.

use std::env;

use crate::{
    launch::{Running, python, run},
    machines::{Machines, address},
};

fn play(function: &str) {
    let hazcat = env::current_exe().unwrap().parent().unwrap().with_file_name("hazcat");
    assert!(hazcat.exists(), "no {hazcat:?}: first run `cargo build --bins`");
    let machines = Machines::new();
    let link = |machine, side| {
        let endpoint = format!("tcp/{}:7447", address(0, 1));
        Running::start(machines.command(machine, &hazcat).args([
            "link",
            "--insecure",
            side,
            &endpoint,
        ]))
    };
    let _links = [link(0, "--listen"), link(1, "--connect")];
    run(python(function, &machines.directory(0), true).env("FAR_HAZCAT_DIR", machines.directory(1)));
}

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            play(concat!(stringify!($module), ".", stringify!($name)));
        }
    )*};
}

scenarios!(
    topics::every_type,
    services::every_service,
    services::action,
    services::parameters,
    services::lifecycle,
    qos::liveliness
);
