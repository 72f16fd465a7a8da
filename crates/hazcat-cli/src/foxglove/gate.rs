//! The connection between a viewer and its server.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use hazcat::Guard;

/// The most bytes in a request, and the most time for sending it.
const REQUEST: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);
/// A server that has sent nothing for so long has nothing queued.
const IDLE: Duration = Duration::from_millis(500);
/// What the desktop apps say. Browsers say `null` for a local file, which is refused.
const DESKTOP: &str = "file://";

/// An origin as browsers send it, from one as people write it.
pub fn origin(text: &str) -> Result<String, &'static str> {
    let (scheme, rest) = text.split_once("://").ok_or("give such as https://app.foxglove.dev")?;
    let origin =
        format!("{scheme}://{}", rest.split('/').next().unwrap_or_default()).to_lowercase();
    let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    Ok(origin.strip_suffix(usual_port).unwrap_or(&origin).into())
}

/// Reads a viewer's request, and returns it unless it comes from a page that is not allowed.
pub fn admit(viewer: &mut TcpStream, allowed: &[String]) -> Result<Vec<u8>> {
    let (mut request, end) = (Vec::new(), Instant::now() + PATIENCE);
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        if parsed.parse(&request).context("this is no WebSocket request")?.is_complete() {
            // Only browsers send an origin, and a page cannot keep its browser from doing so.
            let origins = parsed.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("origin"));
            let mut origins = origins.map(|header| String::from_utf8_lossy(header.value));
            if let Some(foreign) =
                origins.find(|it| it != DESKTOP && !allowed.iter().any(|own| own == it))
            {
                viewer.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")?;
                bail!(
                    "a page of {foreign} is refused; if it is yours, pass --allow-origin {foreign}"
                );
            }
            viewer.set_read_timeout(None)?;
            return Ok(request);
        }
        let mut more = [0; 1024];
        viewer.set_read_timeout(Some((end - Instant::now()).max(Duration::from_micros(1))))?;
        let len = viewer.read(&mut more).context("it sent no request in time")?;
        ensure!(len > 0 && request.len() < REQUEST, "this is no WebSocket request");
        request.extend(&more[..len]);
    }
}

/// Passes bytes both ways, until either side closes or this is dropped.
pub struct Gate {
    viewer: TcpStream,
    state: Arc<State>,
}

/// Each is only a hint, which orders nothing.
#[derive(Default)]
struct State {
    /// About how many bytes the server has yet to hand over.
    backlog: AtomicUsize,
    is_closed: AtomicBool,
}

impl Gate {
    /// `bell` is raised when it closes.
    pub fn open(
        viewer: TcpStream,
        request: &[u8],
        server: SocketAddr,
        bell: &Guard,
    ) -> Result<Self> {
        let (mut server, state) = (TcpStream::connect(server)?, Arc::<State>::default());
        server.write_all(request)?;
        server.set_read_timeout(Some(IDLE))?;
        [&viewer, &server].into_iter().try_for_each(|it| it.set_nodelay(true))?;
        let gate = Self { viewer: viewer.try_clone()?, state: state.clone() };
        let (viewer, server) = (Arc::new(viewer), Arc::new(server));
        for is_outward in [true, false] {
            let (viewer, server, state, bell) =
                (viewer.clone(), server.clone(), state.clone(), bell.clone());
            thread::Builder::new().spawn(move || {
                // Either way, an error means that the connection has ended.
                let _ = match is_outward {
                    true => state.pass_outward(&server, &viewer),
                    false => io::copy(&mut &*viewer, &mut &*server).map(drop),
                };
                let _ = (viewer.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
                state.is_closed.store(true, Relaxed);
                bell.trigger();
            })?;
        }
        Ok(gate)
    }

    pub fn is_closed(&self) -> bool {
        self.state.is_closed.load(Relaxed)
    }

    pub fn backlog(&self) -> usize {
        self.state.backlog.load(Relaxed)
    }

    /// Counts a message that the server is about to be given.
    pub fn expect(&self, bytes: usize) {
        // The protocol's header, and the shortest of WebSocket's.
        self.state.backlog.fetch_add(bytes + 13 + 2, Relaxed);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.viewer.shutdown(Shutdown::Both);
    }
}

impl State {
    fn pass_outward(&self, mut server: &TcpStream, mut viewer: &TcpStream) -> io::Result<()> {
        let mut bytes = vec![0; 256 << 10];
        loop {
            match server.read(&mut bytes) {
                Ok(0) => return Ok(()),
                Ok(len) => {
                    viewer.write_all(&bytes[..len])?;
                    let _ = self
                        .backlog
                        .fetch_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(len)));
                }
                // The server drops what a viewer has just unsubscribed from, and does not say so.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.backlog.store(0, Relaxed)
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
