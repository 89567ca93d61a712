//! Paths and URLs: which is which, their settings, and Ctrl-C while a request is awaited.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use pyo3::prelude::*;
use tensorwire_store::{Checkpoint, Place, Remote, StorageOptions};

use crate::error::{Result, call_python};

thread_local! {
    /// Whether Python has named a place on this thread. Rust's own threads never take the GIL.
    static IS_PYTHONS: Cell<bool> = const { Cell::new(false) };
    /// What a signal handler raised while this thread waited for a request.
    pub(crate) static INTERRUPT: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

pub(crate) fn check_signals() -> io::Result<()> {
    let keep = |py: Python<'_>, raised: &PyErr| INTERRUPT.set(Some(raised.clone_ref(py)));
    match IS_PYTHONS.get() {
        true => call_python(|py| py.check_signals().inspect_err(|raised| keep(py, raised))),
        false => Ok(()),
    }
}

/// The local path that `path` stands for, or `None` for a URL. An unknown scheme is refused.
#[pyfunction]
pub(crate) fn local_path(path: PathBuf) -> Result<Option<OsString>> {
    IS_PYTHONS.set(true);
    Ok(match Place::of(path)? {
        Place::Local(path) => Some(path.into()),
        Place::Remote(_) => None,
    })
}

/// `path` as messages may show it.
#[pyfunction]
pub(crate) fn shown(path: PathBuf) -> OsString {
    Place::shown(path).into()
}

/// Whether `path` is a file or a model's folder, and so is not read as a sharded checkpoint.
#[pyfunction]
pub(crate) fn is_unsharded(py: Python<'_>, path: PathBuf) -> Result<bool> {
    let is_model = |name: &String| name.contains(".safetensors");
    py.detach(|| {
        Ok(match Place::of(&path)? {
            Place::Remote(remote) if is_object(&*remote)? => true,
            _ if Checkpoint::exists(&path) => false,
            Place::Remote(remote) => remote.list()?.is_none_or(|names| names.iter().any(is_model)),
            Place::Local(path) => {
                let files = path.read_dir().into_iter().flatten().flatten();
                let mut names = files.map(|file| file.file_name().to_string_lossy().into_owned());
                path.is_file() || names.any(|name| is_model(&name))
            }
        })
    })
}

fn is_object(remote: &dyn Remote) -> Result<bool> {
    match remote.open("") {
        Err(error) if tensorwire_convert::may_be_folder(&error) => Ok(false),
        found => Ok(found?.is_some()),
    }
}

/// The settings that apply to the URLs which a thread opens within a `with` block.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Storage(StorageOptions);

#[pymethods]
impl Storage {
    #[new]
    fn new(options: BTreeMap<String, String>) -> Self {
        let add = |all: StorageOptions, (name, value): (String, _)| all.with(&name, value);
        Self(options.into_iter().fold(StorageOptions::current(), add))
    }

    fn __enter__(&mut self) {
        self.0 = std::mem::take(&mut self.0).install();
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, _exception: &Bound<'_, PyAny>) {
        self.__enter__();
    }
}
