//! The parsers of other formats. Each gives a result or an error for any bytes.

use std::hint::black_box;

use tensorwire_codec::{Flat, ItemPath};
use tensorwire_convert::fuzzing::hurray::{self as format, Source};
use tensorwire_convert::{Result, fuzzing};

use crate::reference::{Reading, payload};
use crate::small_limits;

/// A safetensors file, a folder's index, and a header up to a zero byte whose length is made right.
pub fn safetensors(input: &[u8]) {
    show(fuzzing::safetensors(input));
    show(fuzzing::safetensors_index(input));
    let len = input.iter().position(|&byte| byte == 0).unwrap_or(input.len());
    show(fuzzing::safetensors(&[&(len as u64).to_le_bytes(), input].concat()));
}

/// An `.npy` file, an `.npz` archive, and a header up to a newline whose length is made right.
pub fn numpy(input: &[u8]) {
    show(fuzzing::npy(input));
    show(fuzzing::npz(input));
    let len = input.iter().position(|&byte| byte == b'\n').map_or(input.len(), |at| at + 1);
    show(fuzzing::npy(&[b"\x93NUMPY\x02\x00", &(len as u32).to_le_bytes()[..], input].concat()));
}

/// A Hurray file or stream, with its tensors made dense. A stream reads the same from a pipe.
pub fn hurray(input: &[u8]) {
    show(fuzzing::hurray(input));
    let piped = drain(format::open_stream(input, small_limits()));
    if let (Ok(piped), Ok(source)) = (piped, format::open_bytes(input, small_limits())) {
        assert_eq!(drain(source).unwrap(), piped);
    }
}

/// Writes the items as Hurray, which parses their `hurray.*` attributes and layouts.
pub(crate) fn export(reading: &Reading) {
    let (Some(preamble), mut file) = (&reading.preamble, Vec::new()) else { return };
    let written = format::create_file(&mut file, preamble).and_then(|mut sink| {
        for (position, item) in reading.items.iter().enumerate() {
            for part in item.walk() {
                sink.write_head(&part.head(), &ItemPath::from([position as i64]))?;
                let payload = payload(part);
                if !payload.is_empty() {
                    sink.write_piece(&payload)?;
                }
            }
        }
        sink.finish()
    });
    if written.is_ok() {
        show(fuzzing::hurray(&file));
    }
}

/// Each head with its payload.
fn drain(mut source: Box<dyn Source + '_>) -> Result<Vec<(Flat, Vec<u8>)>> {
    let mut steps = Vec::new();
    while let Some(flat) = source.next_head()? {
        let mut payload = Vec::new();
        while let Some(piece) = source.next_piece()? {
            payload.extend_from_slice(piece);
        }
        steps.push((flat, payload));
    }
    Ok(steps)
}

/// An error quotes the input, so showing it is part of the job.
pub(crate) fn show<T>(result: Result<T, impl ToString>) {
    black_box(result.err().map(|error| error.to_string()));
}
