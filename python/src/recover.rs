//! Saves what is intact of a damaged stream, from and to a file or a URL.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use tensorwire_blocking_driver::{self as wire, Error, FileOptions, InputFile, ItemPath, Writer};
use tensorwire_store::{Place, for_upload};

use crate::archive::{NODE_BYTES, check_room};
use crate::error::{Exception, Result};

/// The fields of a `tensorwire.Recovery`, as a dict.
#[derive(IntoPyObject)]
pub(crate) struct Recovery {
    is_sound: bool,
    kept_count: u64,
    orphan_count: u64,
    faults: Vec<PyErr>,
    lost: Vec<PyErr>,
}

#[pyfunction]
pub(crate) fn recover(py: Python<'_>, input: PathBuf, output: PathBuf) -> Result<Recovery> {
    let recovery = py.detach(|| salvage(&input, &output))?;
    let exceptions = |errors: &[Error]| {
        let exception = |error: &Error| {
            check_room(error.path().map_or(&[], ItemPath::keys), NODE_BYTES)?;
            Ok(Exception::from(error.clone()).into())
        };
        errors.iter().map(exception).collect::<Result<_>>()
    };
    Ok(Recovery {
        is_sound: recovery.is_sound(),
        kept_count: recovery.kept_count(),
        orphan_count: recovery.orphan_count(),
        faults: exceptions(recovery.faults())?,
        lost: exceptions(recovery.lost())?,
    })
}

fn salvage(input: &Path, output: &Path) -> wire::Result<wire::Recovery<InputFile>> {
    let recovery = wire::Recovery::new(match Place::of(input)? {
        Place::Local(path) => InputFile::open(path)?,
        // It is read twice, and not in order.
        Place::Remote(remote) => {
            let mut spool = tempfile::tempfile()?;
            std::io::copy(&mut remote.open_existing()?.reader(), &mut spool)?;
            spool.into()
        }
    })?;
    let options = recovery.write_options();
    match Place::of(output)? {
        Place::Local(path) => {
            let mut writer = Writer::create_with(path, options, FileOptions::default())?;
            writer.write_recovered(&recovery)?;
            writer.finish()?;
        }
        Place::Remote(remote) => {
            let mut writer = Writer::with_options(remote.create("")?, for_upload(options))?;
            writer.write_recovered(&recovery)?;
            writer.finish()?;
            writer.get_mut().commit()?;
        }
    }
    Ok(recovery)
}
