//! hazcat.
