//! Results: what `--json` saves, and the tables that are printed from it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::os;
use crate::stats::Spread;

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The arguments that made it.
    pub command: String,
    pub machine: Machine,
    /// What was measured, and how.
    pub method: String,
    pub tables: Vec<Table>,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    pub gpu: Option<String>,
    pub debug_build: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    /// Names the plot's file.
    pub id: String,
    pub title: String,
    pub unit: String,
    pub chart: Chart,
    pub cases: Vec<Case>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chart {
    /// A bar for each contender in each case.
    Bars,
    /// A line for each contender across the cases, on a logarithmic scale.
    Lines,
    /// The same for percentages, on a linear scale.
    Shares,
    /// A column for each case: the first contender's ratio to the second.
    Ratios,
}

/// Contenders that ran in the same rounds. The first is the one that the others are compared to.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub label: String,
    pub figures: Vec<Figure>,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub contender: String,
    pub rounds: Vec<f64>,
    pub value: Spread,
    /// The first contender's figure over this one's, round by round.
    pub ratio: Option<Spread>,
    /// Applies to `ratio`; for the first contender, which has none, to its own figure.
    pub target: Option<Target>,
    pub met: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    /// A ratio of times of at most one over this.
    TimesFaster(f64),
    /// Zero in every round.
    Never,
}

impl Report {
    pub fn new(gpu: Option<String>, method: impl Into<String>, tables: Vec<Table>) -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let machine = Machine {
            cpu: os::field(&read("/proc/cpuinfo"), "model name")
                .unwrap_or(std::env::consts::ARCH)
                .into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            gpu,
            debug_build: cfg!(debug_assertions),
        };
        let arguments = std::env::args_os().skip(1).map(|a| a.to_string_lossy().into_owned());
        let command = arguments.collect::<Vec<_>>().join(" ");
        Self { command, machine, method: method.into(), tables }
    }
}

impl Table {
    pub fn new(id: &str, title: &str, unit: &str, cases: Vec<Case>) -> Self {
        Self { id: id.into(), title: title.into(), unit: unit.into(), chart: Chart::Bars, cases }
    }

    pub fn drawn_as(self, chart: Chart) -> Self {
        Self { chart, ..self }
    }
}

impl Case {
    /// From each contender's name, its figure in each round, and its target.
    pub fn new<'a>(
        label: impl Into<String>,
        contenders: impl IntoIterator<Item = (&'a str, Vec<f64>, Option<Target>)>,
    ) -> Self {
        let mut figures: Vec<Figure> = Vec::new();
        for (contender, rounds, target) in contenders {
            let value = Spread::of(&rounds);
            let ratio = figures.first().and_then(|first| Spread::of_ratios(&first.rounds, &rounds));
            let judged = if figures.is_empty() { Some(value) } else { ratio };
            let met = target.zip(judged).map(|(target, Spread { median, .. })| match target {
                Target::AtMost(limit) => median <= limit,
                Target::Below(limit) => median < limit,
                Target::AtLeast(limit) => median >= limit,
                Target::TimesFaster(factor) => median * factor <= 1.0,
                Target::Never => rounds.iter().all(|&value| value == 0.0),
            });
            figures.push(Figure { contender: contender.into(), rounds, value, ratio, target, met });
        }
        Self { label: label.into(), figures }
    }
}

/// Text from a file or an argument, without what a terminal or an XML parser would act on.
pub fn plain(text: &str) -> String {
    let unsafe_to_show = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(unsafe_to_show, "\u{fffd}")
}

/// At least three significant digits, and no exponent.
pub fn number(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

pub fn size(bytes: usize) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} to {})", number(self.median), number(self.low), number(self.high))
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(f, "at most {limit}"),
            Self::Below(limit) => write!(f, "below {limit}"),
            Self::AtLeast(limit) => write!(f, "at least {limit}"),
            Self::TimesFaster(factor) => {
                write!(f, "at most {} ({factor}× faster)", number(factor.recip()))
            }
            Self::Never => write!(f, "0 in every round"),
        }
    }
}

impl Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu = self.gpu.as_ref().map(|gpu| format!("{gpu}, ")).unwrap_or_default();
        let debug = if self.debug_build { ", DEBUG BUILD: use --profile bench" } else { "" };
        let Self { cpu, cores, kernel, .. } = self;
        f.write_str(&plain(&format!("{gpu}{cpu}, {cores} CPUs, Linux {kernel}{debug}")))
    }
}

/// Markdown that also reads well in a terminal. Columns with nothing in them are left out.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.cases.first().and_then(|case| case.figures.first());
        let ratio = format!("{} ÷ this", first.map_or("", |figure| &figure.contender));
        let mut rows =
            vec![["Case".into(), "Contender".into(), self.unit.clone(), ratio, "Target".into()]];
        for case in &self.cases {
            for (index, figure) in case.figures.iter().enumerate() {
                let verdict = match figure.met {
                    Some(true) => ": met",
                    Some(false) => ": MISSED",
                    None => "",
                };
                rows.push([
                    if index == 0 { case.label.clone() } else { String::new() },
                    figure.contender.clone(),
                    figure.value.to_string(),
                    figure.ratio.map(|ratio| ratio.to_string()).unwrap_or_default(),
                    figure.target.map(|target| format!("{target}{verdict}")).unwrap_or_default(),
                ]);
            }
        }
        let columns: Vec<(usize, usize)> = (0..5)
            .filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()))
            .map(|at| (at, rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0)))
            .collect();
        writeln!(f, "## {}\n", plain(&self.title))?;
        for (index, row) in rows.iter().enumerate() {
            for &(column, width) in &columns {
                let cell = plain(&row[column]);
                write!(f, "| {cell}{} ", " ".repeat(width - cell.chars().count()))?;
            }
            writeln!(f, "|")?;
            if index == 0 {
                columns
                    .iter()
                    .try_for_each(|(_, width)| write!(f, "|{}", "-".repeat(width + 2)))?;
                writeln!(f, "|")?;
            }
        }
        Ok(())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# hazcat-bench {}\n\n{}\n", plain(&self.command), self.machine)?;
        let reading = "Each figure is the median over the rounds, with its quartiles. \
            Ratios are taken round by round.";
        let mut column = 0;
        for word in plain(&self.method).split_whitespace().chain(reading.split(' ')) {
            let width = word.chars().count() + 1;
            let gap = if column == 0 {
                ""
            } else if column + width > 100 {
                "\n"
            } else {
                " "
            };
            column = if gap == "\n" { width } else { column + width };
            write!(f, "{gap}{word}")?;
        }
        writeln!(f)?;
        self.tables.iter().try_for_each(|table| write!(f, "\n{table}"))?;
        let cases = self.tables.iter().flat_map(|table| &table.cases);
        let verdicts: Vec<_> = cases.flat_map(|case| &case.figures).filter_map(|f| f.met).collect();
        if !verdicts.is_empty() {
            let met = verdicts.iter().filter(|&&met| met).count();
            writeln!(f, "\nTargets met: {met} of {}", verdicts.len())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_judge_the_ratio_or_the_first_contenders_own_figure() {
        let case = Case::new(
            "",
            [
                ("a", vec![1.0, 1.0, 9.0], Some(Target::Below(2.0))),
                ("b", vec![2.0, 2.0, 2.0], Some(Target::AtMost(0.5))),
                ("c", vec![2.0, 2.0, 2.0], Some(Target::Below(0.5))),
                ("d", vec![4.0, 4.0, 4.0], Some(Target::TimesFaster(5.0))),
                ("e", vec![6.0, 6.0, 6.0], Some(Target::TimesFaster(5.0))),
                ("f", vec![0.2, 0.2, 0.2], Some(Target::AtLeast(4.0))),
            ],
        );
        let met: Vec<_> = case.figures.iter().map(|figure| figure.met.unwrap()).collect();
        assert_eq!(met, [true, true, false, false, true, true]);
    }

    #[test]
    fn one_bad_round_misses_a_target_of_never() {
        let case = Case::new("", [("a", vec![0.0, 0.0, 1.0], Some(Target::Never))]);
        assert_eq!(case.figures[0].met, Some(false));
    }

    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!(
            [0.0, 0.012345, 1.0349, 436.4, 12345.6].map(number),
            ["0", "0.0123", "1.03", "436", "12346"]
        );
    }
}
