//! The median ratios as an SVG bar chart, on a logarithmic axis with the bars starting at parity.

use std::ops::RangeInclusive;

use super::series::Series;
use crate::measure::{Against, RAW};

const WIDTH: usize = 800;
const LINE: usize = 24;
/// The axis spans these powers of two. A bar beyond them is cut off, and its label tells the rest.
const OCTAVES: RangeInclusive<i32> = -1..=3;
const STYLE: &str = "text{fill:#1f2328}.dim{fill:#59636e}.head{font-weight:600}\
    .paper{fill:#fff}.grid{stroke:#d1d9e0}.parity{stroke:#59636e}.win{fill:#0969da}.loss{fill:#d4760a}\
    @media(prefers-color-scheme:dark){text{fill:#f0f6fc}.dim{fill:#9198a1}.paper{fill:#0d1117}\
    .grid{stroke:#3d444d}.parity{stroke:#9198a1}.win{fill:#4493f8}}";

fn position(ratio: f64) -> f64 {
    let (low, high) = (f64::from(*OCTAVES.start()), f64::from(*OCTAVES.end()));
    330.0 + (ratio.log2().clamp(low, high) - low) * 82.0
}

/// Draws the rows that have a title: first those against other systems, then those against raw.
pub(super) fn draw(rows: &[Series], caption: &str) -> String {
    let titled = rows.iter().filter_map(|row| Some((row, row.heading().title?, row.ratio()?)));
    let (bare, others): (Vec<_>, Vec<_>) =
        titled.partition(|(row, ..)| row.heading().against == Against::System(RAW));
    let panels = [
        ("Against the fastest of the others, which verify nothing", others),
        ("Against the bare bytes, with no names, shapes or checksums", bare),
    ];
    let (mut body, mut top) = (String::new(), 48);
    for (heading, rows) in panels.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        body += &format!("<text class=\"head\" x=\"16\" y=\"{}\">{heading}</text>\n", top + 18);
        top += LINE + 4;
        body += &grid(top, top + LINE * rows.len());
        for (row, title, ratio) in rows {
            body += &bar(top, title, ratio, row.rival());
            top += LINE;
        }
        top += LINE + 4;
    }
    let (height, caption) = (top + 28, caption.replace('&', "&amp;").replace('<', "&lt;"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img" font-family="system-ui,sans-serif" font-size="13">
<title>Tensorwire's speed as a multiple of other systems'</title>
<style>{STYLE}</style>
<rect class="paper" width="{WIDTH}" height="{height}" rx="6"/>
<text class="head" x="16" y="30" font-size="17">How many times as fast tensorwire is, with every byte verified</text>
{body}<text class="dim" x="16" y="{}" font-size="12">{caption}</text>
</svg>
"#,
        top + 12
    )
}

fn grid(top: usize, bottom: usize) -> String {
    let line = |octave: i32| {
        let (ratio, class) = (2f64.powi(octave), if octave == 0 { "parity" } else { "grid" });
        let (x, y) = (position(ratio), bottom + 14);
        format!(
            "<path class=\"{class}\" d=\"M{x} {top}V{bottom}\"/>\
             <text class=\"dim\" x=\"{x}\" y=\"{y}\" text-anchor=\"middle\" font-size=\"11\">{ratio}×</text>\n"
        )
    };
    OCTAVES.map(line).collect()
}

fn bar(top: usize, title: &str, ratio: f64, rival: &str) -> String {
    let (parity, end) = (position(1.0), position(ratio));
    let (left, width) = (parity.min(end), (end - parity).abs().max(2.0));
    let class = if ratio < 1.0 { "loss" } else { "win" };
    let (figure, rival) = (super::figure(ratio), if rival == RAW { "" } else { rival });
    format!(
        "<g transform=\"translate(0 {top})\"><text x=\"16\" y=\"17\">{title}</text>\
         <rect class=\"{class}\" x=\"{left:.1}\" y=\"4\" width=\"{width:.1}\" height=\"16\" rx=\"2\"/>\
         <text x=\"{:.1}\" y=\"17\"><tspan class=\"head\">{figure}×</tspan> \
         <tspan class=\"dim\">{rival}</tspan></text></g>\n",
        left + width + 6.0
    )
}
