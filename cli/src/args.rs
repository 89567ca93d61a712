//! The arguments that several commands share: an input, its limits, and an output.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tensorwire_blocking_driver::{Error, FileOptions, Limits, OutputFile};
use tensorwire_convert::{ConvertOptions, Converted, Format, Input, share};
use tensorwire_store::Place;

use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::{escaped, note, to_stdout, warn};

/// The path that stands for standard input or output.
pub(crate) const STANDARD_STREAM: &str = "-";

/// `IN`, and the limits on it.
#[derive(Debug, clap::Args)]
pub(crate) struct InputArgs {
    /// A file in any format, a checkpoint's folder, the URL of either, or - for standard input
    #[arg(value_name = "IN")]
    pub(crate) input: PathBuf,
    #[command(flatten)]
    pub(crate) limits: LimitArgs,
}

impl InputArgs {
    pub(crate) fn open(&self, bar: Bar) -> Result<Input> {
        Ok(self.limits.open(&self.input)?.with_progress(bar))
    }
}

/// `IN`, for a command that reports on it to people or to programs.
#[derive(Debug, clap::Args)]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    pub(crate) input: InputArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ReportArgs {
    pub(crate) fn print(
        &self,
        text: impl Display,
        json: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result {
        Ok(to_stdout(|out| if self.json { json(out) } else { write!(out, "{text}") })?)
    }
}

/// `--only`
#[derive(Debug, clap::Args)]
pub(crate) struct OnlyArgs {
    /// Take only the items whose whole name matches; * crosses . and /. May be repeated
    #[arg(long = "only", value_name = "GLOB")]
    pub(crate) globs: Vec<String>,
}

/// The flags that raise or lower the limits which refusals name.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct LimitArgs {
    /// The largest tensor, tree or dense form to accept [default: 64GiB, or a longer file's length]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    max_item_bytes: Option<u64>,
    /// The largest description of one item, or of the metadata, to accept [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    max_descriptor_bytes: Option<u64>,
}

impl LimitArgs {
    pub(crate) fn limits(self) -> Limits {
        let default = Limits::default();
        let descriptor = self.max_descriptor_bytes.map(|n| n.try_into().unwrap_or(usize::MAX));
        default
            .with_max_item_bytes(self.max_item_bytes.unwrap_or(default.max_item_bytes()))
            .with_max_descriptor_bytes(descriptor.unwrap_or(default.max_descriptor_bytes()))
    }

    /// The input at `path`, under these limits.
    pub(crate) fn open(self, path: &Path) -> Result<Input> {
        if path != STANDARD_STREAM {
            if let Place::Local(path) = Place::of(path)? {
                path.metadata().map_err(|error| Error::from(error).with_file(path))?;
            }
        } else if io::stdin().is_terminal() {
            let failure = Failure::usage("standard input is a terminal, not a stream");
            return Err(failure.with_hint("pipe a stream in, or name a file in place of -"));
        } else {
            #[cfg(unix)]
            tensorwire_blocking_driver::widen_pipe(io::stdin());
        }
        Ok(Input::new(path).with_limits(self.limits()))
    }
}

/// A number of bytes as people write it, such as `5GB`.
pub fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "expected a size, such as 1048576, 500MB or 2TiB")
}

/// `OUT`, and its format.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct OutputArgs {
    /// A .twr, .safetensors, .npy, .npz or .hrry file, or - for standard output
    #[arg(value_name = "OUT")]
    pub(crate) output: PathBuf,
    /// Write this format, whatever OUT's extension: twr, safetensors, npy, npz, hrry, hurray-stream,
    /// or hf for a Hugging Face folder
    #[arg(long, value_name = "FORMAT")]
    pub(crate) to: Option<Format>,
    /// Write OUT in place, for a file system that cannot rename; a failure then loses the old file
    #[arg(long)]
    pub(crate) no_atomic: bool,
    #[command(flatten)]
    pub(crate) compress: CompressArgs,
}

/// `--compress` and `--no-compress`, of which the last one counts.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct CompressArgs {
    /// Compress the tensors, without loss. Every command reads the result
    #[arg(long, overrides_with = "no_compress")]
    compress: bool,
    /// Store the tensors as they are, which is the default but for a bucket
    #[arg(long, overrides_with = "compress")]
    no_compress: bool,
}

impl CompressArgs {
    /// `None` leaves it to the output's place.
    pub(crate) fn choice(self) -> Option<bool> {
        (self.compress || self.no_compress).then_some(self.compress)
    }
}

impl OutputArgs {
    /// Finds out, before any work or waiting, whether the output can be written.
    pub(crate) fn check(&self) -> Result {
        let place = Place::of(&self.output)?;
        let format = self.to.map_or_else(|| Format::of_path(&self.output), Ok);
        let format = format.map_err(|error| Failure::from(error).into_usage())?;
        if self.compress.compress && !format.is_twr() {
            return Err(Failure::usage(format!("--compress needs a .twr output, not {format}")));
        }
        if self.is_folder() && self.no_atomic {
            return Err(Failure::usage("--to hf renames its files, so it cannot take --no-atomic"));
        }
        let output = match place {
            Place::Local(output) => output,
            // Nothing is sent until there is something to write.
            Place::Remote(remote) => {
                return Ok(remote
                    .create(if self.is_folder() { "model.safetensors" } else { "" })
                    .map(drop)?);
            }
        };
        if self.is_folder() {
            let is_file =
                self.output == *STANDARD_STREAM || output.metadata().is_ok_and(|old| !old.is_dir());
            return if is_file {
                Err(Failure::usage("with --to hf, OUT must be a folder"))
            } else {
                Ok(())
            };
        }
        if self.is_terminal() {
            let failure = Failure::usage("refusing to write binary data to a terminal");
            return Err(failure.with_hint("redirect standard output, or name a file as OUT"));
        }
        if self.output != *STANDARD_STREAM {
            OutputFile::probe(output, self.file_options())?;
        }
        Ok(())
    }

    pub(crate) fn is_twr(&self) -> bool {
        self.to.or_else(|| Format::of_path(&self.output).ok()).is_some_and(|format| format.is_twr())
    }

    pub(crate) fn file_options(&self) -> FileOptions {
        FileOptions::default().with_atomic(!self.no_atomic)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.to.is_some_and(|format| format.is_folder())
    }

    fn is_terminal(&self) -> bool {
        if self.output == *STANDARD_STREAM {
            return io::stdout().is_terminal();
        }
        #[cfg(unix)]
        if let Ok(found) = self.output.metadata()
            && std::os::unix::fs::FileTypeExt::is_char_device(&found.file_type())
        {
            return std::fs::File::open(&self.output).is_ok_and(|device| device.is_terminal());
        }
        false
    }

    /// Converts `input` to the output.
    pub(crate) fn store(
        &self,
        input: Input,
        options: ConvertOptions,
    ) -> tensorwire_convert::Result<Converted> {
        let options = self.options(options);
        if self.output == *STANDARD_STREAM {
            to_binary_stdout(|out| tensorwire_convert::convert_to_writer(input, out, &options))
        } else {
            tensorwire_convert::convert(input, &self.output, &options)
        }
    }

    /// Writes what turns `base` into `new` to the output.
    pub(crate) fn store_delta(
        &self,
        base: Input,
        new: Input,
    ) -> tensorwire_convert::Result<Converted> {
        let options = self.options(ConvertOptions::default());
        if self.output == *STANDARD_STREAM {
            to_binary_stdout(|out| tensorwire_convert::delta_to_writer(base, new, out, &options))
        } else {
            tensorwire_convert::delta(base, new, &self.output, &options)
        }
    }

    fn options(&self, options: ConvertOptions) -> ConvertOptions {
        let options = options.with_format(self.to).with_file_options(self.file_options());
        self.compress.choice().into_iter().fold(options, ConvertOptions::with_compression)
    }

    /// A bar, unless the output is a pipe: there only the last command draws, or the bars would
    /// fight for one line.
    pub(crate) fn bar(&self, verb: &'static str) -> Bar {
        if self.output == *STANDARD_STREAM { Bar::hidden() } else { Bar::new(verb) }
    }

    /// Shows the warnings, and on a terminal what was written.
    pub(crate) fn report(&self, converted: &Converted) {
        converted.warnings.iter().for_each(warn);
        if self.output != *STANDARD_STREAM && io::stderr().is_terminal() {
            let (totals, stored) =
                (converted.totals, converted.written.map(|stream| stream.byte_len()));
            let saving = (stored.filter(|&stored| stored < totals.bytes)).map(|stored| {
                format!(
                    ", stored in {} ({})",
                    tensorwire_convert::size(stored),
                    share(stored, totals.bytes)
                )
            });
            note!(
                "wrote {}: {totals}{}",
                escaped(self.output.display()),
                saving.unwrap_or_default()
            );
        }
    }
}

/// Refuses a second `-` among a command's inputs.
pub(crate) fn check_one_pipe<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result {
    match inputs.into_iter().filter(|path| **path == *STANDARD_STREAM).count() {
        0 | 1 => Ok(()),
        _ => Err(Failure::usage("only one input can be standard input")),
    }
}

pub(crate) fn to_binary_stdout<T>(
    write: impl FnOnce(&mut dyn Write) -> tensorwire_convert::Result<T>,
) -> tensorwire_convert::Result<T> {
    write(&mut binary_stdout()?).map_err(|error| error.blame_output("standard output".as_ref()))
}

/// Standard output without its line buffer, which would search and cut every payload.
#[cfg(unix)]
fn binary_stdout() -> io::Result<impl Write> {
    use std::os::fd::AsFd;

    let file = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Ok(tensorwire_blocking_driver::PipeSink::new(file))
}

#[cfg(not(unix))]
fn binary_stdout() -> io::Result<impl Write> {
    Ok(io::stdout().lock())
}
