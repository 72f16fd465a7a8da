//! Runs the `pipeline` example, and in `others` the rest, as a user would.
//!
//! `cargo test -p hazcat-examples -p hazcat-pipeline` builds the examples too, but not with `--test`,
//! `--all-targets` or a test's name before `--`. The ignored tests need outside data (`data_`) or a GPU
//! (`gpu_`):
//!
//! - `HAZCAT_DATA` is the directory with `aloe.png` (default `../shared/data` from the repository).
//! - `HAZCAT_PYTHON` is a Python with `../requirements.txt` installed (default `python3`).

mod harness;
mod input;
mod opencv;
mod others;
mod processes;
mod results;
mod robot;
mod small;
mod stereo;
