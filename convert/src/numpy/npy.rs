//! A lone `.npy` file: exactly one tensor, which takes its name from the file.

use std::io::Write;

use tensorwire_codec::{Brief, Head, Key, Preamble};

use super::header::{self, MAGIC};
use crate::Result;
use crate::error::error;
use crate::flat::Export;
use crate::table::{Entry, Table};
use crate::window::Window;

/// Opens a file that starts with [`MAGIC`].
pub(crate) fn open(file: Window, key: Option<Key>) -> Result<Table> {
    let header = header::read(file.slice(MAGIC.len() as u64..file.len()), file.len())?;
    let entry = Entry::new(Head::new(header.spec).with_key(key), header.byte_len..file.len());
    Ok(Table::new(
        Preamble::default(),
        vec![Entry { swap_bytes: header.swap_bytes, ..entry }],
        file,
    ))
}

pub(crate) fn write(export: &mut Export, out: &mut dyn Write) -> Result<()> {
    let tensors = export.tensors();
    let tensor @ (path, spec) = match &tensors[..] {
        [only] => only,
        [] => return Err(error!(Unsupported, "an .npy file holds one tensor, and there is none")),
        [(first, _), (second, _), ..] => {
            let (count, first, second) = (tensors.len(), Brief(first), Brief(second));
            let error = error!(
                Unsupported,
                "an .npy file holds one tensor, not {count} ('{first}', '{second}', …)"
            );
            return Err(error.with_hint("pick one with --only, or write an .npz file"));
        }
    };
    export.drop_metadata();
    out.write_all(&header::encode(spec).map_err(|error| error.with_path(path.clone()))?)?;
    export.copy(tensor, out)
}
