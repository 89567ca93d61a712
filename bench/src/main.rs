//! Times tensorwire against the bare wire and against its peers, interleaved in one run.
//!
//! A [`Row`] is a set of cases that do the same work, and whose times are compared. To add one,
//! write a function that returns its [`Case`](measure::Case)s and list it in [`rows`].

mod footprint;
mod machine;
mod measure;
mod paths;
mod planning;
mod report;
mod rows;
mod systems;
mod workload;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::measure::{Outcome, Row};

/// Times tensorwire against the bare wire and against its peers.
#[derive(Parser)]
struct Options {
    /// Run only these rows: a workload (256B), a path (tcp), both (256B/tcp), or `memory`
    rows: Vec<String>,
    /// End within 45 seconds: take fewer samples, and leave out the memory table and some rows
    #[arg(long)]
    quick: bool,
    /// Print the times in seconds, as JSON
    #[arg(long)]
    json: bool,
    /// Run only this system, as under a profiler; may be repeated
    #[arg(long, value_name = "NAME")]
    system: Vec<String>,
    /// Sample each row for about this long
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    /// Go through the rows so many times, and give medians; by default 5 with --write-docs, else 1
    #[arg(long, value_name = "N", conflicts_with = "json", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Also write the tables between the markers of this page, and a chart beside it
    #[arg(long, value_name = "PAGE", num_args = 0..=1, default_missing_value = "docs/performance.md",
          conflicts_with_all = ["rows", "system", "json"])]
    write_docs: Option<PathBuf>,
    /// Be the reading process of one memory measurement
    #[arg(long, hide = true, num_args = 2)]
    probe: Vec<usize>,
    /// Be one rank of a reshard
    #[cfg(feature = "mpi")]
    #[arg(long, hide = true)]
    reshard_rank: Option<String>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if let [workload, reader] = options.probe[..] {
        return footprint::probe(workload, reader);
    }
    #[cfg(feature = "mpi")]
    if let Some(split) = &options.reshard_rank {
        return paths::reshard::meshes::rank_main(split);
    }
    // The count is settled at its first use, which must not be on a thread that is pinned.
    tensorwire_blocking_driver::threads();
    let page = options.write_docs.as_deref().map(report::Page::open).transpose()?;
    let runs = options.runs.unwrap_or(if page.is_some() && !options.quick { 5 } else { 1 });
    let seconds =
        options.seconds.unwrap_or(if options.quick { 0.3 } else { 4.0 / f64::from(runs) });
    let budget = Duration::try_from_secs_f64(seconds).context("--seconds")?;

    let mut outcomes: Vec<Outcome> = Vec::new();
    for _ in 0..runs {
        for row in select(rows::all(options.quick), &options.rows)? {
            let name = row.name();
            if !outcomes.iter().any(|done| done.is_slow() && done.heading.name() == name) {
                eprintln!("timing {name}");
                outcomes.push(row.measure(budget, &options.system).context(name)?);
            }
        }
    }
    if options.json {
        return Ok(writeln!(io::stdout(), "{:#}", report::json(&outcomes))?);
    }
    let with_everything = options.rows.is_empty() && !options.quick;
    let with_memory = with_everything || options.rows.iter().any(|row| row == "memory");
    let footprints = if with_memory { footprint::measure()? } else { Vec::new() };
    let plannings = if with_memory { planning::measure()? } else { Vec::new() };
    let rows = report::Series::of(outcomes);
    let tables = report::tables(&rows, &footprints) + &report::plannings(&plannings);
    write!(io::stdout(), "{tables}")?;
    page.map_or(Ok(()), |page| page.write(&tables, &rows, runs, options.quick))
}

fn select(mut rows: Vec<Row>, filters: &[String]) -> Result<Vec<Row>> {
    for filter in filters.iter().filter(|&filter| filter != "memory") {
        let names = || rows.iter().map(Row::name).collect::<Vec<_>>().join(", ");
        let known = rows.iter().any(|row| row.is_called(filter));
        ensure!(known, "no row is called {filter:?}; there are {}", names());
    }
    rows.retain(|row| filters.is_empty() || filters.iter().any(|filter| row.is_called(filter)));
    Ok(rows)
}
