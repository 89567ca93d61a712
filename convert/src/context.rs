//! What every pass over one input shares: its name, its limits, its progress bar and its scratch space.

use std::env;
use std::fmt::{self, Debug};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use tensorwire_codec::Limits;

use crate::Result;
use crate::error::error;

/// Follows the payload bytes that an operation reads, as a progress bar does.
pub trait Progress {
    /// A pass over the input begins, of about `total_bytes` if that is known.
    fn start(&self, total_bytes: Option<u64>);

    /// That many more bytes have been read or skipped.
    fn advance(&self, bytes: u64);

    /// Is asked before each head and each piece. An error stops the operation, which leaves no
    /// output, and comes back as the I/O error of its cause.
    fn go_on(&self) -> io::Result<()> {
        Ok(())
    }
}

/// What a walk knows of its input besides the items.
#[derive(Clone, Default)]
pub(crate) struct Context {
    /// What errors call the input.
    pub(crate) name: Option<PathBuf>,
    pub(crate) progress: Option<Rc<dyn Progress>>,
    /// Whether the pass is too short to be shown.
    pub(crate) is_quiet: bool,
    pub(crate) limits: Limits,
    pub(crate) spool_folder: Option<PathBuf>,
}

impl Context {
    /// What follows the pass, unless it is quiet.
    pub(crate) fn shown(&self) -> Option<&dyn Progress> {
        self.progress.as_deref().filter(|_| !self.is_quiet)
    }

    /// Fails if the caller wants the operation to stop.
    pub(crate) fn go_on(&self) -> Result<()> {
        Ok(self.progress.as_ref().map_or(Ok(()), |progress| progress.go_on())?)
    }

    /// Names the input in `error`.
    pub(crate) fn locate(&self, error: crate::Error) -> crate::Error {
        self.name.iter().fold(error, crate::Error::within)
    }

    /// A file without a name, so that nothing is left however the process ends.
    pub(crate) fn spool_file(&self) -> Result<File> {
        let folder = self.spool_folder.clone().unwrap_or_else(env::temp_dir);
        tempfile::tempfile_in(&folder).map_err(|cause| {
            error!(Io, "cannot make a temporary file: {cause}").with_cause(cause).within(folder)
        })
    }
}

impl Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
