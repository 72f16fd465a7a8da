//! Runs the source of `hazcat-core`'s queue and `Combiner`, unchanged, under loom: each model is
//! tried in every order of its threads' operations that has up to five preemptions (fewer for the
//! largest), with every stale value that a load may return.
//!
//! `cargo test -p hazcat-loom` runs the models, and `LOOM_MAX_PREEMPTIONS` sets another bound.
//! `scripts/mutants` shows that they fail when a fence, an ordering or a recheck is taken away.
//!
//! Loom never lets a load see a store that comes later in the schedule, and lets `SeqCst` fences
//! order more than the language promises. So the argument beside each ordering still matters.

#[cfg(test)]
#[path = "../../hazcat-core/src/handoff/combiner.rs"]
mod combiner;
#[cfg(test)]
mod models;
#[cfg(test)]
#[allow(dead_code, unused_imports, reason = "some of it serves only the rest of `hazcat-core`")]
#[path = "../../hazcat-core/src/queue/mod.rs"]
mod queue;
#[cfg(test)]
mod sync;
