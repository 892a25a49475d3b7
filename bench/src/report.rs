//! The results, as a Markdown table with a row for each work and a column for each peer.

use std::fmt;

use crate::chart::Chart;
use crate::measure::Measured;

const HEADER: &str =
    "| Work | Shufflebox | DuckDB | Spark | Hadoop | Also beside |\n|---|--:|--:|--:|--:|---|";
/// The peers that have a column, in the order of the header.
const COLUMNS: [&[&str]; 3] = [&["DuckDB"], &["Spark", "PySpark", "Spark SQL"], &["Hadoop"]];

/// The most that Shufflebox's figure may be, as a ratio to another.
#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// A ratio of at most this.
    Times(f64),
    /// A ratio of at most one over this.
    OneIn(u32),
}

/// A measurement, as the table shows it.
#[derive(Clone, Copy)]
pub enum Figure {
    Seconds(f64),
    Bytes(u64),
    /// Seconds, shown with the peak memory.
    Process(f64, u64),
}

impl From<&Measured> for Figure {
    fn from(measured: &Measured) -> Self {
        measured
            .peak_bytes
            .map_or(Self::Seconds(measured.seconds), |peak| Self::Process(measured.seconds, peak))
    }
}

impl Figure {
    pub fn peak_of(measured: &Measured) -> Self {
        Self::Bytes(measured.peak_bytes.unwrap_or_default())
    }

    fn amount(self) -> f64 {
        match self {
            Self::Seconds(seconds) | Self::Process(seconds, _) => seconds,
            Self::Bytes(bytes) => bytes as f64,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Seconds(seconds) if seconds < 1.0 => write!(f, "{:.0} ms", seconds * 1e3),
            Self::Seconds(seconds) => write!(f, "{seconds:.*} s", if seconds < 10.0 { 2 } else { 1 }),
            Self::Bytes(bytes) if bytes < 1_000_000_000 => write!(f, "{:.0} MB", bytes as f64 / 1e6),
            Self::Bytes(bytes) => write!(f, "{} GB", (bytes as f64 / 1e8).round() / 10.0),
            Self::Process(seconds, peak) => write!(f, "{}, {}", Self::Seconds(seconds), Self::Bytes(peak)),
        }
    }
}

/// All that a run has measured so far.
#[derive(Default)]
pub struct Report {
    pub chart: Chart,
    lines: Vec<Line>,
    /// Paragraphs that follow the table.
    notes: String,
}

/// One work's row of the table.
struct Line {
    work: String,
    ours: Figure,
    peers: [String; COLUMNS.len()],
    others: Vec<String>,
}

impl Report {
    /// Starts a work's row with our figure, unless it is the latest row already.
    pub fn add(&mut self, work: &str, ours: impl Into<Figure>) {
        if self.lines.last().is_none_or(|line| line.work != work) {
            let (work, ours) = (work.into(), ours.into());
            self.lines.push(Line { work, ours, peers: Default::default(), others: Vec::new() });
        }
    }

    /// Adds a comparison of our figure with another to the work's row, and prints it on stderr.
    pub fn compare(
        &mut self,
        work: &str,
        ours: impl Into<Figure>,
        beside: &str,
        theirs: impl Into<Figure>,
        target: Target,
    ) {
        let (ours, theirs) = (ours.into(), theirs.into());
        let cell = format!("{theirs}: {}", target.judge(ours.amount() / theirs.amount()));
        eprintln!("{work}: {ours}, beside {beside}, {cell}");
        self.add(work, ours);
        let line = self.lines.last_mut().expect("there is a line by now");
        match COLUMNS.iter().position(|peers| peers.contains(&beside)) {
            Some(column) => line.peers[column] = cell,
            None => line.others.push(format!("{beside}, {cell}")),
        }
    }

    /// Adds a paragraph after the table.
    pub fn note(&mut self, paragraph: &str) {
        self.notes += &format!("\n{paragraph}\n");
    }

    pub fn markdown(&self) -> String {
        let lines = self.lines.iter().map(|Line { work, ours, peers, others }| {
            format!("| {work} | {ours} | {} | {} |\n", peers.join(" | "), others.join("<br>"))
        });
        format!("{HEADER}\n{}{}", lines.collect::<String>(), self.notes)
    }
}

impl Target {
    /// The ratio and its target, in bold if it is missed.
    fn judge(self, ratio: f64) -> String {
        let shown = if ratio < 0.4 { format!("1/{:.1}", 1.0 / ratio) } else { format!("{ratio:.2}") };
        let (most, target) = match self {
            Self::None => return shown,
            Self::Times(most) => (most, most.to_string()),
            Self::OneIn(parts) => (1.0 / f64::from(parts), format!("1/{parts}")),
        };
        if ratio <= most {
            format!("{shown} (≤ {target})")
        } else {
            format!("**{shown} (misses {target})**")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_work_has_one_row_with_each_ratio_judged_against_its_target() {
        let (mut report, ours) = (Report::default(), Figure::Process(2.0, 5_000_000));
        report.compare("a", ours, "Hadoop", Figure::Seconds(30.0), Target::OneIn(10));
        report.compare("a", ours, "DuckDB", Figure::Seconds(2.5), Target::Times(0.6));
        report.compare("a", ours, "Copying", Figure::Seconds(1.0), Target::None);
        assert_eq!(
            report.markdown().lines().skip(2).collect::<Vec<_>>(),
            [
                "| a | 2.00 s, 5 MB | 2.50 s: **0.80 (misses 0.6)** |  | 30.0 s: 1/15.0 (≤ 1/10) | Copying, 1.00 s: 2.00 |"
            ]
        );
    }
}
