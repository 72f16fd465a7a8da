//! The directory in which nodes meet. No message ever passes through it.
//!
//! ```text
//! NODE.sock                                           a node's socket
//! NODE.log                                            its journal
//! @camera@image/NODE.ENDPOINT.VERSION.ROLE.DOMAIN.TYPE    an endpoint of /camera/image
//! ```
//!
//! `NODE`, `ENDPOINT` and `VERSION` stay in every format version; the rest lets a newcomer skip
//! files that do not concern it. Each file is finished under a name that ends in `.new`, and then
//! renamed. A node's socket and journal are made first and removed last, so a kill at any step
//! leaves one of them abandoned, which tells any other node that there is something to sweep up.

use std::{
    collections::{HashMap, HashSet},
    env,
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io::{self, ErrorKind, Read},
    mem::MaybeUninit,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown},
    path::{self, Path, PathBuf},
    sync::{Arc, Mutex},
};

use rustix::{
    fs::{Access, AtFlags, CWD, OFlags, RawDir, accessat},
    process::geteuid,
};

use super::{
    journal::{self, Found},
    listing::{Listing, hex, owner, socket_name},
};
use crate::{
    Error, Result,
    error::During,
    os::{event::Deadline, lock, socket::Socket},
    wire::{self, Registration},
};

/// How often to start again when another node's sweep removes what is half made.
const ATTEMPTS: usize = 64;

const HOW_TO_SHARE: &str =
    "to share it, mount it writable and give it a group of both users and mode 2770";

#[derive(Clone, Debug)]
pub(crate) struct Directory {
    pub(crate) path: PathBuf,
    /// Whether the user chose it, and so may share it.
    named: bool,
    /// Its owner and mode when it was last used, which it gets again if it has to be remade.
    last_seen: Arc<Mutex<Option<Metadata>>>,
}

/// What `read` makes of each name in a directory, up to the first that `is_last`. Every endpoint
/// that joins a topic lists it, so this allocates nothing for a name.
fn scan<T>(
    directory: &Path,
    read: impl Fn(&str) -> Option<T>,
    is_last: impl Fn(&T) -> bool,
) -> io::Result<Vec<T>> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let directory = match rustix::fs::open(directory, flags, 0.into()) {
        Err(rustix::io::Errno::NOENT) => return Ok(Vec::new()),
        opened => opened?,
    };
    // Small, since the kernel fills it however early the scan ends.
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let (mut entries, mut found) = (RawDir::new(directory, &mut buffer), Vec::new());
    // A directory that is removed meanwhile ends with this error.
    while let Some(entry) =
        entries.next().filter(|entry| !matches!(entry, Err(rustix::io::Errno::NOENT)))
    {
        found.extend(entry?.file_name().to_str().ok().and_then(&read));
        if found.last().is_some_and(&is_last) {
            break;
        }
    }
    Ok(found)
}

fn names(directory: &Path) -> io::Result<Vec<String>> {
    scan(directory, |name| (!matches!(name, "." | "..")).then(|| name.into()), |_| false)
}

/// Gives a file the group of `model`, and its owner too if this is root, as in many containers.
fn give_to_owners(path: &Path, model: &Metadata) -> io::Result<()> {
    let group = Some(model.gid());
    lchown(path, Some(model.uid()), group).or_else(|_| lchown(path, None, group))
}

impl Directory {
    pub(crate) fn choose(setting: Option<PathBuf>) -> Result<Self> {
        let variable = || env::var_os("HAZCAT_DIR").filter(|path| !path.is_empty());
        let (path, named) = match setting.or_else(|| variable().map(PathBuf::from)) {
            // Absolute, so that the program may change its working directory.
            Some(path) => match path::absolute(&path) {
                Ok(path) => (path, true),
                Err(error) => return Err(Error::Directory { path, reason: error.to_string() }),
            },
            None => (format!("/tmp/hazcat-{}", geteuid().as_raw()).into(), false),
        };
        Ok(Self { path, named, last_seen: Arc::default() })
    }

    fn unusable(&self, reason: impl ToString) -> Error {
        Error::Directory { path: self.path.clone(), reason: reason.to_string() }
    }

    fn forbidden(&self, found: &Metadata, cure: &str) -> Error {
        let (us, owner, group) = (geteuid().as_raw(), found.uid(), found.gid());
        let mode = found.mode() & 0o7777;
        self.unusable(format!(
            "it has owner {owner}, group {group} and mode {mode:04o}, and this is user {us}; {cure}"
        ))
    }

    /// The error for a failure in the directory, which names it if it is to blame.
    pub(crate) fn failure(&self, action: &'static str, error: io::Error) -> Error {
        match (error.kind(), fs::metadata(&self.path)) {
            (ErrorKind::PermissionDenied, Ok(found)) => {
                self.forbidden(&found, &format!("cannot {action}; {HOW_TO_SHARE}"))
            }
            (ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _) => {
                self.unusable(format!("cannot {action}: {error}; make room, or set HAZCAT_DIR"))
            }
            (ErrorKind::NotFound, _) => self.unusable(format!("cannot {action}: {error}")),
            _ => Error::Os { action, error },
        }
    }

    /// Makes the directory for this user alone, or else as it was before it was removed.
    fn make(&self) -> io::Result<()> {
        let mut private = DirBuilder::new();
        match private.mode(0o700).create(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                private.recursive(true).create(&self.path)?;
            }
            made => made?,
        }
        match &*lock(&self.last_seen) {
            // Without its old group, its old mode would let in other users than before.
            Some(old) if give_to_owners(&self.path, old).is_ok() => {
                fs::set_permissions(&self.path, old.permissions())
            }
            _ => Ok(()),
        }
    }

    /// Makes the directory if it is missing, and checks that it may be used.
    fn prepare(&self) -> Result<Metadata> {
        // The default lies where anyone can plant a link, so that is not followed.
        let look =
            || if self.named { fs::metadata(&self.path) } else { fs::symlink_metadata(&self.path) };
        // Look first: even a `mkdir` that fails locks the parent, for which a crowd would queue.
        let found = look().or_else(|_| {
            let made = self.make();
            look().map_err(|error| self.unusable(made.err().unwrap_or(error)))
        })?;
        let is_private = found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
        let everything = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
        let cure = if !found.is_dir() {
            return Err(self.unusable("it is not a directory; remove it, or set HAZCAT_DIR"));
        } else if !self.named && !is_private {
            "the default directory must be the user's own, with mode 0700; mend that or set HAZCAT_DIR"
        } else if accessat(CWD, &self.path, everything, AtFlags::EACCESS).is_err() {
            HOW_TO_SHARE
        } else {
            *lock(&self.last_seen) = Some(found.clone());
            return Ok(found);
        };
        Err(self.forbidden(&found, cure))
    }

    /// Opens a new file to all who can use the directory, whatever the umask.
    fn share(path: &Path, root: &Metadata, mask: u32) -> io::Result<()> {
        // This fails for one who is not in the group, who has no need of it either.
        let _ = give_to_owners(path, root);
        // The directory's owner may be outside its group. Where it lets in its group and no others,
        // it is guard enough by itself.
        let others = if root.mode() & 0o011 == 0o010 { 0o007 } else { 0 };
        fs::set_permissions(path, Permissions::from_mode((root.mode() | others) & mask))
    }

    /// Repeats `make` while it loses races against sweeps, or meets a half-made topic.
    fn persist<T>(
        &self,
        action: &'static str,
        make: impl Fn(&Metadata) -> io::Result<T>,
    ) -> Result<T> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            match make(&self.prepare()?) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::PermissionDenied
                    ) =>
                {
                    if attempts.next().is_none() {
                        return Err(self.failure(action, error));
                    }
                }
                outcome => return outcome.map_err(|error| self.failure(action, error)),
            }
        }
    }

    pub(crate) fn socket_path(&self, node: u64) -> PathBuf {
        self.path.join(socket_name(node))
    }

    /// Makes a node's socket. `prepare` runs when sweeps spare the node's files, but before any
    /// peer can find it.
    pub(crate) fn listen(&self, node: u64, prepare: impl Fn() -> Result<()>) -> Result<Socket> {
        let name = format!("{node:016x}.new");
        let draft = self.path.join(&name);
        self.persist("make a node's socket", |root| {
            let _ = fs::remove_file(&draft);
            let socket = Socket::listen(&self.path, &name)?;
            Self::share(&draft, root, 0o666)?;
            match prepare() {
                Ok(()) => fs::rename(&draft, self.socket_path(node)).map(|()| Ok(socket)),
                Err(error) => fs::remove_file(&draft).map(|()| Err(error)),
            }
        })?
    }

    pub(crate) fn journal_path(&self, node: u64) -> PathBuf {
        self.path.join(format!("{node:016x}.log"))
    }

    /// Has `create` make a file, which then becomes the node's journal.
    pub(crate) fn replace_journal<F>(
        &self,
        node: u64,
        create: impl Fn(&Path) -> io::Result<F>,
    ) -> Result<F> {
        let draft = self.path.join(format!("{node:016x}.log.new"));
        self.persist("write a node's journal", |root| {
            let made = create(&draft).and_then(|file| {
                Self::share(&draft, root, 0o644)?;
                fs::rename(&draft, self.journal_path(node)).map(|()| file)
            });
            made.inspect_err(|_| _ = fs::remove_file(&draft))
        })
    }

    pub(crate) fn connect(&self, node: u64) -> io::Result<Socket> {
        Socket::connect(&self.path, &socket_name(node))
    }

    pub(crate) fn connect_by(&self, node: u64, deadline: Deadline) -> io::Result<Socket> {
        Socket::connect_by(&self.path, &socket_name(node), deadline)
    }

    pub(crate) fn is_dead(&self, node: u64) -> bool {
        Socket::is_abandoned(&self.path, &socket_name(node))
    }

    /// Every node that has a socket, dead or alive.
    pub(crate) fn nodes(&self) -> Result<Vec<u64>> {
        let names = names(&self.path).during("list the nodes")?;
        Ok(names.iter().filter_map(|name| hex(name.strip_suffix(".sock")?)).collect())
    }

    /// Every topic that has a directory.
    pub(crate) fn topics(&self) -> Result<Vec<String>> {
        let names = names(&self.path).map_err(|error| self.failure("list the topics", error))?;
        Ok(names.iter().filter(|it| it.starts_with('@')).map(|it| it.replace('@', "/")).collect())
    }

    pub(crate) fn topic_path(&self, topic: &str) -> PathBuf {
        self.path.join(topic.replace('/', "@"))
    }

    pub(crate) fn endpoint_path(&self, endpoint: &Registration) -> PathBuf {
        self.topic_path(&endpoint.topic).join(Listing::of(endpoint).name())
    }

    pub(crate) fn register(&self, endpoint: &Registration) -> Result<()> {
        let topic = self.topic_path(&endpoint.topic);
        let draft = topic.join(format!("{:016x}.{:016x}.new", endpoint.node, endpoint.id));
        let registered = self.persist("register an endpoint", |root| {
            // Look first, as in `prepare`.
            if !topic.exists() {
                match fs::create_dir(&topic) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    made => made.and_then(|()| Self::share(&topic, root, 0o7777))?,
                }
            }
            // If another user has not yet opened the topic to us, it is still empty: start it anew.
            fs::write(&draft, endpoint.encode()).inspect_err(|_| _ = fs::remove_dir(&topic))?;
            Self::share(&draft, root, 0o666)?;
            fs::rename(&draft, self.endpoint_path(endpoint))
        });
        registered.inspect_err(|_| _ = fs::remove_file(&draft))
    }

    pub(crate) fn unregister(&self, endpoint: &Registration) {
        // Either may be gone already, and the topic stays while it has other endpoints.
        let _ = fs::remove_file(self.endpoint_path(endpoint));
        let _ = fs::remove_dir(self.topic_path(&endpoint.topic));
    }

    pub(crate) fn list(&self, topic: &str) -> Result<Vec<Listing>> {
        self.list_until(topic, |_| false)
    }

    /// Some of a topic's endpoints, up to the first that `is_last`.
    pub(crate) fn list_until(
        &self,
        topic: &str,
        is_last: impl Fn(&Listing) -> bool,
    ) -> Result<Vec<Listing>> {
        match scan(&self.topic_path(topic), Listing::parse, is_last) {
            // Another user is making it, or was killed doing so. It is empty until it is opened.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
            listings => listings.during("list a topic"),
        }
    }

    /// A listed endpoint's registration, unless it has left. A damaged one is [`Error::Invalid`].
    pub(crate) fn read(&self, topic: &str, listing: &Listing) -> Result<Option<Registration>> {
        let path = self.topic_path(topic).join(listing.name());
        // Neither a pipe nor an endless file in its place can hold us up.
        let file = rustix::fs::open(&path, OFlags::NONBLOCK | OFlags::CLOEXEC, 0.into());
        let mut bytes = Vec::new();
        let read = file.map_err(io::Error::from).and_then(|file| {
            File::from(file).take(wire::MAX_PACKET as u64).read_to_end(&mut bytes)
        });
        if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        read.map_err(|error| self.failure("read a registration", error))?;
        match Registration::decode(&bytes) {
            Ok(found) if Listing::of(&found) == *listing && found.topic == topic => Ok(Some(found)),
            _ => Err(Error::invalid(format!("its registration {path:?} is damaged"))),
        }
    }

    /// Whether some node died without clearing up.
    pub(crate) fn has_leftovers(&self) -> bool {
        !self.abandoned_files().is_empty()
    }

    /// The sockets of dead nodes, and then their journals.
    fn abandoned_files(&self) -> Vec<String> {
        let names = names(&self.path).unwrap_or_default();
        let node_of = |name: &str, endings: [&str; 2]| {
            endings.iter().find_map(|ending| hex(name.strip_suffix(ending)?))
        };
        let (mut abandoned, mut living) = (Vec::new(), HashSet::new());
        for name in &names {
            match node_of(name, [".sock", ".new"]) {
                Some(_) if Socket::is_abandoned(&self.path, name) => abandoned.push(name.clone()),
                node => living.extend(node),
            }
        }
        abandoned.extend(names.into_iter().filter(|name| {
            node_of(name, [".log", ".log.new"]).is_some_and(|node| !living.contains(&node))
                && matches!(journal::open(&self.path.join(name)), Ok(Found::Abandoned))
        }));
        abandoned
    }

    /// Removes what dead nodes left. Identities are never reused, so any number of nodes can do
    /// this at once, and be killed while they do. What cannot be removed does no harm.
    pub(crate) fn sweep(&self) {
        let abandoned = self.abandoned_files();
        let mut dead = HashMap::new();
        for topic in self.topics().unwrap_or_default().iter().map(|topic| self.topic_path(topic)) {
            for name in names(&topic).unwrap_or_default() {
                if owner(&name)
                    .is_some_and(|id| *dead.entry(id).or_insert_with(|| self.is_dead(id)))
                {
                    let _ = fs::remove_file(topic.join(name));
                }
            }
            let _ = fs::remove_dir(topic);
        }
        for name in abandoned {
            let _ = fs::remove_file(self.path.join(name));
        }
    }
}
