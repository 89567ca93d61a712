//! The ratios as an SVG bar chart, on a logarithmic axis with the bars starting at parity.

use super::{figure, rival};
use crate::measure::{Against, Outcome};

const WIDTH: usize = 820;
const TOP: usize = 64;
const LINE: usize = 22;
/// The axis spans these powers of two. A bar beyond them is cut off, and its label tells the rest.
const OCTAVES: std::ops::RangeInclusive<i32> = -2..=3;

fn position(ratio: f64) -> f64 {
    let (low, high) = (f64::from(*OCTAVES.start()), f64::from(*OCTAVES.end()));
    240.0 + (ratio.log2().clamp(low, high) - low) * 84.0
}

/// Draws the rows that compare us with another system.
pub(super) fn draw(outcomes: &[Outcome], hardware: &str) -> String {
    let compared = outcomes.iter().filter(|outcome| outcome.heading.against != Against::Smaller);
    let rows: Vec<_> = compared.filter_map(|outcome| Some((outcome, outcome.ratio()?))).collect();
    let bottom = TOP + LINE * rows.len();
    let (height, hardware) = (bottom + 28, hardware.replace('&', "&amp;").replace('<', "&lt;"));
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="16" y="24" font-size="15" font-weight="bold">The other system's time divided by tensorwire's</text>
<text x="16" y="44" fill="#666">Right of 1, tensorwire is faster. A tick marks what a row must reach. {hardware}.</text>
"##
    );
    for ratio in OCTAVES.map(|octave| 2f64.powi(octave)) {
        let (x, y) = (position(ratio), bottom + 16);
        svg += &format!(
            "<path d=\"M{x} {TOP}V{bottom}\" stroke=\"#ddd\"/>\
             <text x=\"{x}\" y=\"{y}\" text-anchor=\"middle\" fill=\"#666\">{ratio}</text>\n"
        );
    }
    for (line, (outcome, ratio)) in rows.into_iter().enumerate() {
        svg += &bar(outcome, ratio, TOP + LINE * line);
    }
    svg + "</svg>\n"
}

fn bar(outcome: &Outcome, ratio: f64, top: usize) -> String {
    let (heading, parity, end) = (&outcome.heading, position(1.0), position(ratio));
    let (workload, path, rival, ratio_text) =
        (&heading.workload, heading.path, rival(outcome), figure(ratio));
    let (left, width) = (parity.min(end), (end - parity).abs().max(1.0));
    let colour = if ratio < 1.0 { "#d9822b" } else { "#2b6cb0" };
    let tick = heading.must_reach.map_or_else(String::new, |target| {
        format!("<path d=\"M{:.1} 1v20\" stroke=\"#222\" stroke-width=\"1.5\"/>", position(target))
    });
    format!(
        "<g transform=\"translate(0 {top})\"><text x=\"16\" y=\"16\">{workload} {path}</text>\
         <rect x=\"{left:.1}\" y=\"4\" width=\"{width:.1}\" height=\"14\" fill=\"{colour}\"/>{tick}\
         <text x=\"672\" y=\"16\">{ratio_text} × {rival}</text></g>\n"
    )
}
