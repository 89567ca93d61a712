//! The converters' operations: converting, verifying, and the cast that they share with loads.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;

use pyo3::prelude::*;
use tensorwire_blocking_driver::{Buffer, Cast, Error, ErrorKind, FileOptions};
use tensorwire_convert::{self as convert, ConvertOptions, Input, Progress};

use crate::contents::{self, hinted};
use crate::endpoint::{Pulse, channel};
use crate::error::Result;
use crate::memory::{Borrowed, Memory};
use crate::value::limits_from_python;

/// The arguments of `tensorwire.convert`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Conversion {
    to: Option<String>,
    root: Option<String>,
    only: Vec<String>,
    dtype: Option<String>,
    max_shard_size: Option<String>,
    compress: Option<bool>,
    sync: bool,
}

/// Lets Ctrl-C stop an operation.
struct Signals(RefCell<Pulse>);

impl Progress for Signals {
    fn start(&self, _: Option<u64>) {}

    fn advance(&self, _: u64) {}

    fn go_on(&self) -> io::Result<()> {
        self.0.borrow_mut().check()
    }
}

pub(crate) fn interruptible(input: Input) -> Input {
    input.with_progress(Signals(Pulse::start().into()))
}

/// Converts `source`, or the `stream` that stands for it, and returns the warnings.
#[pyfunction]
#[pyo3(name = "convert")]
pub(crate) fn convert_any(
    source: PathBuf,
    stream: Option<Bound<'_, PyAny>>,
    target: PathBuf,
    given: Conversion,
    limits: &Bound<'_, PyAny>,
) -> Result<Vec<String>> {
    let (py, limits) = (limits.py(), limits_from_python(limits)?);
    let stream = stream.map(channel).transpose()?;
    let size = given.max_shard_size.as_deref().map(tensorwire_cli::size).transpose();
    let format = given.to.map(|name| name.parse()).transpose().map_err(hinted::<convert::Error>)?;
    let options = ConvertOptions::default()
        .with_format(format)
        .with_root(given.root)
        .with_compression(given.compress)
        .with_only(given.only)
        .with_dtype(given.dtype.map(|name| name.parse()).transpose()?)
        .with_max_shard_bytes(size.map_err(|message| Error::new(ErrorKind::Misuse, message))?)
        .with_file_options(FileOptions::default().with_sync(given.sync));
    let converted = py.detach(|| {
        let input = match stream {
            Some(stream) => Input::pipe(&source.to_string_lossy(), stream),
            None => Input::new(source),
        };
        convert::convert(interruptible(input).with_limits(limits), target, &options).map_err(hinted)
    })?;
    Ok(converted.warnings.iter().map(ToString::to_string).collect())
}

/// Checks all that the format of `path` allows, and returns whether it has checksums.
#[pyfunction]
pub(crate) fn verify(py: Python<'_>, path: PathBuf, limits: &Bound<'_, PyAny>) -> Result<bool> {
    let limits = limits_from_python(limits)?;
    let verified =
        py.detach(|| convert::verify(interruptible(Input::new(&path)).with_limits(limits)));
    Ok(verified.map_err(hinted).map_err(contents::by_its_name(&path))?.checksummed)
}

/// Whether `path` is a folder, or a regular file that is no stream.
#[pyfunction]
pub(crate) fn is_other_format(py: Python<'_>, path: PathBuf) -> Result<bool> {
    Ok(py.detach(|| contents::is_other_format(&path))?)
}

/// The `IN` of a command line that converts.
#[pyfunction]
pub(crate) fn input_to_convert(arguments: Vec<std::ffi::OsString>) -> Option<std::ffi::OsString> {
    tensorwire_cli::input_to_convert(&arguments).map(PathBuf::into_os_string)
}

/// Whether `dtype=` changes elements of type `source`. It raises unless `target` is a float.
#[pyfunction]
pub(crate) fn is_cast(source: &str, target: &str) -> Result<bool> {
    Ok(Cast::for_model(&source.parse()?, &target.parse()?)?.is_some())
}

/// The elements in `data` as another floating-point type.
#[pyfunction]
pub(crate) fn cast(py: Python<'_>, data: Borrowed, source: &str, target: &str) -> Result<Memory> {
    let (cast, data) = (Cast::new(&source.parse()?, &target.parse()?)?, data.as_ref());
    let len = data.len() / cast.source_width() * cast.target_width();
    let mut result = Buffer::for_overwrite(len as u64)?;
    py.detach(|| cast.apply(data, &mut result))?;
    Ok(result.into())
}
