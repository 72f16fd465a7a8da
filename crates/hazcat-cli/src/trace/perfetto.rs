//! A chain as a trace in Chrome's JSON format, which Perfetto opens.
//!
//! Each hop is a process, and each message a slice in it. A flow joins one message's slices.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    time::Duration,
};

use serde_json::{Value, json};

use super::chain::Chain;

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

pub fn write(file: &File, topics: &[String], chain: &Chain) -> io::Result<()> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    let (mut out, mut separator) = (BufWriter::new(file), "{\"traceEvents\":[\n");
    let mut add = |event: Value| write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"));
    let mut ways = Vec::from_iter(chain.ways());
    ways.sort_unstable_by_key(|(_, way)| way[0]);
    let start = ways.first().map(|(_, way)| way[0]).unwrap_or_default();
    let since_start = |time: Duration| microseconds(time.saturating_sub(start));
    // Numbers of threads are not repeated between processes, as in Linux.
    let mut threads = topics.len();
    for (hop, pair) in topics.windows(2).enumerate() {
        let (pid, name) = (hop + 1, format!("{} to {}", pair[0], pair[1]));
        add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        let mut entered =
            Vec::from_iter(ways.iter().enumerate().filter(|(_, it)| it.1.len() > hop));
        entered.sort_by_key(|(_, (_, way))| way[hop]);
        // The slices of one thread may not overlap, so each is a row: its number, and its last end.
        let mut rows = Vec::<(usize, Duration)>::new();
        for (id, (stamp, way)) in entered {
            let (begin, end) = (way[hop], way.get(hop + 1).map(|&end| end.max(way[hop])));
            let row = rows.iter().position(|&(_, free)| free < begin).unwrap_or_else(|| {
                threads += 1;
                rows.push((threads, begin));
                rows.len() - 1
            });
            rows[row].1 = end.unwrap_or(begin);
            let mut slice = json!({
                "ph": "X",
                "name": if end.is_some() { &pair[1] } else { "dropped" },
                "pid": pid,
                "tid": rows[row].0,
                "ts": since_start(begin),
                "dur": microseconds(rows[row].1 - begin),
                "args": {"stamp": stamp.to_string()},
            });
            let (comes_in, goes_on) = (hop > 0, end.is_some() && hop + 2 < topics.len());
            if comes_in || goes_on {
                slice["bind_id"] = json!(format!("{:#x}", id + 1));
                (slice["flow_in"], slice["flow_out"]) = (json!(comes_in), json!(goes_on));
            }
            add(slice)?;
        }
    }
    writeln!(out, "\n]}}").and_then(|()| out.flush())
}
