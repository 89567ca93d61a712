//! NumPy's `.npy`, one array behind a text header, and `.npz`, a zip archive of those.

mod dtype;
mod header;
pub(crate) mod npy;
pub(crate) mod npz;

pub(crate) use header::MAGIC;
