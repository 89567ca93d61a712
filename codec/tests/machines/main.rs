//! The codec's state machines alone, with no driver. A case is a row, and is fed at every split.

mod assembler;
mod coded;
mod decoder;
mod encoder;
mod inbox;

use tensorwire_codec::*;

const BLOCK: usize = 4096;

/// One call of an encoder.
#[derive(Clone, Debug)]
enum Call {
    Item(Item),
    Begin(Head),
    Put(Vec<u8>),
    /// A tensor, against this base.
    Delta(Item, Vec<u8>),
    Close,
    Ping,
    Cancel,
    Abort,
    Finish,
}

/// An encoder whose output goes to a file in memory.
struct Recorder {
    encoder: Encoder,
    wire: Vec<u8>,
    /// The most payload that one `put` is offered.
    piece: usize,
}

impl Recorder {
    fn new(encoder: Encoder) -> Self {
        Self { encoder, wire: Vec::new(), piece: usize::MAX }
    }

    fn call(&mut self, call: &Call) -> Result<()> {
        match call {
            Call::Item(item) => item.walk().try_for_each(|part| {
                self.encoder.begin_item(part)?.try_for_each(|payload| self.put(payload))
            }),
            Call::Begin(head) => self.encoder.begin(head).map(drop),
            Call::Put(payload) => self.put(payload),
            Call::Delta(item, base) => self.delta(item, base),
            Call::Close => self.encoder.close_group(),
            Call::Ping => self.encoder.ping(),
            Call::Cancel => self.encoder.cancel(),
            Call::Abort => self.encoder.abort("no more"),
            Call::Finish => self.encoder.finish().map(drop),
        }
    }

    fn put(&mut self, mut payload: &[u8]) -> Result<()> {
        while !payload.is_empty() {
            let output = self.encoder.put(&payload[..payload.len().min(self.piece)])?;
            write(&output, &mut self.wire);
            payload = &payload[output.consumed()..];
        }
        Ok(())
    }

    fn delta(&mut self, item: &Item, base: &[u8]) -> Result<()> {
        self.encoder.begin_delta(&item.head())?;
        let (new, mut done) = (&item.buffers()[0], 0);
        while done < new.len() {
            let piece = done..new.len().min(done.saturating_add(self.piece));
            let output = self.encoder.put_delta(&base[piece.clone()], &new[piece])?;
            write(&output, &mut self.wire);
            done += output.consumed();
        }
        Ok(())
    }

    fn record(mut self, calls: &[Call]) -> Vec<u8> {
        calls.iter().for_each(|call| self.call(call).unwrap());
        write(&self.encoder.flush(), &mut self.wire);
        self.wire
    }
}

fn write(output: &Output<'_>, wire: &mut Vec<u8>) {
    wire.truncate(output.truncation().map_or(usize::MAX, |len| len as usize));
    output.slices().iter().for_each(|slice| wire.extend_from_slice(slice));
    if let Some((offset, bytes)) = output.patch() {
        wire[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// A frame holds one small block.
fn options() -> WriteOptions {
    WriteOptions::default().with_block_bytes(BLOCK as u32).with_max_frame_bytes(BLOCK as u64)
}

fn record(calls: &[Call]) -> Vec<u8> {
    Recorder::new(Encoder::new(options()).unwrap()).record(calls)
}

/// The whole stream of `items`.
fn stream(items: &[Item]) -> Vec<u8> {
    record(&Vec::from_iter(items.iter().cloned().map(Call::Item).chain([Call::Finish])))
}

/// `wire` whole, byte by byte, and in two at each offset. Deep in a payload, few offsets will do.
fn every_split(wire: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let offsets = (1..wire.len()).filter(|&at| at < 640 || at + 640 > wire.len() || at % 61 == 0);
    let halves = offsets.map(|at| vec![&wire[..at], &wire[at..]]);
    [vec![wire], wire.chunks(1).collect()].into_iter().chain(halves)
}

fn flipped(wire: &[u8], at: usize) -> Vec<u8> {
    let mut wire = wire.to_vec();
    wire[at] ^= 1;
    wire
}

fn noise(len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

fn spec(len: usize) -> TensorSpec {
    TensorSpec::new(DType::UInt8, [len as u64]).unwrap()
}

fn tensor(len: usize) -> Item {
    Item::new(Tensor::copy_from(DType::UInt8, [len as u64], &noise(len)).unwrap())
}

fn null() -> Item {
    Item::new(Value::Null)
}

fn numbers(count: u32) -> Item {
    Item::new(Value::from(Numbers::pack((0..count).map(Value::from)).unwrap().unwrap()))
}

fn list(members: impl IntoIterator<Item = Item>) -> Item {
    Item::new(Composite::new(Rule::List, members).unwrap())
}

fn open(rule: Rule, count: impl Into<Option<u64>>) -> Head {
    Head::new(Outline::Composite(rule, count.into()))
}

/// Tensors on either side of each condition of the shortcuts.
fn nearly_small() -> Vec<Item> {
    let keys = ["", "w", "é", &"k".repeat(48), &"k".repeat(49)].map(|text| Some(Key::from(text)));
    let shapes: [&[u64]; 9] =
        [&[], &[0], &[1], &[127], &[128], &[4096], &[4097], &[1, 2, 1, 2], &[1, 2, 1, 2, 1]];
    let mut items = Vec::new();
    for key in keys.into_iter().chain([None, Some(Key::from(7))]) {
        for dtype in [DType::UInt8, DType::Int4, DType::Complex128] {
            let tensor = |shape| Item::new(Tensor::zeroed(dtype.clone(), shape).unwrap());
            items.extend(shapes.map(|shape| tensor(shape).with_key(key.clone())));
        }
    }
    items.extend([tensor(5).with_attribute("unit", "m"), tensor(5).with_tie(0), tensor(5)]);
    items
}
