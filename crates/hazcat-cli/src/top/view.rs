//! A sample as lines of text.

use std::time::Duration;

use super::sampler::{EndpointSample, Sample};
use crate::output::{self, escape};

const HEAD: [&str; 6] = ["HZ", "LATENCY", "MISSED", "COPY/S", "POOL", "HOLDS"];
const WIDTHS: [usize; 6] = [6, 8, 7, 7, 13, 8];
/// The least that names get, however narrow the terminal.
const NAMES: usize = 16;

/// A heading, and then each topic with its endpoints below. Names are cut to suit a `width`.
pub fn lines(sample: &Sample, width: Option<usize>) -> Vec<String> {
    let mut rows = vec![("TOPIC".to_owned(), HEAD.map(String::from))];
    for topic in &sample.topics {
        let publishers = topic.endpoints.iter().filter(|it| it.publishes);
        let mut cells = <[String; 6]>::default();
        cells[0] = rate(publishers.filter_map(|it| it.rate_hz).reduce(|sum, rate| sum + rate));
        cells[1] =
            topic.latency_s.p50.map_or("-".into(), |it| output::time(Duration::from_secs_f64(it)));
        rows.push((escape(&topic.topic), cells));
        rows.extend(topic.endpoints.iter().map(endpoint));
    }
    let longest = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let room = width.map(|width| width.saturating_sub(WIDTHS.iter().sum()).max(NAMES));
    let names = longest.max(NAMES).min(room.unwrap_or(1024));
    let line = |(name, cells): &(String, [String; 6])| {
        let cells = cells.iter().zip(WIDTHS).map(|(cell, width)| format!(" {cell:>0$}", width - 1));
        format!("{:names$}{}", shorten(name, names), cells.collect::<String>()).trim_end().into()
    };
    rows.iter().map(line).collect()
}

fn endpoint(it: &EndpointSample) -> (String, [String; 6]) {
    let role = if it.publishes { "pub" } else { "sub" };
    let family = it.domain.split(':').next().filter(|family| *family != "host");
    let family = family.map(|family| format!(" ({family})")).unwrap_or_default();
    let name = format!("  {role} {}{family}", escape(&it.node));
    if !it.answered {
        return (name, ["-", "stopped", "", "", "", ""].map(String::from));
    }
    let pool = format!(
        "{:.0}% {}",
        100.0 * it.pool_used as f64 / it.pool_size as f64,
        output::bytes(it.pool_size as f64)
    );
    let cells = [
        rate(it.rate_hz),
        String::new(),
        compact(it.missed as f64, 0),
        rate(it.copies_per_s),
        if it.pool_size > 0 { pool } else { String::new() },
        if it.publishes { String::new() } else { format!("{}/{}", it.holds, it.hold_limit) },
    ];
    (name, cells)
}

fn rate(rate: Option<f64>) -> String {
    rate.map_or("-".into(), |rate| compact(rate, (rate > 0.0 && rate < 100.0).into()))
}

/// At most five characters, up to a thousand trillion.
fn compact(value: f64, decimals: usize) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match units.iter().find(|(unit, _)| value >= 1e4 && value >= *unit) {
        Some((unit, letter)) => output::number(value / unit) + letter,
        None => format!("{value:.decimals$}"),
    }
}

/// Drops the middle, since names often differ only at the end.
fn shorten(name: &str, width: usize) -> String {
    let len = name.chars().count();
    if len <= width {
        return name.into();
    }
    let (head, tail) = (width / 2 - 1, width - width / 2);
    name.chars().take(head).chain(['~']).chain(name.chars().skip(len - tail)).collect()
}
