//! hazcat-derive.
