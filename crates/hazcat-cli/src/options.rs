//! Values that several subcommands take.

use std::time::Duration;

use hazcat::limits::DEPTH;

/// A topic's full name. The library checks the rest.
pub fn topic(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(format!("/{}", text.strip_prefix('/').unwrap_or(text)))
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("give a number above zero")
}

/// Seconds from zero up, as nanoseconds.
pub fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.and_then(|it| it.as_nanos().try_into().ok()).ok_or("give seconds, such as 2.5")
}

/// Bytes, such as `500M`.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power =
        ["", "K", "M", "G", "T"].iter().position(|it| *it == unit.trim_end_matches(['I', 'B']));
    let bytes =
        positive(number.trim()).ok().zip(power).map(|(it, power)| it * 1024f64.powi(power as i32));
    bytes.map(|it| it as u64).ok_or("give bytes, or a size such as 500M or 2G")
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give seconds, from 0.01 to 3600")
}

pub fn count(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("give a whole number above zero")
}

pub fn depth(text: &str) -> Result<usize, String> {
    let depth = text.parse().ok().filter(|depth| (1..=DEPTH).contains(depth));
    depth.ok_or_else(|| format!("give a whole number from 1 to {DEPTH}"))
}
