//! The one error type.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an endpoint could not be made, or a call failed. What else goes wrong in ROS is logged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Hazcat refused.
    #[error(transparent)]
    Hazcat(#[from] hazcat::Error),

    /// ROS, or the system under it, refused.
    #[error("cannot {action}: {reason}")]
    #[non_exhaustive]
    Ros {
        /// What was attempted.
        action: String,
        /// The cause and, where there is one, the cure.
        reason: String,
    },
}

impl Error {
    pub(crate) fn ros(action: impl ToString, reason: impl ToString) -> Self {
        Self::Ros { action: action.to_string(), reason: reason.to_string() }
    }
}
