//! Non-blocking Unix sockets that carry packets with descriptors.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
    sync::Arc,
    time::Duration,
};

use rustix::{
    io::{Errno, ioctl_fionbio},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
        SocketType, sockopt,
    },
};

use super::{event::Deadline, fork::Uninherited};

const MAX_FDS: usize = 7;
/// A stopped node keeps all that is sent to it: the pools of dead publishers, and descriptors that
/// count against the user's limit of those in flight. This bounds how many peers can add to that.
const BACKLOG: i32 = 64;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) struct Socket(Uninherited);

pub(crate) enum Received {
    /// So many bytes, with these descriptors.
    Packet(usize, Vec<OwnedFd>),
    Nothing,
    EndOfFile,
}

impl Socket {
    fn new(kind: SocketType) -> io::Result<Self> {
        Uninherited::open(|| Ok(net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)?))
            .map(Self)
    }

    pub(crate) fn listen(directory: &Path, name: &str) -> io::Result<Self> {
        let socket = Self::new(SocketType::SEQPACKET)?;
        with_address(directory, name, |address| net::bind(&socket, address))?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    pub(crate) fn connect(directory: &Path, name: &str) -> io::Result<Self> {
        let socket = Self::new(SocketType::SEQPACKET)?;
        with_address(directory, name, |address| net::connect(&socket, address))?;
        Ok(socket)
    }

    /// Like `connect`, but waits for room in a full backlog. The kernel wakes those who wait in
    /// turn, where a crowd that polled would take the processor from the one who has to accept.
    pub(crate) fn connect_by(directory: &Path, name: &str, deadline: Deadline) -> io::Result<Self> {
        let socket = Self::new(SocketType::SEQPACKET)?;
        with_address(directory, name, |address| {
            let mut outcome = net::connect(&socket, address);
            while matches!(outcome, Err(Errno::AGAIN | Errno::INTR)) {
                let left = deadline.left();
                if left == Some(Duration::ZERO) {
                    return Err(Errno::AGAIN);
                }
                sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, left)?;
                ioctl_fionbio(&socket, false)?;
                outcome = net::connect(&socket, address);
                ioctl_fionbio(&socket, true)?;
            }
            outcome
        })?;
        Ok(socket)
    }

    /// Two sockets connected to each other.
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        let mut second = None;
        let first = Uninherited::open(|| {
            let pair = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
            second = Some(pair.1);
            Ok(pair.0)
        })?;
        // A fork just here inherits `second`, which is harmless: nobody awaits its end of file.
        let second = Uninherited::open(|| second.ok_or(io::ErrorKind::NotFound.into()))?;
        Ok((Self(first), Self(second)))
    }

    /// The process that listens at the other end, as this one's PID namespace knows it.
    pub(crate) fn peer_pid(&self) -> Option<u32> {
        // Not rustix's call, whose type has no room for the zero that another namespace gives.
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (fd, mut len) = (self.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: it writes at most `len` bytes, all of them integers. If it fails, the zero stays.
        unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut len,
            )
        };
        u32::try_from(peer.pid).ok().filter(|&pid| pid > 0)
    }

    /// Whether it is certain that no process has this socket.
    ///
    /// A connection of the wrong type is refused in one way by a bound socket and in another by an
    /// abandoned file. So the owner is not woken, and a stopped one's backlog does not fill.
    pub(crate) fn is_abandoned(directory: &Path, name: &str) -> bool {
        Self::new(SocketType::DGRAM).is_ok_and(|probe| {
            with_address(directory, name, |address| net::connect(&probe, address))
                .is_err_and(|error| nobody_there(&error))
        })
    }

    pub(crate) fn accept(&self) -> io::Result<Option<Self>> {
        match Uninherited::open(|| Ok(net::accept_with(self, FLAGS)?)) {
            Ok(fd) => Ok(Some(Self(fd))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether some packet that was sent is still queued at the other end.
    pub(crate) fn has_unread(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request, which sockets call `SIOCOUTQ`, writes one int.
        unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes > 0
    }

    pub(crate) fn send(&self, bytes: &[u8], fds: &[Arc<OwnedFd>]) -> Result<(), Errno> {
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(Errno::MSGSIZE);
        }
        net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    /// Takes the next packet. After an error it is still there, to be taken later.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> Result<Received, Errno> {
        // Peek first: the kernel destroys descriptors that it cannot hand over.
        let mut next = self.peek(buffer)?;
        // The kernel looks at the queue and then at the peer, so a last packet can slip in between.
        // The end is believed only when a second look agrees.
        if matches!(next, Received::EndOfFile) {
            next = self.peek(buffer)?;
        }
        if matches!(next, Received::Packet(..)) {
            past_reset(|| net::recv(self, &mut [0u8; 1], RecvFlags::empty()))?;
        }
        Ok(next)
    }

    fn peek(&self, buffer: &mut [u8]) -> Result<Received, Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
        let mut parts = [IoSliceMut::new(buffer)];
        let packet = match past_reset(|| net::recvmsg(self, &mut parts, &mut control, flags)) {
            Err(Errno::AGAIN) => return Ok(Received::Nothing),
            Ok(packet) if packet.bytes == 0 => return Ok(Received::EndOfFile),
            other => other?,
        };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        if packet.flags.contains(ReturnFlags::CTRUNC) && fds.len() < MAX_FDS {
            return Err(Errno::MFILE);
        }
        Ok(Received::Packet(packet.bytes, fds))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether a failure to connect means that the socket's owner is gone.
pub(crate) fn nobody_there(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
}

/// A peer that closes with packets unread causes one reset, reported ahead of what it had sent.
fn past_reset<T>(mut receive: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    match receive() {
        Err(Errno::CONNRESET) => receive(),
        other => other,
    }
}

/// Reaches a path longer than `sun_path` through a descriptor of its directory.
fn with_address(
    directory: &Path,
    name: &str,
    call: impl FnOnce(&SocketAddrUnix) -> Result<(), Errno>,
) -> io::Result<()> {
    if let Ok(address) = SocketAddrUnix::new(directory.join(name)) {
        return Ok(call(&address)?);
    }
    let directory = File::open(directory)?;
    let alias = format!("/proc/self/fd/{}", directory.as_raw_fd());
    if !Path::new(&alias).exists() {
        return Err(io::Error::other(
            "a path this long needs /proc; mount it, or shorten the path",
        ));
    }
    Ok(call(&SocketAddrUnix::new(OsString::from(format!("{alias}/{name}")))?)?)
}
