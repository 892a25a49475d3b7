//! A bar chart of each job's time on each engine, as SVG.

use crate::report::Figure;

const WIDTH: usize = 720;
const LABEL_WIDTH: usize = 96;
const LONGEST_BAR: f64 = 550.0;
const LINE_HEIGHT: usize = 20;

/// Groups of bars, one group for each job.
#[derive(Default)]
pub struct Chart {
    groups: Vec<(String, Vec<(String, f64)>)>,
}

impl Chart {
    /// `bars` are engines and their seconds, with Shufflebox first.
    pub fn add(&mut self, title: &str, bars: Vec<(String, f64)>) {
        self.groups.push((title.into(), bars));
    }

    /// Each group has its own scale.
    pub fn svg(&self) -> String {
        let (mut shapes, mut y) = (Vec::new(), 0);
        for (title, bars) in &self.groups {
            y += LINE_HEIGHT * 3 / 2;
            shapes.push(format!(r#"<text x="12" y="{y}" font-weight="bold">{title}</text>"#));
            let slowest = bars.iter().map(|(_, seconds)| *seconds).fold(0.0, f64::max);
            for (index, (engine, seconds)) in bars.iter().enumerate() {
                y += LINE_HEIGHT;
                let (length, fill) =
                    (LONGEST_BAR * seconds / slowest, if index == 0 { "#2563eb" } else { "#a8b1bd" });
                let (top, end, time) = (y - 12, LABEL_WIDTH as f64 + length + 6.0, Figure::Seconds(*seconds));
                shapes.extend([
                    format!(r#"<text x="12" y="{y}">{engine}</text>"#),
                    format!(
                        r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="15" fill="{fill}"/>"#
                    ),
                    format!(r#"<text x="{end:.1}" y="{y}">{time}</text>"#),
                ]);
            }
        }
        let (height, shapes) = (y + LINE_HEIGHT, shapes.join("\n"));
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Whole-process time. Shorter is better.</title>
<rect width="100%" height="100%" fill="#fff"/>
{shapes}
</svg>
"##
        )
    }
}
