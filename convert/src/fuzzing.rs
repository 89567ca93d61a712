//! Each parser of this crate as a function of bytes, for fuzzers. Any input must give `Ok` or an
//! error, quickly and without a panic.

use tensorwire_codec::{Flat, Limits};

use crate::context::Context;
use crate::numpy::{self, npy as lone};
use crate::pump::{Discard, pump};
use crate::table::Table;
use crate::walk::Walk;
use crate::window::Window;
use crate::{Result, Totals, read_tensor, sniff};

/// The Hurray reader and writer without the operations around them.
pub mod hurray {
    pub use crate::hurray::{create_file, create_stream, densify, open_bytes, open_stream};
    pub use crate::stream::{PIECE_BYTES, Source};
}

/// Reads a safetensors file, payloads included.
pub fn safetensors(bytes: &[u8]) -> Result<Totals> {
    read(bytes, crate::safetensors::open)
}

/// Parses the index of a Hugging Face folder, and counts its tensors.
pub fn safetensors_index(bytes: &[u8]) -> Result<usize> {
    let mut count = 0;
    crate::safetensors::folder::read_index(bytes, |_, _| {
        count += 1;
        Ok(())
    })?;
    Ok(count)
}

/// Reads an `.npy` file, payload included.
pub fn npy(bytes: &[u8]) -> Result<Totals> {
    if !bytes.starts_with(numpy::MAGIC) {
        return Err(sniff::refusal(&sniff::read_start(bytes)?, "a NumPy array"));
    }
    read(bytes, |file, _| lone::open(file, None))
}

/// Reads an `.npz` archive, payloads included.
pub fn npz(bytes: &[u8]) -> Result<Totals> {
    read(bytes, |file, _| numpy::npz::open(file))
}

/// Reads a Hurray stream or file, and densifies the tensors that are in its extension layout.
pub fn hurray(bytes: &[u8]) -> Result<()> {
    let limits = Limits::default().with_max_item_bytes(1 << 16);
    let mut source = crate::hurray::open_bytes(bytes, limits)?;
    while let Some(flat) = source.next_head()? {
        if let Flat::Head(head) = flat
            && let Some(spec) = head.as_spec()
        {
            let tensor = read_tensor(&mut *source, spec)?;
            // A tensor that has no dense form does not end the input.
            let _ = crate::hurray::densify(&tensor, &limits);
        }
    }
    Ok(())
}

fn read(bytes: &[u8], open: fn(Window, &Limits) -> Result<Table>) -> Result<Totals> {
    let table = open(Window::new(bytes.to_vec())?, &Limits::default())?;
    pump(&mut Walk::new(Box::new(table), Context::default()), &mut Discard)
}
