//! Counts instead of timing: allocations for each tensor, and the peak memory of a streaming reader.
//!
//! Each reader is a process of its own, so that no memory left over from another hides its growth.
//! It reads a pipe, checks each tensor and drops it.

use std::io;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tensorwire_blocking_driver::Reader;

use crate::machine;
use crate::measure::Check;
use crate::paths::Consumer;
use crate::systems::{Arrow, Hurray, Safetensors, System, Tensorwire};
use crate::workload::{LARGE, SMALL, TENFOLD_COUNT, TENFOLD_SIZE, Uniform, Workload};

const WORKLOADS: [Uniform; 4] = [SMALL, TENFOLD_COUNT, LARGE, TENFOLD_SIZE];

/// Prepares a system, and does its work on one end of the pipe.
type End<T> = fn(&Arc<Workload>, T) -> Result<Usage>;
/// Allocations, and the growth of resident memory in KiB.
type Usage = (u64, Option<u64>);

const READERS: [(&str, End<ChildStdin>, End<io::Stdin>); 5] = [
    ("tensorwire, by blocks", write::<Tensorwire>, read_blocks),
    (Tensorwire::NAME, write::<Tensorwire>, read::<Tensorwire>),
    (Hurray::NAME, write::<Hurray>, read::<Hurray>),
    (Arrow::NAME, write::<Arrow>, read::<Arrow>),
    (Safetensors::NAME, write::<Safetensors>, read::<Safetensors>),
];

pub(crate) struct Footprint {
    pub(crate) workload: &'static str,
    pub(crate) system: &'static str,
    /// For each tensor.
    pub(crate) writer_allocations: f64,
    pub(crate) reader_allocations: f64,
    pub(crate) reader_peak_kib: Option<u64>,
}

pub(crate) fn measure() -> Result<Vec<Footprint>> {
    eprintln!("measuring memory");
    let mut footprints = Vec::new();
    for (which, tensors) in WORKLOADS.into_iter().enumerate() {
        let workload = Arc::new(tensors.make()?);
        for (reader, &(system, write, _)) in READERS.iter().enumerate() {
            let mut child = Command::new(std::env::current_exe()?)
                .args(["--probe", &which.to_string(), &reader.to_string()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?;
            let written = write(&workload, child.stdin.take().context("the pipe is missing")?);
            let output = child.wait_with_output()?;
            ensure!(output.status.success(), "the reader of {system} failed");
            let (allocations, reader_peak_kib): Usage = serde_json::from_slice(&output.stdout)?;
            footprints.push(Footprint {
                workload: tensors.name,
                system,
                writer_allocations: written?.0 as f64 / tensors.count as f64,
                reader_allocations: allocations as f64 / tensors.count as f64,
                reader_peak_kib,
            });
        }
    }
    Ok(footprints)
}

/// The reading process: it prints its [`Usage`].
pub(crate) fn probe(workload: usize, reader: usize) -> Result<()> {
    let (tensors, (_, _, read)) =
        WORKLOADS.get(workload).zip(READERS.get(reader)).context("there is no such probe")?;
    println!("{}", serde_json::to_string(&read(&Arc::new(tensors.make()?), io::stdin())?)?);
    Ok(())
}

fn usage(work: impl FnOnce() -> Result<()>) -> Result<Usage> {
    let (allocations, peak) = machine::peak_growth(|| machine::allocations(work));
    Ok((allocations?, peak))
}

fn write<S: System>(workload: &Arc<Workload>, sink: ChildStdin) -> Result<Usage> {
    let system = S::prepare(workload)?.remove(0);
    usage(|| system.send_all(system.buffered_sink(sink)))
}

fn read<S: System>(workload: &Arc<Workload>, source: io::Stdin) -> Result<Usage> {
    let system = S::prepare(workload)?.remove(0);
    let mut consumer = Consumer::new(&system, None, Check::Everything);
    usage(|| consumer.take_all(system.buffered_source(source)))
}

fn read_blocks(workload: &Arc<Workload>, source: io::Stdin) -> Result<Usage> {
    usage(|| {
        let mut reader = Reader::new(source);
        for mut rest in workload.payloads().map(|bytes| &bytes[..]) {
            reader.read_head()?;
            while let Some(block) = reader.read_block()? {
                rest = rest.strip_prefix(block).context("a block is not what was sent")?;
            }
            ensure!(rest.is_empty(), "a tensor is cut short");
        }
        ensure!(reader.read_head()?.is_none(), "the stream does not end");
        Ok(())
    })
}
