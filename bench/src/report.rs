//! The results, as a Markdown table that is printed while it grows.

use std::fmt;

use crate::chart::Chart;
use crate::measure::Measured;

const HEADER: &str =
    "| Work | Shufflebox | Beside | Its figure | Ratio | Target | Met |\n|---|--:|---|--:|--:|--:|---|";

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// A ratio of at most this.
    Times(f64),
    /// A ratio of at most one over this.
    OneIn(u32),
}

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

#[derive(Default)]
pub struct Report {
    pub chart: Chart,
    pub markdown: String,
}

impl Report {
    pub fn compare(
        &mut self,
        work: &str,
        ours: impl Into<Figure>,
        beside: &str,
        theirs: impl Into<Figure>,
        target: Target,
    ) {
        if self.markdown.is_empty() {
            self.print(HEADER);
        }
        let (ours, theirs) = (ours.into(), theirs.into());
        let ratio = ours.amount() / theirs.amount();
        let verdict = |most: f64| if ratio <= most { "yes" } else { "**no**" };
        let (target, met) = match target {
            Target::None => (String::new(), ""),
            Target::Times(most) => (format!("≤ {most}"), verdict(most)),
            Target::OneIn(parts) => (format!("≤ 1/{parts}"), verdict(1.0 / f64::from(parts))),
        };
        let ratio = if ratio < 0.4 { format!("1/{:.1}", 1.0 / ratio) } else { format!("{ratio:.2}") };
        self.print(&format!("| {work} | {ours} | {beside} | {theirs} | {ratio} | {target} | {met} |"));
    }

    pub fn print(&mut self, lines: &str) {
        println!("{lines}");
        self.markdown += &format!("{lines}\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_judged_against_its_target() {
        let mut report = Report::default();
        report.compare("a", Figure::Process(2.0, 5_000_000), "b", Figure::Seconds(30.0), Target::OneIn(10));
        report.compare("a", Figure::Seconds(0.7), "c", Figure::Seconds(1.0), Target::Times(0.6));
        let rows: Vec<_> = report.markdown.lines().skip(2).collect();
        assert_eq!(rows[0], "| a | 2.00 s, 5 MB | b | 30.0 s | 1/15.0 | ≤ 1/10 | yes |");
        assert_eq!(rows[1], "| a | 700 ms | c | 1.00 s | 0.70 | ≤ 0.6 | **no** |");
    }
}
