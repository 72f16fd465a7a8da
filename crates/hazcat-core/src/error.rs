//! The one error type.

use std::{
    fmt::{self, Write},
    io,
    path::PathBuf,
    time::Duration,
};

/// A result with a Hazcat [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message names the cause and, where there is one, the cure.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let speed = node.publisher::<f32>("/speed").build()?;
/// let error = node.subscriber::<f64>("/speed").build().unwrap_err();
/// assert!(matches!(error, hazcat::Error::TypeMismatch { .. }));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is explained by its place in the message")]
pub enum Error {
    /// A node or topic name breaks ROS 2's rules.
    #[error("{name:?} is not a valid name: {rule}")]
    #[non_exhaustive]
    Name { name: String, rule: &'static str },

    /// A setting or a count is outside its [limit](crate::limits).
    #[error("{what} must be from {min} to {max}, and would be {asked}")]
    #[non_exhaustive]
    Limit { what: &'static str, asked: usize, min: usize, max: usize },

    /// Another endpoint uses the topic with a different type.
    #[error(
        "{topic} has two types; declare the same on both sides, or use another topic\n  \
         here: {ours}\n  in node {node:?}: {theirs}"
    )]
    #[non_exhaustive]
    TypeMismatch { topic: String, node: String, ours: String, theirs: String },

    /// Another node on the topic has a different shared-memory format.
    #[error(
        "a peer speaks Hazcat's format version {theirs} and this program version {ours}; \
         build both with the same release"
    )]
    #[non_exhaustive]
    Version { ours: u32, theirs: u32 },

    /// A pool is at its limit, and nothing in it can be evicted.
    #[error(
        "the pool of {topic} has no room for {needed} bytes within its limit of {limit}{}",
        holders_text(holders)
    )]
    #[non_exhaustive]
    PoolFull { topic: String, needed: usize, limit: usize, holders: Vec<Holder> },

    /// A message is waiting, but the subscriber holds as many loans as it may.
    #[error(
        "this subscriber of {topic} holds its limit of {limit} loans; drop one, or raise `hold_limit`"
    )]
    #[non_exhaustive]
    TooManyHolds { topic: String, limit: usize },

    /// A lossless subscriber made no room in time.
    #[error(
        "{nodes:?} took nothing from {topic} in {waited:?}; \
         publish the loan again, or give `lossless` more time"
    )]
    #[non_exhaustive]
    Backpressure { topic: String, nodes: Vec<String>, waited: Duration },

    /// A loan was given to a publisher that did not lend it.
    #[error("this loan is not from this publisher of {topic}; publish it where it was loaned")]
    #[non_exhaustive]
    ForeignLoan { topic: String },

    /// A service has no server, or the one that had the call is gone.
    #[error("the server of {service} is gone or has not started; start it, and call again")]
    #[non_exhaustive]
    NoServer { service: String },

    /// A service has a living server, and so cannot have another.
    #[error("{service} has a server already; stop that one first, or make both `shared`")]
    #[non_exhaustive]
    Taken { service: String },

    /// No answer came in time.
    #[error("{service} did not answer within {waited:?}; see that it runs, or give it more time")]
    #[non_exhaustive]
    Timeout { service: String, waited: Duration },

    /// A call will get no response, though its server is still there.
    #[error(
        "{service} will not answer this call: its server dropped the `Reply`, or a device's fault \
         lost the request or the response; see the server's log, and call again"
    )]
    #[non_exhaustive]
    Unanswered { service: String },

    /// A worker did not give its part back finished.
    #[error("worker {worker:?} failed its part: {reason}")]
    #[non_exhaustive]
    Worker { worker: String, reason: String },

    /// A message, its info or its type is not valid. See [`Error::invalid`].
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid { reason: String },

    /// A peer could not link, or sent something that makes no sense.
    #[error("node {node:?}: {reason}")]
    #[non_exhaustive]
    Peer { node: String, reason: String },

    /// The directory in which nodes meet cannot be used.
    #[error("cannot use {path:?} as Hazcat's directory: {reason}")]
    #[non_exhaustive]
    Directory { path: PathBuf, reason: String },

    /// The operating system refused.
    #[error("cannot {action}: {error}{}", os_cure(error))]
    #[non_exhaustive]
    Os {
        action: &'static str,
        #[source]
        error: io::Error,
    },

    /// A device or its driver failed. See [`Error::device`].
    #[error("{device}: {reason}")]
    #[non_exhaustive]
    Device { device: String, reason: String },

    /// The handle was inherited through `fork`.
    #[error("this handle belongs to the process that forked this one; make a new `Node` here")]
    Forked,

    /// The handle was made before [`threads::shutdown`](crate::threads::shutdown).
    #[error("this handle's node has been shut down; make a new `Node`")]
    ShutDown,

    /// A [`Guard`](crate::Guard::interrupting) or a [signal](crate::return_on_signal) ended a wait.
    #[error("the wait was interrupted by a guard or a signal")]
    Interrupted,
}

macro_rules! kinds {
    ($($name:ident = $code:literal,)*) => {
        /// The variant of an [`Error`], without its details. Each keeps its number in every release, so
        /// bindings can use that as a code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum ErrorKind {$(
            #[doc = concat!("[`Error::", stringify!($name), "`]")]
            $name = $code,
        )*}

        impl Error {
            /// Its kind.
            pub fn kind(&self) -> ErrorKind {
                match self {
                    $(Self::$name { .. } => ErrorKind::$name,)*
                }
            }
        }
    };
}

kinds! {
    Name = 1,
    Limit = 2,
    TypeMismatch = 3,
    Version = 4,
    PoolFull = 5,
    TooManyHolds = 6,
    Backpressure = 7,
    ForeignLoan = 8,
    NoServer = 9,
    Taken = 10,
    Timeout = 11,
    Unanswered = 12,
    Worker = 13,
    Invalid = 14,
    Peer = 15,
    Directory = 16,
    Os = 17,
    Device = 18,
    Forked = 19,
    ShutDown = 20,
    Interrupted = 21,
}

impl fmt::Debug for Error {
    /// The kind and the whole message, since this is what `main` and `unwrap` print.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {self}", self.kind())
    }
}

impl Error {
    /// The error for a [`Kind`](crate::Kind) or [`Info`](crate::Info) to give for a bad message.
    pub fn invalid(reason: impl ToString) -> Self {
        Self::Invalid { reason: reason.to_string() }
    }

    /// The error for a [`Domain`](crate::Domain) to give when its device fails.
    pub fn device(device: impl ToString, reason: impl ToString) -> Self {
        Self::Device { device: device.to_string(), reason: reason.to_string() }
    }
}

/// Who keeps part of a full pool in use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The node's name. The pool's own node stands for unpublished loans and pending device work.
    pub node: String,
    /// Loans that it holds, and messages that it has yet to read losslessly.
    pub loans: usize,
}

fn holders_text(holders: &[Holder]) -> String {
    if holders.is_empty() {
        return " and its segments; raise `pool_limit`, or `reserve` it in one piece".into();
    }
    let mut text = String::new();
    for Holder { node, loans } in holders {
        let _ = write!(text, ", node {node:?} holds {loans}");
    }
    text + "; drop loans sooner, or raise `pool_limit`"
}

fn os_cure(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ETOOMANYREFS) => "; raise the limit of open files (`ulimit -n`)",
        Some(libc::ENFILE) => "; raise the machine's limit of open files (`fs.file-max`)",
        Some(libc::EFBIG) => "; raise the limit of a file's size (`ulimit -f`)",
        Some(libc::ENOMEM) => {
            "; free memory, or raise the container's limit or that of address space (`ulimit -v`)"
        }
        Some(libc::EAGAIN) => {
            "; raise the limit of locked memory (`ulimit -l`) or of threads (`ulimit -u`)"
        }
        _ => "",
    }
}

/// Says what was being attempted when a system call failed.
pub(crate) trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|error| Error::Os { action, error: error.into() })
    }
}
