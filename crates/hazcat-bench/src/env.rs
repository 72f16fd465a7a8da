//! What the sessions of one worker share: its directory, its nodes and its CUDA contexts.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use iceoryx2::prelude::{
    Config, FileName, LogLevel, NodeBuilder, SemanticString, SignalHandlingMode, ipc, set_log_level,
};

type IceoryxNode = iceoryx2::node::Node<ipc::Service>;

/// Each thing is made on first use, so that a worker with only host roles never loads CUDA and one
/// contender's memory does not count against another.
pub struct Env {
    pub directory: PathBuf,
    hazcat: OnceCell<hazcat::Node>,
    iceoryx: OnceCell<IceoryxNode>,
    /// At most one value of each type.
    shared: RefCell<Vec<Rc<dyn Any>>>,
}

pub fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Env {
    pub fn new(directory: &Path) -> Self {
        let (hazcat, iceoryx, shared) = Default::default();
        Self { directory: directory.to_owned(), hazcat, iceoryx, shared }
    }

    pub fn hazcat(&self) -> Result<&hazcat::Node> {
        once(&self.hazcat, || {
            let name = format!("worker_{}", std::process::id());
            Ok(hazcat::Node::builder(&name).directory(self.directory.join("hazcat")).build()?)
        })
    }

    pub fn iceoryx(&self) -> Result<&IceoryxNode> {
        once(&self.iceoryx, || iceoryx_node(&self.directory))
    }

    /// The worker's only `T`, which `make` makes if there is none yet.
    pub fn shared<T: Any>(&self, make: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        if let Some(found) = self.shared.borrow().iter().find_map(|it| it.clone().downcast().ok()) {
            return Ok(found);
        }
        let made = Rc::new(make()?);
        self.shared.borrow_mut().push(made.clone());
        Ok(made)
    }
}

/// What the names of a run's iceoryx2 files start with. The directory's own name is unique.
pub fn iceoryx_prefix(directory: &Path) -> Vec<u8> {
    [directory.file_name().unwrap_or_default().as_bytes(), b"_"].concat()
}

fn iceoryx_node(directory: &Path) -> Result<IceoryxNode> {
    set_log_level(LogLevel::Warn);
    let mut config = Config::default();
    let root = iceoryx2::prelude::Path::new(directory.as_os_str().as_bytes());
    config.global.set_root_path(&root.context("iceoryx2 refuses this path; set TMPDIR to /tmp")?);
    config.global.prefix = FileName::new(&iceoryx_prefix(directory))?;
    // Many workers start at once, and all files are removed together at the end.
    config.global.creation_timeout = Duration::from_secs(20);
    config.global.service.cleanup_dead_nodes_on_open = false;
    config.global.node.cleanup_dead_nodes_on_creation = false;
    config.global.node.cleanup_dead_nodes_on_destruction = false;
    let builder = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled);
    Ok(builder.config(&config).create()?)
}
