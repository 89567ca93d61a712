//! `tensorwire._native`: Python's states to and from the codec's items, readers and writers.
//!
//! `plan` and `feed` are the way out, `receive` and `decode` the way in. They know containers,
//! scalars and dense arrays, and call the package's hooks for the rarer types. I/O and all long work
//! run with the GIL released. `_native.pyi` describes the module to type checkers.

mod archive;
mod arrays;
mod contents;
mod cost;
mod decode;
mod delta;
mod endpoint;
mod error;
mod feed;
mod filler;
mod formats;
mod lease;
mod local_file;
mod log;
mod mapping;
mod memory;
mod mesh;
mod node;
mod overlap;
mod package;
mod pages;
mod places;
mod plan;
mod ranks;
mod reader;
mod receive;
mod recover;
mod seekable;
#[cfg(target_os = "linux")]
mod socket;
mod value;
mod view;
mod writer;

use pyo3::prelude::*;

/// Memory that no export pins is safe only while the GIL is held.
#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    tensorwire_store::set_interrupt_check(places::check_signals);
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("ALIGNMENT", tensorwire_blocking_driver::ALIGNMENT)?;
    module.add("MAX_DEPTH", tensorwire_blocking_driver::MAX_DEPTH)?;
    module.add_class::<archive::Archive>()?;
    module.add_class::<archive::Entry>()?;
    module.add_class::<decode::Decoder>()?;
    module.add_class::<delta::Delta>()?;
    module.add_class::<filler::Filler>()?;
    module.add_class::<lease::Lease>()?;
    module.add_class::<memory::Memory>()?;
    module.add_class::<node::Node>()?;
    module.add_class::<pages::Pool>()?;
    module.add_class::<places::Storage>()?;
    module.add_class::<plan::Plan>()?;
    module.add_class::<reader::Reader>()?;
    module.add_class::<receive::Walk>()?;
    module.add_class::<writer::Writer>()?;
    module.add_function(wrap_pyfunction!(arrays::to_numpy, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::to_torch, module)?)?;
    module.add_function(wrap_pyfunction!(view::identity, module)?)?;
    module.add_function(wrap_pyfunction!(view::is_fillable, module)?)?;
    module.add_function(wrap_pyfunction!(view::lies_apart, module)?)?;
    module.add_function(wrap_pyfunction!(view::fits_storage, module)?)?;
    module.add_function(wrap_pyfunction!(receive::from_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(writer::to_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(node::is_scalar, module)?)?;
    module.add_function(wrap_pyfunction!(node::pack, module)?)?;
    module.add_function(wrap_pyfunction!(node::unpack, module)?)?;
    module.add_function(wrap_pyfunction!(overlap::overlapping, module)?)?;
    module.add_function(wrap_pyfunction!(recover::recover, module)?)?;
    module.add_function(wrap_pyfunction!(endpoint::widen_pipe, module)?)?;
    module.add_function(wrap_pyfunction!(formats::convert_any, module)?)?;
    module.add_function(wrap_pyfunction!(formats::verify, module)?)?;
    module.add_function(wrap_pyfunction!(formats::is_other_format, module)?)?;
    module.add_function(wrap_pyfunction!(formats::input_to_convert, module)?)?;
    module.add_function(wrap_pyfunction!(formats::is_cast, module)?)?;
    module.add_function(wrap_pyfunction!(formats::cast, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)?;
    module.add_function(wrap_pyfunction!(places::is_unsharded, module)?)?;
    module.add_function(wrap_pyfunction!(places::local_path, module)?)?;
    module.add_function(wrap_pyfunction!(places::shown, module)?)?;
    module.add_wrapped(pyo3::wrap_pymodule!(mesh::module))?;
    module.add_wrapped(pyo3::wrap_pymodule!(ranks::module))?;
    Ok(())
}

/// Sets how many threads may code or load one large tensor or file, for the calls that follow.
///
/// The default is `TENSORWIRE_THREADS`, or else this process's share of the cores.
#[pyfunction]
fn set_threads(count: i64) -> error::Result<()> {
    use tensorwire_blocking_driver::{Error, ErrorKind};

    let refusal = || Error::new(ErrorKind::Misuse, format!("cannot use {count} threads"));
    let count = usize::try_from(count).ok().filter(|&count| count > 0).ok_or_else(refusal)?;
    tensorwire_blocking_driver::set_threads(count);
    Ok(())
}

/// Runs the `tensorwire` command, and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tensorwire_cli::run(arguments))
}
