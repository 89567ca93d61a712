//! `tensorwire recover`

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread;

use tensorwire_blocking_driver::{
    Coding, InputFile, Limits, OutputFile, ReadAt, Recovery, WriteOptions, Writer,
};
use tensorwire_convert::{ConvertOptions, Converted, Error, Input, counted};
use tensorwire_store::Place;

use crate::args::{LimitArgs, OutputArgs, STANDARD_STREAM, to_binary_stdout};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::{escaped, to_stdout, unless_closed, warn};

const EXAMPLES: &str = "\
Examples:
  tensorwire recover damaged.twr saved.twr";

/// Save every intact tensor of a damaged stream, and list what was lost
///
/// A lost member of a group becomes null. Members without a parent, and the intact parts of a torn
/// tensor, go under lost+found. OUT is written either way, but the exit status is 0 only if IN was
/// sound.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A .twr file, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        self.output.check()?;
        self.limits.open(&self.input)?;
        let (input, limits) = (self.seekable_input()?, self.limits.limits());
        let largest = limits.with_input_len(input.byte_len()?).max_item_bytes();
        let recovery = Recovery::with_limits(input, limits)
            .map_err(|error| Error::from(error).within(self.input_name()))?;
        if recovery.coding() == Some(Coding::Delta) {
            self.store_delta(&recovery)?;
        } else {
            self.store(&recovery, limits.with_max_item_bytes(largest))?
                .warnings
                .iter()
                .for_each(warn);
        }
        let reported = if self.output.output == *STANDARD_STREAM {
            unless_closed(report(&mut io::stderr(), &recovery))
        } else {
            to_stdout(|out| report(out, &recovery))
        };
        if !recovery.is_sound() {
            let (input, output) = (self.input_name(), name(&self.output.output, "standard output"));
            return Err(Failure::new(format!(
                "{input} is not sound; what is intact is in {output}"
            )));
        }
        Ok(reported?)
    }

    fn input_name(&self) -> String {
        name(&self.input, "standard input")
    }

    /// Recovery reads its input twice, so a pipe or a URL is spooled.
    fn seekable_input(&self) -> Result<InputFile> {
        let mut pipe: Box<dyn Read> = if self.input == *STANDARD_STREAM {
            Box::new(io::stdin())
        } else {
            match Place::of(&self.input)? {
                Place::Local(path) => {
                    let mut file = File::open(&path)?;
                    if file.stream_position().is_ok() {
                        return Ok(InputFile::open(path)?);
                    }
                    Box::new(file)
                }
                Place::Remote(remote) => remote.open_existing()?.reader(),
            }
        };
        let mut spool = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut spool)?;
        Ok(spool.into())
    }

    /// Passes a delta's blocks on as they are, which the converter could not without their base.
    fn store_delta(&self, recovery: &Recovery<InputFile>) -> Result {
        if !self.output.is_twr() {
            let failure =
                Failure::new(format!("{}: this is a delta, and needs its base", self.input_name()));
            return Err(failure.with_hint("recover it to a .twr file, and `apply` that"));
        }
        let write = |out: &mut dyn Write| {
            let mut writer = Writer::with_options(out, recovery.write_options())?;
            writer.write_recovered(recovery)?;
            Ok(writer.finish().map(drop)?)
        };
        if self.output.output == *STANDARD_STREAM {
            return Ok(to_binary_stdout(write)?);
        }
        match Place::of(&self.output.output)? {
            Place::Local(path) => {
                let mut file = OutputFile::create(&path, self.output.file_options())?;
                write(&mut file).map_err(|error| error.blame_output(&path))?;
                Ok(file.commit()?)
            }
            Place::Remote(remote) => {
                let mut object = remote.create("")?;
                write(&mut object)?;
                Ok(object.commit()?)
            }
        }
    }

    /// Sends what is kept through the converter, so that OUT may have any format.
    fn store(&self, recovery: &Recovery<InputFile>, limits: Limits) -> Result<Converted> {
        let (source, sink) = io::pipe()?;
        #[cfg(unix)]
        let sink = tensorwire_blocking_driver::PipeSink::new(sink);
        let options = WriteOptions::default()
            .with_preamble(recovery.preamble().clone())
            .with_max_descriptor_bytes(limits.max_descriptor_bytes());
        let mut writer = Writer::with_options(sink, options)?;
        thread::scope(|scope| {
            scope.spawn(move || {
                // The converter reports an abort, and has its own error if it has stopped reading.
                if let Err(error) = writer.write_recovered(recovery).and_then(|()| writer.finish())
                {
                    let _ = writer.abort(&error.to_string());
                }
            });
            let input = Input::pipe(&self.input_name(), source)
                .with_limits(limits)
                .with_progress(Bar::new("saving"));
            let compress = (recovery.coding().is_some() && self.output.is_twr()).then_some(true);
            Ok(self.output.store(input, ConvertOptions::default().with_compression(compress))?)
        })
    }
}

/// What messages call `path`, which may stand for the standard `stream`.
fn name(path: &Path, stream: &str) -> String {
    if path == STANDARD_STREAM { stream.into() } else { Place::shown(path).display().to_string() }
}

fn report(out: &mut dyn Write, recovery: &Recovery<InputFile>) -> io::Result<()> {
    for fault in recovery.faults() {
        writeln!(out, "fault: {}", escaped(fault))?;
    }
    for loss in recovery.lost() {
        match loss.path() {
            Some(path) => writeln!(out, "lost: {path}: {}", escaped(loss.message()))?,
            None => writeln!(out, "lost: {}", escaped(loss.message()))?,
        }
    }
    write!(out, "kept {}", counted(recovery.kept_count(), "item"))?;
    match recovery.orphan_count() {
        0 => writeln!(out),
        count => writeln!(out, ", and put {} under lost+found", counted(count, "orphan")),
    }
}
