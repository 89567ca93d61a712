//! Where a format plugs in through [`Source`] and [`Sink`]: how it is recognised, opened and created,
//! and who densifies its extension layout.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use tensorwire_codec::{Limits, Preamble, Tensor};

use crate::{Result, Sink, Source, checkpoint, hurray};

type Open<Bytes> = fn(Bytes, Limits) -> Result<Box<dyn Source>>;
type OpenFolder = fn(&Path, Limits) -> Result<Option<Box<dyn Source>>>;
type Rewrite = fn(&Tensor, &Limits) -> Result<Tensor>;

/// Opens the bytes of a format that is not known to the rest of the crate.
pub(crate) struct Foreign {
    /// Whether these first bytes (up to 512) are the format's.
    pub(crate) recognise: fn(&[u8]) -> bool,
    /// Opens a regular file, positioned at its start.
    pub(crate) open_file: Open<File>,
    /// Opens a pipe, or is `None` to have the pipe spooled to a file first.
    pub(crate) open_pipe: Option<Open<Box<dyn Read>>>,
}

/// Formats that are one file.
pub(crate) const FILES: &[Foreign] = &[hurray::FILE, hurray::STREAM];

/// Formats that are a folder. Each gives `None` for a folder that is not its own.
pub(crate) const FOLDERS: &[OpenFolder] = &[checkpoint::open];

/// Starts an output in a format that keeps nesting and layouts.
pub(crate) type Create = for<'a> fn(&'a mut dyn Write, &Preamble) -> Result<Box<dyn Sink + 'a>>;

/// Such formats, by the name that `--to` takes, which is also the file extension.
pub(crate) const SINKS: &[(&str, Create)] =
    &[("hrry", hurray::create_file), ("hurray-stream", hurray::create_stream)];

/// Rewrites a tensor of the named extension layout in one that the codec can densify, keeping its
/// type, shape and quantization.
pub(crate) const LAYOUTS: &[(&str, Rewrite)] = &[(hurray::LAYOUT, hurray::densify)];
