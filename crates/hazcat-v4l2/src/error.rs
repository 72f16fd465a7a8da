//! What can go wrong with a camera.

use std::{io, path::PathBuf};

use nix::errno::Errno;

use crate::Formats;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A cause, and where there is one a cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device or its driver has refused a call.
    #[error("{path:?} cannot {action}: {error}{}", cure(error))]
    #[non_exhaustive]
    #[allow(missing_docs)]
    Device { path: PathBuf, action: &'static str, error: io::Error },

    /// The device lacks a format, a size or a rate.
    #[error("{path:?} has no {wanted}; it has\n{formats}")]
    #[non_exhaustive]
    #[allow(missing_docs)]
    Unsupported { path: PathBuf, wanted: String, formats: Formats },

    /// The topic could not be published.
    #[error(transparent)]
    Hazcat(#[from] hazcat::Error),
}

const UNPLUGGED: [Errno; 3] = [Errno::ENOENT, Errno::ENODEV, Errno::ENXIO];

pub(crate) fn is_unplugged(error: &Error) -> bool {
    let Error::Device { error, .. } = error else { return false };
    error.raw_os_error().is_some_and(|code| UNPLUGGED.contains(&Errno::from_raw(code)))
}

fn cure(error: &io::Error) -> &'static str {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(errno) if UNPLUGGED.contains(&errno) => "; see that it is plugged in",
        Some(Errno::EACCES) => "; add this user to the group `video`",
        Some(Errno::EBUSY) => "; stop the other program that captures from it",
        Some(Errno::ENOSPC) => {
            "; its USB bus is full, so choose a smaller size, a lower rate or MJPEG"
        }
        _ => "",
    }
}
