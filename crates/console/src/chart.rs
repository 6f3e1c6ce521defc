//! Line charts, as SVG.

use maud::{Markup, html};

pub struct Line {
    pub name: &'static str,
    /// At even steps, the latest last. There is a gap where one is absent.
    pub values: Vec<Option<u64>>,
}

/// The next of 1, 2 and 5 times a power of ten, so that the scale seldom changes.
fn ceiling(highest: u64) -> u64 {
    let power = 10u64.pow(highest.max(1).ilog10());
    [1, 2, 5, 10].map(|factor| power.saturating_mul(factor)).into_iter().find(|top| *top >= highest).unwrap_or(highest)
}

fn path(values: &[Option<u64>], top: u64) -> String {
    let mut path = String::new();
    let mut is_drawing = false;
    for (step, value) in values.iter().enumerate() {
        if let Some(value) = value {
            let height = 99.0 - 98.0 * *value as f64 / top as f64;
            // A point by itself is drawn as a line of no length.
            path += &if is_drawing { format!("L{step} {height:.1}") } else { format!("M{step} {height:.1}h0") };
        }
        is_drawing = value.is_some();
    }
    path
}

fn view_box(steps: usize) -> String {
    format!("0 0 {} 100", steps.max(2) - 1)
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub lines: &'a [Line],
    pub unit: fn(u64) -> String,
    /// How far back it goes, in words.
    pub span: &'a str,
    /// The steps at which a broker was fenced.
    pub marks: &'a [usize],
}

impl maud::Render for Chart<'_> {
    fn render(&self) -> Markup {
        let top = ceiling(self.lines.iter().flat_map(|line| &line.values).flatten().copied().max().unwrap_or(0));
        let steps = self.lines.first().map_or(0, |line| line.values.len());
        let latest = |line: &Line| line.values.last().copied().flatten().map_or("unknown".into(), self.unit);
        html! {
            figure.card.chart {
                figcaption {
                    h2 { (self.title) }
                    @for (index, line) in self.lines.iter().enumerate() {
                        span class={ "legend line-" (index) } { (line.name) " " b { (latest(line)) } }
                    }
                }
                .plot {
                    span.top { ((self.unit)(top)) }
                    svg viewBox=(view_box(steps)) preserveAspectRatio="none" role="img" aria-label={ (self.title) " since " (self.span) } {
                        @for mark in self.marks { path.mark d={ "M" (mark) " 0V100" } { title { "A broker was fenced" } } }
                        @for (index, line) in self.lines.iter().enumerate() { path class={ "line-" (index) } d=(path(&line.values, top)) {} }
                    }
                }
                .axis { span { (self.span) } span { "now" } }
            }
        }
    }
}

/// Small enough for a table.
pub fn sparkline(values: &[Option<u64>]) -> Markup {
    let highest = values.iter().flatten().copied().max().unwrap_or(0);
    html! {
        svg.spark viewBox=(view_box(values.len())) preserveAspectRatio="none" role="img" aria-label={ "At most " (highest) } {
            title { "At most " (highest) }
            path.line-0 d=(path(values, highest.max(1))) {}
        }
    }
}

#[test]
fn scales_are_round_and_gaps_stay_gaps() {
    assert_eq!([0, 1, 3, 20, 51, u64::MAX].map(ceiling), [1, 1, 5, 20, 100, u64::MAX]);
    assert_eq!(path(&[Some(0), Some(2), None, Some(1)], 2), "M0 99.0h0L1 1.0M3 50.0h0");
}
