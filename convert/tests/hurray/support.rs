//! Moves items between Hurray's bytes, our stream's bytes and memory.

use std::path::{Path, PathBuf};

use hurray_core::TensorDescriptor;
use hurray_io::file::{FileWriter, FileWriterOptions, KvValue};
use hurray_io::stream::StreamWriter;
use tensorwire_blocking_driver::{Reader, WriteOptions, Writer};
use tensorwire_codec::{Flat, Item, Limits, Preamble, Tensor};
use tensorwire_convert::Result;
use tensorwire_convert::fuzzing::hurray::{self, Source};

/// A descriptor and its buffers. A composite is its head and then its members.
pub(crate) type Stored = (TensorDescriptor, Vec<Vec<u8>>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    File,
    Stream,
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn slices(buffers: &[Vec<u8>]) -> Vec<&[u8]> {
    buffers.iter().map(Vec::as_slice).collect()
}

/// The stream that hurray-io writes.
pub(crate) fn their_stream(stored: &[Stored]) -> Vec<u8> {
    block_on(async {
        let mut writer = StreamWriter::new(Vec::new());
        for (descriptor, buffers) in stored {
            writer.write_tensor(descriptor, &slices(buffers)).await.unwrap();
        }
        writer.finish().await.unwrap()
    })
}

/// The file that hurray-io writes. Tensors past the last of `names` are called by their position.
pub(crate) fn their_file(
    stored: &[Stored],
    names: &[&str],
    metadata: Vec<(String, KvValue)>,
    options: FileWriterOptions,
) -> Vec<u8> {
    block_on(async {
        let mut writer = FileWriter::with_options(Vec::new(), options).await.unwrap();
        for (at, (descriptor, buffers)) in stored.iter().enumerate() {
            let name = names.get(at).map_or(format!("t{at}"), |&name| name.into());
            writer.write_tensor(&name, descriptor, &slices(buffers)).await.unwrap();
        }
        writer.finish(metadata).await.unwrap()
    })
}

pub(crate) fn copy_to_twr(mut source: Box<dyn Source + '_>) -> Result<Vec<u8>> {
    let mut twr = Vec::new();
    let options = WriteOptions::default().with_preamble(source.preamble().clone());
    let mut writer = Writer::with_options(&mut twr, options)?;
    while let Some(flat) = source.next_head()? {
        writer.write_flat(&flat)?;
        while let Some(piece) = source.next_piece()? {
            writer.write_payload(piece)?;
        }
    }
    writer.finish()?;
    drop(writer);
    Ok(twr)
}

pub(crate) fn to_twr(bytes: &[u8]) -> Result<Vec<u8>> {
    copy_to_twr(hurray::open_bytes(bytes, Limits::default())?)
}

/// Hands the payloads over in pieces of 3 bytes, which cut through elements and buffers.
pub(crate) fn from_twr(twr: &[u8], kind: Kind) -> Result<Vec<u8>> {
    let (mut reader, mut bytes) = (Reader::new(twr), Vec::new());
    let create = if kind == Kind::File { hurray::create_file } else { hurray::create_stream };
    let mut sink = create(&mut bytes, reader.preamble()?)?;
    while let Some(flat) = reader.read_head()? {
        let Flat::Head(head) = flat else {
            sink.close_group()?;
            continue;
        };
        sink.write_head(&head, &reader.path())?;
        while let Some(block) = reader.read_block()? {
            block.chunks(3).try_for_each(|piece| sink.write_piece(piece))?;
        }
    }
    sink.finish()?;
    Ok(bytes)
}

pub(crate) fn twr_of(preamble: Preamble, items: impl IntoIterator<Item = Flat>) -> Vec<u8> {
    let mut twr = Vec::new();
    let options = WriteOptions::default().with_preamble(preamble);
    let mut writer = Writer::with_options(&mut twr, options).unwrap();
    items.into_iter().for_each(|flat| writer.write_flat(&flat).unwrap());
    writer.finish().unwrap();
    drop(writer);
    twr
}

/// The top-level items of a Hurray stream or file.
pub(crate) fn items(bytes: &[u8]) -> Result<Vec<Item>> {
    let twr = to_twr(bytes)?;
    let mut reader = Reader::new(&twr[..]);
    Ok(std::iter::from_fn(|| reader.read_item().unwrap()).collect())
}

pub(crate) fn item(stored: &[Stored]) -> Item {
    items(&their_stream(stored)).unwrap().remove(0)
}

pub(crate) fn dense(item: &Item, limits: &Limits) -> Result<Tensor> {
    Ok(match item.as_tensor() {
        Some(tensor) => hurray::densify(tensor, limits)?.to_dense(limits)?,
        None => item.to_dense(limits)?,
    })
}

pub(crate) fn floats(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

pub(crate) fn longs(values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    values.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub(crate) fn ints(values: impl IntoIterator<Item = i32>) -> Vec<u8> {
    values.into_iter().flat_map(i32::to_le_bytes).collect()
}

/// Bytes that count up from 0.
pub(crate) fn ramp(len: usize) -> Vec<u8> {
    (0..len).map(|at| at as u8).collect()
}
