//! Children that have only the limits of an ordinary user.

use std::{
    env,
    fs::{self, Permissions},
    io::ErrorKind,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::PermissionsExt,
            net::{SocketAddr, UnixDatagram},
            process::CommandExt,
        },
    },
    thread,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, geteuid, setrlimit};

use crate::harness::{Child, Role, World};

const NUMBER: &str = "HAZCAT_TEST_NUMBER";

/// The soft and hard limit of open files under `ulimit -n 1024`.
pub const ORDINARY: [u64; 2] = [1024, 1024];

/// A user that no other of these tests has meanwhile, in this run or another.
///
/// The limit of open files also bounds the descriptors that all of a user's processes have in
/// flight, but not root's. So root plays otherwise unused users, and anyone else takes turns.
pub struct User {
    id: u32,
    /// An abstract socket, whose name only one can have, and which leaves no file behind.
    _claim: UnixDatagram,
}

impl User {
    pub fn claim() -> Self {
        let us = geteuid().as_raw();
        let ids = if us == 0 { 61_024..=61_999 } else { us..=us };
        for id in ids.cycle() {
            let name = SocketAddr::from_abstract_name(format!("hazcat-test-user-{id}")).unwrap();
            match UnixDatagram::bind_addr(&name) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    thread::sleep(Duration::from_millis(10));
                }
                claim => return Self { id, _claim: claim.unwrap() },
            }
        }
        unreachable!("a cycle has no end")
    }

    pub fn start(
        &self,
        world: &World,
        role: &Role,
        [soft, hard]: [u64; 2],
        number: usize,
    ) -> Child {
        let ours = world.directory().parent().unwrap();
        fs::set_permissions(ours, Permissions::from_mode(0o777)).unwrap();
        role.spawn_with(|command| {
            command.env(NUMBER, number.to_string());
            if geteuid().is_root() {
                command.uid(self.id).gid(self.id);
            }
            let limit = Rlimit { current: Some(soft), maximum: Some(hard) };
            // SAFETY: the closure makes one system call, and touches no memory but its own.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        })
    }
}

/// The number that this child was started with.
pub fn number() -> usize {
    env::var(NUMBER).unwrap().parse().unwrap()
}
