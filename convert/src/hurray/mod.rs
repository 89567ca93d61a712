//! Hurray streams and files, read and written without loss.
//!
//! What means the same in both formats becomes our own layout, quantization or composite. The rest
//! travels in attributes named `hurray.*` and in the extension layout `hurray`, which
//! spec/hurray.md specifies. hurray-core codes the descriptors; the containers are parsed here,
//! because no declared size may be trusted.

mod attributes;
mod container;
mod densify;
mod descriptor;
mod dtype;
mod elements;
mod fields;
mod input;
mod layout;
mod metadata;
mod nesting;
mod output;
mod quantization;
mod read;
mod refusal;
mod sparse;
mod tensor;
mod write;

use std::io::{Cursor, Read, Write};

use tensorwire_codec::{Limits, Preamble};

pub use self::densify::densify;
pub(crate) use self::densify::is_opaque;
use self::input::Input;
use self::read::Reader;
pub(crate) use self::tensor::LAYOUT;
use self::write::Writer;
use crate::window::Window;
use crate::{Result, Sink, Source};

/// Whether these are the first bytes of a file or of a stream.
pub(crate) fn recognise(start: &[u8]) -> bool {
    is_file(start) || start.starts_with(&hurray_core::MAGIC)
}

/// Whether they are a file's. Its index is at its end, so it cannot be read straight from a pipe.
pub(crate) fn is_file(start: &[u8]) -> bool {
    start.starts_with(container::MAGIC)
}

/// Opens a stream or a file that is on disk.
pub(crate) fn open_file(file: Window, limits: Limits) -> Result<Box<dyn Source>> {
    Ok(Box::new(Reader::open(file, limits)?))
}

/// Opens a stream or a file that is in memory.
pub fn open_bytes(bytes: &[u8], limits: Limits) -> Result<Box<dyn Source + '_>> {
    Ok(Box::new(Reader::open(Cursor::new(bytes), limits)?))
}

/// Opens a stream of unknown length.
pub fn open_stream<'a>(pipe: impl Read + 'a, limits: Limits) -> Box<dyn Source + 'a> {
    Box::new(Reader::stream(Input::pipe(pipe), limits))
}

/// Starts a file.
pub fn create_file<'a>(out: &'a mut dyn Write, preamble: &Preamble) -> Result<Box<dyn Sink + 'a>> {
    let footer = container::Footer::new(metadata::export(preamble.metadata())?);
    Ok(Box::new(Writer::new(out, Some(footer), preamble)))
}

/// Starts a stream, which has no place for names or metadata.
pub fn create_stream<'a>(
    out: &'a mut dyn Write,
    preamble: &Preamble,
) -> Result<Box<dyn Sink + 'a>> {
    Ok(Box::new(Writer::new(out, None, preamble)))
}
