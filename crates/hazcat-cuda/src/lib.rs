//! hazcat-cuda.
