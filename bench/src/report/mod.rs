//! Results as JSON, as Markdown tables, and as part of a page of the manual.

mod chart;
mod series;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
pub(crate) use series::Series;

use crate::footprint::Footprint;
use crate::machine;
use crate::measure::{OURS, Outcome, PEERS, RAW};
use crate::planning::Planning;

const BEGIN: &str = "<!-- benchmark: begin -->";
const END: &str = "<!-- benchmark: end -->";

pub(crate) fn json(outcomes: &[Outcome]) -> Value {
    let records = outcomes.iter().flat_map(|Outcome { heading, timings }| {
        timings.iter().map(move |timing| {
            json!({
                "workload": timing.smaller.as_ref().map_or(&heading.workload, |(name, _)| name),
                "path": heading.path,
                "system": timing.system,
                "best": timing.best,
                "median": timing.median,
            })
        })
    });
    records.collect()
}

pub(crate) fn tables(rows: &[Series], footprints: &[Footprint]) -> String {
    let mut systems = [&[OURS, RAW][..], &PEERS].concat();
    for system in rows.iter().flat_map(Series::systems) {
        if !systems.contains(&system) {
            systems.push(system);
        }
    }
    let verdict = ["workload", "path", "against", "ratio", "range"];
    let times = rows.iter().map(|row| timing_cells(row, &systems));
    let columns =
        ["workload", "system", "allocations to write", "allocations to read", "reader's peak"];
    let memory = footprints.iter().map(|footprint| {
        let peak = footprint.reader_peak_kib.map(|kib| format!("{:.1} MiB", kib as f64 / 1024.0));
        vec![
            footprint.workload.into(),
            footprint.system.into(),
            format!("{:.2}", footprint.writer_allocations),
            format!("{:.2}", footprint.reader_allocations),
            peak.unwrap_or_default(),
        ]
    });
    let tables = [table(&[&verdict[..], &systems].concat(), times), table(&columns, memory)];
    tables.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

pub(crate) fn plannings(plannings: &[Planning]) -> String {
    let columns = ["ranks", "planning 1,000 tensors", "time on rank 0", "its peak", "manifest"];
    let mebibytes = |kib: u64| format!("{:.1} MiB", kib as f64 / 1024.0);
    let rows = plannings.iter().map(|planning| {
        vec![
            planning.ranks.to_string(),
            planning.step.into(),
            seconds(planning.time.as_secs_f64()),
            planning.peak_kib.map(mebibytes).unwrap_or_default(),
            mebibytes(planning.manifest_bytes as u64 >> 10),
        ]
    });
    table(&columns, rows).map(|table| format!("\n{table}")).unwrap_or_default()
}

fn timing_cells(row: &Series, systems: &[&'static str]) -> Vec<String> {
    let (heading, ratio) = (row.heading(), row.ratio().map(figure));
    let range = row.range().map(|(low, high)| format!("{} to {}", figure(low), figure(high)));
    let names = [heading.workload.clone(), heading.path.into(), row.rival().into()];
    let times = systems.iter().map(|system| row.time(system).map(seconds));
    let figures = [ratio, range].into_iter().chain(times).map(Option::unwrap_or_default);
    names.into_iter().chain(figures).collect()
}

/// About three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

fn seconds(time: f64) -> String {
    match time {
        1.0.. => format!("{} s", figure(time)),
        1e-3.. => format!("{} ms", figure(time * 1e3)),
        _ => format!("{} µs", figure(time * 1e6)),
    }
}

/// A Markdown table that is also aligned on a terminal, or `None` if it has no rows.
fn table(columns: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Option<String> {
    let mut lines = vec![columns.iter().map(ToString::to_string).collect::<Vec<_>>()];
    lines.extend(rows);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..columns.len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let print = |line: &Vec<String>| {
        let cells = line.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    (lines.len() > 2).then(|| lines.iter().map(print).collect())
}

/// A page with a place for the results. It is opened first, so that a mistake costs no run.
pub(crate) struct Page {
    path: PathBuf,
    before: String,
    after: String,
}

impl Page {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        let parts = text.split_once(BEGIN).and_then(|(a, rest)| Some((a, rest.split_once(END)?.1)));
        let (before, after) = parts.with_context(|| format!("{path:?} lacks {BEGIN} or {END}"))?;
        Ok(Self { path: path.into(), before: before.into(), after: after.into() })
    }

    pub(crate) fn write(self, tables: &str, rows: &[Series], runs: u32, quick: bool) -> Result<()> {
        let Self { path, before, after } = self;
        let runs = if runs == 1 { "One run".into() } else { format!("Medians of {runs} runs") };
        let (chart, caption) =
            (path.with_extension("svg"), format!("{runs} on {}", machine::describe()));
        fs::write(&chart, chart::draw(rows, &format!("{caption}.")))?;
        let name = chart.file_name().unwrap_or_default().display();
        let mode = if quick { ", with `--quick`" } else { "" };
        let results = format!("{caption}{mode}.\n\n![The ratios below]({name})\n\n{tables}");
        Ok(fs::write(path, format!("{before}{BEGIN}\n{results}{END}{after}"))?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::measure::{Against, Case, Row};

    fn outcome(raw_millis: u64) -> Outcome {
        let case = |system, millis| Case::new(system, move |_| Ok(Duration::from_millis(millis)));
        let cases = move || Ok(vec![case(OURS, 500), case(RAW, raw_millis)]);
        let row = Row::new("16MiB", "tcp", Against::System(RAW), cases).titled("Over TCP");
        row.measure(Duration::ZERO, &[]).unwrap()
    }

    #[test]
    fn json_has_one_record_for_each_system() {
        let record = |system, time| json!({"workload": "16MiB", "path": "tcp", "system": system, "best": time, "median": time});
        assert_eq!(json(&[outcome(250)]), json!([record(RAW, 0.25), record(OURS, 0.5)]));
    }

    #[test]
    fn only_what_lies_between_the_markers_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("page.md");
        fs::write(&path, format!("above\n{BEGIN}\nstale\n{END}\nbelow\n")).unwrap();
        let rows = Series::of([900, 100, 250].map(outcome).into());
        Page::open(&path).unwrap().write(&tables(&rows, &[]), &rows, 3, false).unwrap();
        let page = fs::read_to_string(&path).unwrap();
        assert!(page.starts_with("above\n") && page.ends_with(&format!("|\n{END}\nbelow\n")));
        assert!(page.contains("| 0.50  | 0.20 to 1.80 |") && !page.contains("stale"));
        assert!(fs::read_to_string(path.with_extension("svg")).unwrap().contains("0.50"));
    }
}
