//! Routes through the page cache, in the folder for temporary files.

use std::fs;

use anyhow::{Result, ensure};

use super::into_fresh_memory;
use crate::measure::{Case, Check, timed};
use crate::systems::System;

pub(super) fn write<S: System>(system: S) -> Result<Case> {
    let (folder, mut checked_len) = (tempfile::tempdir()?, 0);
    Ok(Case::new(S::NAME, move |check| {
        let path = folder.path().join(S::NAME);
        let ((), time) = timed(|| system.write_file(&path))?;
        let len = fs::metadata(&path)?.len();
        if check == Check::Everything {
            system.workload().check_all(system.read_file(&path)?.iter().map(S::bytes))?;
            checked_len = len;
        }
        ensure!(len == checked_len, "the file has {len} bytes, not {checked_len}");
        // At once, or its pages would be written back during another's trial.
        fs::remove_file(path)?;
        Ok(time)
    }))
}

pub(super) fn keep<S: System>(system: S) -> Result<Case> {
    let folder = tempfile::tempdir()?;
    system.write_file(&folder.path().join(S::NAME))?;
    Ok(Case::new(S::NAME, move |_| {
        let path = folder.path().join(S::NAME);
        into_fresh_memory(&system, || timed(|| system.read_file(&path)))
    }))
}
