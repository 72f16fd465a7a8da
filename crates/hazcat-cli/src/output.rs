//! What reaches the terminal. Whatever a peer or a file says stays text.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{self, Write},
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, Result};
use hazcat::DomainId;
use serde::Serialize;

use crate::interrupt::Signalled;

/// Writes a line, or several, to standard output.
pub fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(Signalled(signal_hook::consts::SIGPIPE).into())
        }
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes one line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    // These can only be in strings, where serde_json leaves those from DEL up as they are.
    let json = serde_json::to_string(value)?;
    print(replace_controls(&json, |c| format!("\\u{:04x}", u32::from(c))))
}

/// Writes to standard error. Later lines are indented, so that none passes for a notice itself.
pub fn notice(text: impl Display) {
    let lines: Vec<_> = text.to_string().split('\n').map(escape).collect();
    let _ = writeln!(io::stderr(), "hazcat: {}", lines.join("\n  "));
}

/// Like [`notice`], unless it has said just that before.
pub fn notice_once(text: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(text.clone())) {
        notice(text);
    }
}

pub fn escape(text: &str) -> String {
    replace_controls(text, |c| c.escape_default().to_string())
}

/// Those that reorder or break a line count too.
fn replace_controls(text: &str, with: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => out += &with(c),
            false => out.push(c),
        }
    }
    out
}

/// Rows in aligned columns, with every cell escaped.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escape(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// About three digits.
pub fn number(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&limit| value < limit && value > 0.0).count();
    format!("{value:.decimals$}")
}

pub fn bytes(count: f64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    match (1..5).rev().find(|&power| count >= 1024f64.powi(power)) {
        Some(power) => format!("{} {}", number(count / 1024f64.powi(power)), units[power as usize]),
        None => format!("{count:.0} B"),
    }
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ 1.0.. => format!("{} s", number(seconds)),
        seconds @ 0.001.. => format!("{} ms", number(seconds * 1e3)),
        seconds => format!("{} us", number(seconds * 1e6)),
    }
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// With enough of a GPU's UUID to find it in `nvidia-smi -L`.
pub fn domain(id: DomainId) -> String {
    match u128::from_be_bytes(id.uuid()) >> 96 {
        0 => id.to_string(),
        start => format!("{}:{start:08x}", escape(id.family())),
    }
}
