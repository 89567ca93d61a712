//! Sample items, and sources and sinks that behave badly.

use std::io::{self, Read, Write};

use tensorwire_blocking_driver::*;

pub(crate) const BLOCK: usize = 4096;

/// Bytes that differ from block to block.
pub(crate) fn noise(len: usize, seed: u64) -> Vec<u8> {
    (0..len as u64)
        .map(|i| ((i + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

pub(crate) fn bytes(len: usize, seed: u64) -> Tensor {
    Tensor::copy_from(DType::UInt8, [len as u64], &noise(len, seed)).unwrap()
}

pub(crate) fn group(rule: Rule, members: impl IntoIterator<Item = Item>) -> Composite {
    Composite::new(rule, members).unwrap()
}

pub(crate) fn list(count: impl Into<Option<u64>>) -> Head {
    Head::new(Outline::Composite(Rule::List, count.into()))
}

pub(crate) fn null() -> Item {
    Item::new(Value::Null)
}

pub(crate) fn spec(len: u64) -> TensorSpec {
    TensorSpec::new(DType::UInt8, [len]).unwrap()
}

pub(crate) fn written(
    options: WriteOptions,
    write: impl FnOnce(&mut Writer<Vec<u8>>) -> Result<()>,
) -> Vec<u8> {
    let mut writer = Writer::with_options(Vec::new(), options).unwrap();
    write(&mut writer).and_then(|()| writer.flush()).unwrap();
    writer.into_inner()
}

pub(crate) fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("an error").kind()
}

/// Every kind of item, nested. Streams of different seeds have the same shapes.
pub(crate) fn sample(seed: u64) -> Vec<Item> {
    let buffer = |bytes: &[u8]| Buffer::copy_from(bytes).unwrap();
    let coo = Layout::Coo { index_type: IndexType::Int32, entries: 1, sparse_rank: 1 };
    let sparse = TensorSpec::new(DType::UInt8, [3]).unwrap().with_layout(coo).unwrap();
    let halves = [
        Item::new(bytes(2, seed)).with_origin([0]),
        Item::new(Tensor::new(sparse, [buffer(&[2, 0, 0, 0]), buffer(&[seed as u8])]).unwrap())
            .with_origin([2]),
    ];
    let layer = [
        Item::keyed("w", bytes(BLOCK + 5, seed)).with_tie(0).with_attribute("unit", "m"),
        Item::keyed(
            -7,
            group(
                Rule::Tuple,
                [Item::new(Value::from(u128::MAX)), Item::new(group(Rule::List, []))],
            ),
        ),
        Item::keyed(
            "cut",
            group(Rule::Partition(TensorSpec::new(DType::UInt8, [5]).unwrap()), halves),
        ),
    ];
    vec![
        Item::keyed("step", Value::from(seed)),
        Item::keyed("layer", group(Rule::Map, layer)),
        Item::new(bytes(0, seed)),
        Item::keyed("notes", Value::from("é".repeat(513))),
        Item::keyed("naïve", bytes(3, seed)),
        Item::keyed("last", bytes(70, seed + 1)),
    ]
}

/// Options under which a small stream has many frames.
pub(crate) fn small_frames() -> WriteOptions {
    WriteOptions::default().with_block_bytes(BLOCK as u32).with_max_frame_bytes(BLOCK as u64)
}

pub(crate) fn encode(items: &[Item], options: WriteOptions) -> Vec<u8> {
    let mut writer = Writer::with_options(Vec::new(), options).unwrap();
    items.iter().for_each(|item| writer.write_item(item).unwrap());
    writer.finish().unwrap();
    writer.into_inner()
}

pub(crate) fn decode(source: impl Read) -> Result<Vec<Item>> {
    Reader::new(source).expecting_eof().collect()
}

/// Cuts a valid stream at its frames, by the spec's arithmetic.
pub(crate) fn frames(mut wire: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while !wire.is_empty() {
        let payload = u64::from_le_bytes(wire[32..40].try_into().unwrap()) as usize;
        let descriptor = u32::from_le_bytes(wire[48..52].try_into().unwrap()) as usize;
        let prefix = 60 + 4 * payload.div_ceil(1 << wire[7]) + descriptor;
        frames.push(
            wire.split_off(..prefix.next_multiple_of(64) + payload.next_multiple_of(64)).unwrap(),
        );
    }
    frames
}

/// Moves at most `most` bytes a call, and is interrupted on every other one.
pub(crate) struct Choppy<T> {
    pub(crate) inner: T,
    most: usize,
    interrupt: bool,
}

impl<T> Choppy<T> {
    pub(crate) fn new(inner: T, most: usize) -> Self {
        Self { inner, most, interrupt: false }
    }

    fn allowance(&mut self, len: usize) -> io::Result<usize> {
        self.interrupt = !self.interrupt;
        if self.interrupt { Err(io::ErrorKind::Interrupted.into()) } else { Ok(len.min(self.most)) }
    }
}

impl<T: Read> Read for Choppy<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.allowance(buffer.len())?;
        self.inner.read(&mut buffer[..len])
    }
}

impl<T: Write> Write for Choppy<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.allowance(bytes.len())?;
        self.inner.write(&bytes[..len])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
