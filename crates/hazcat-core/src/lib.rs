//! hazcat-core.
