//! `convert`, which is also the reading half of `send` and the writing half of `recv`.
//!
//! Our own format is written in one pass. The others cannot withdraw an item, and the flat ones list
//! their input first; so for these a pipe is spooled.

use std::io::{BufWriter, Write};
use std::path::{self, Path};
use std::sync::Arc;

use tensorwire_blocking_driver::{FileOptions, OutputFile, Writer};
use tensorwire_codec::{DType, Summary, WriteOptions};
use tensorwire_store::{Place, Remote, for_upload};

use crate::delta::Base;
use crate::error::error;
use crate::flat::{Abilities, Export};
use crate::format::Family;
use crate::pump::pump;
use crate::recast::Recast;
use crate::safetensors::pretrained;
use crate::select::Selection;
use crate::twr::{Access, Coded};
use crate::walk::Walk;
use crate::{Format, Input, PIECE_BYTES, Result, Sink, Source, Totals};

const USUAL_SHARD_BYTES: u64 = 5_000_000_000;

/// What to convert, and to what.
#[derive(Clone, Debug, Default)]
pub struct ConvertOptions {
    selection: Selection,
    format: Option<Format>,
    dtype: Option<DType>,
    max_shard_bytes: Option<u64>,
    compress: Option<bool>,
    file: FileOptions,
}

impl ConvertOptions {
    /// Keeps only the items whose whole names match one of `globs`, each of which must match.
    #[must_use]
    pub fn with_only(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.only = globs.into_iter().map(Into::into).collect();
        self
    }

    /// Takes the subtree of this name, and drops its prefix.
    #[must_use]
    pub fn with_root(mut self, root: impl Into<Option<String>>) -> Self {
        self.selection.root = root.into();
        self
    }

    /// Writes this format, whatever the output's extension.
    #[must_use]
    pub fn with_format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Casts the floating-point tensors of 16 bits or more, and refuses a finite value that overflows.
    #[must_use]
    pub fn with_dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// Sets how many bytes of tensors go in one file of a Hugging Face folder. The default is 5 GB.
    #[must_use]
    pub fn with_max_shard_bytes(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { max_shard_bytes: bytes.into(), ..self }
    }

    /// Says whether a tensorwire output is compressed. By default only a bucket's is, whatever the input.
    #[must_use]
    pub fn with_compression(self, compress: impl Into<Option<bool>>) -> Self {
        Self { compress: compress.into(), ..self }
    }

    /// Sets how an output file is synced and replaced.
    #[must_use]
    pub fn with_file_options(self, file: FileOptions) -> Self {
        Self { file, ..self }
    }
}

/// What a conversion came to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Converted {
    /// How much was written.
    pub totals: Totals,
    /// What the output's format had no place for, a line each. The user should be shown these.
    pub warnings: Vec<String>,
    /// The input's summary, if it was a tensorwire stream that was read to its end.
    pub read: Option<Summary>,
    /// The output's summary, if it is a tensorwire stream.
    pub written: Option<Summary>,
}

/// Converts `input` to the file or folder `output`, which appears whole or not at all.
pub fn convert(
    input: Input,
    output: impl AsRef<Path>,
    options: &ConvertOptions,
) -> Result<Converted> {
    Job::new(input, None, options).store(output.as_ref(), options)
}

/// Converts `input` to a pipe or socket, by default as a tensorwire stream. On a failure such a
/// stream is aborted with the reason, which its reader reports.
pub fn convert_to_writer(
    input: Input,
    output: &mut dyn Write,
    options: &ConvertOptions,
) -> Result<Converted> {
    Job::new(input, None, options).send(output, options)
}

/// Writes what turns `base` into `new`, as a tensorwire stream whatever `output` is called. New and
/// reshaped tensors are compressed. [`Input::with_base`] applies the result.
pub fn delta(
    base: Input,
    new: Input,
    output: impl AsRef<Path>,
    options: &ConvertOptions,
) -> Result<Converted> {
    let options = options.clone().with_format(options.format.unwrap_or(Format::TWR));
    Job::new(new, Some(base), &options).store(output.as_ref(), &options)
}

/// As [`delta`], to a pipe or socket.
pub fn delta_to_writer(
    base: Input,
    new: Input,
    output: &mut dyn Write,
    options: &ConvertOptions,
) -> Result<Converted> {
    Job::new(new, Some(base), options).send(output, options)
}

struct Job {
    input: Input,
    /// What the output is to be a delta from.
    base: Option<Input>,
    compress: bool,
    /// What is still to be selected from `input`.
    selection: Selection,
    dtype: Option<DType>,
    /// The summary of a stream that has been spooled.
    read: Option<Summary>,
}

impl Job {
    fn new(input: Input, base: Option<Input>, options: &ConvertOptions) -> Self {
        Self {
            input,
            base,
            compress: options.compress.unwrap_or(false),
            selection: options.selection.clone(),
            dtype: options.dtype.clone(),
            read: None,
        }
    }

    fn store(mut self, output: &Path, options: &ConvertOptions) -> Result<Converted> {
        let place = Place::of(output)?;
        let output = match &place {
            Place::Local(output) => output.as_path(),
            Place::Remote(remote) => return self.upload(output, remote, options),
        };
        let folder = if options.format.is_some_and(|format| format.is_folder()) {
            path::absolute(output)?.ancestors().find(|above| above.is_dir()).map(Path::to_owned)
        } else {
            OutputFile::probe(output, options.file)?
        };
        let format = options.format.map_or_else(|| Format::of_path(output), Ok)?;
        self.check_format(format)?;
        let is_final = folder.is_none();
        for input in self.base.iter_mut().chain([&mut self.input]) {
            match &folder {
                Some(folder) => input.spool_in(folder),
                None if input.includes(output) => {
                    return Err(error!(
                        Misuse,
                        "cannot write {output:?} in place: it is the input"
                    ));
                }
                None => {}
            }
        }
        if is_final {
            self.input.check_base()?;
        }
        let converted = match format.family {
            Family::Folder => self.write_folder(format, &place, options),
            Family::Twr => {
                self.write_twr(|stream| Writer::create_with(output, stream, options.file))
            }
            _ => {
                let mut file = OutputFile::create(output, options.file)?;
                self.write(format, &mut file)
                    .and_then(|converted| Ok(file.commit().map(|()| converted)?))
            }
        };
        converted.map_err(|error| error.blame_output(output))
    }

    /// As [`store`](Self::store), in the bucket at `url`.
    fn upload(
        mut self,
        url: &Path,
        remote: &Arc<dyn Remote>,
        options: &ConvertOptions,
    ) -> Result<Converted> {
        let format = options.format.map_or_else(|| Format::of_path(url), Ok)?;
        self.check_format(format)?;
        self.compress = options.compress.unwrap_or(true);
        if format.is_folder() {
            return self.write_folder(format, &Place::Remote(remote.clone()), options);
        }
        let mut object = remote.create("")?;
        let converted = match format.family {
            Family::Twr => {
                self.write_twr(|stream| Writer::with_options(&mut object, for_upload(stream)))
            }
            _ => self.write(format, &mut object),
        }?;
        Ok(object.commit().map(|()| converted)?)
    }

    fn send(mut self, output: &mut dyn Write, options: &ConvertOptions) -> Result<Converted> {
        let format = options.format.unwrap_or(Format::TWR);
        self.check_format(format)?;
        self.input.check_base()?;
        self.write(format, output)
    }

    fn check_format(&self, format: Format) -> Result<()> {
        match format.family {
            Family::Twr => Ok(()),
            _ if self.base.is_some() => Err(error!(Misuse, "{format} cannot hold a delta")),
            _ if self.compress => Err(error!(Misuse, "{format} cannot be compressed")),
            _ => Ok(()),
        }
    }

    fn write(mut self, format: Format, output: &mut dyn Write) -> Result<Converted> {
        let mut output = BufWriter::with_capacity(PIECE_BYTES, output);
        let converted = match format.family {
            Family::Twr => {
                return self.write_twr(|stream| Writer::with_options(output.get_mut(), stream));
            }
            Family::Flat { write, column_major } => {
                let mut export = self.export(format, Abilities { column_major, ties: false })?;
                write(&mut export, &mut output)?;
                self.finish(export)?
            }
            Family::Folder => {
                return Err(error!(Misuse, "{format} is a folder, which no pipe can take"));
            }
            Family::Nested(create) => {
                self.spool_pipe()?;
                let mut walk = self.open(Access::Settled)?;
                let mut sink = create(&mut output, walk.preamble())?;
                let totals = pump(&mut walk, &mut *sink)
                    .inspect_err(|error| sink.abort(&error.to_string()))?;
                let warnings = sink.warnings();
                sink.finish()?;
                Converted { warnings, ..self.report(&walk, totals) }
            }
        };
        output.flush()?;
        Ok(converted)
    }

    fn write_folder(
        mut self,
        format: Format,
        folder: &Place,
        options: &ConvertOptions,
    ) -> Result<Converted> {
        let mut export = self.export(format, Abilities { column_major: false, ties: true })?;
        let max_shard_bytes = options.max_shard_bytes.unwrap_or(USUAL_SHARD_BYTES);
        let stage = pretrained::write(&mut export, folder, max_shard_bytes, options.file)?;
        let converted = self.finish(export)?;
        stage.commit().map(|()| converted)
    }

    fn export(&mut self, format: Format, abilities: Abilities) -> Result<Export> {
        self.spool_pipe()?;
        let survey = self.input.survey().and_then(|walk| self.adapt(walk))?;
        Export::new(survey, || self.open(Access::Settled), format.name, abilities)
    }

    fn finish(&self, export: Export) -> Result<Converted> {
        let totals = export.totals();
        let (walk, warnings) = export.finish()?;
        Ok(Converted { warnings, ..self.report(&walk, totals) })
    }

    fn write_twr<W: Write>(
        mut self,
        create: impl FnOnce(WriteOptions) -> tensorwire_codec::Result<Writer<W>>,
    ) -> Result<Converted> {
        if self.selection.root.is_some() {
            self.spool_pipe()?;
        }
        let base = self.base.as_mut().map(|base| Base::new(base.open_seekable()?.0)).transpose()?;
        let mut walk = self.open(Access::Stream)?;
        let stream = walk.write_options().with_compression(self.compress);
        let mut writer = create(if base.is_some() { stream.with_delta(true) } else { stream })?;
        let totals = if self.compress || base.is_some() {
            pump(&mut walk, &mut Coded::new(&mut writer, base))
        } else {
            pump(&mut walk, &mut &mut writer)
        };
        let totals =
            totals.inspect_err(|error| Sink::abort(&mut &mut writer, &error.to_string()))?;
        Ok(Converted { written: Some(writer.finish()?), ..self.report(&walk, totals) })
    }

    /// Starts a pass over the selection. Only if that is the whole input is every byte read.
    fn open(&mut self, whole: Access) -> Result<Walk> {
        let walk = self.input.open(if self.selection.is_all() { whole } else { Access::Random })?;
        self.adapt(walk)
    }

    fn adapt(&self, walk: Walk) -> Result<Walk> {
        let walk = self.selection.apply(walk)?;
        match &self.dtype {
            Some(dtype) => walk.through(|walk| Recast::new(walk, dtype)),
            None => Ok(walk),
        }
    }

    /// Turns a pipe into a file, with as little as possible in it.
    fn spool_pipe(&mut self) -> Result<()> {
        self.read = self.input.spool_pipe_with(|walk| match self.selection.root {
            Some(_) => Ok(walk),
            None => std::mem::take(&mut self.selection).apply(walk),
        })?;
        Ok(())
    }

    fn report(&self, walk: &Walk, totals: Totals) -> Converted {
        Converted { totals, read: self.read.or(walk.summary()), ..Converted::default() }
    }
}
