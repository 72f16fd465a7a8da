//! The `hazcat` command, run as its users run it.

mod bags;
mod directories;
mod doctor;
mod files;
mod harness;
mod looking;
mod readers;
mod recording;
mod records;
mod services;
mod serving;
mod terminal;
mod unix;
