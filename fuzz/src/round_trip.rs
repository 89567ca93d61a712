//! Generated items through the encoder, in any framing and any pieces, and back through every reader.

use arbitrary::{Arbitrary, Result, Unstructured};
use fastrand::Rng;
use tensorwire_codec::{
    DType, Encoder, Head, Item, Limits, Outline, Output, Preamble, Tensor, Value, WriteOptions,
};

use crate::reference::payload;
use crate::{any_len, archive, dense, views};

/// A longer value travels as payload.
const MAX_INLINE_VALUE: usize = 1024;

/// What is written comes back, and its bytes do not depend on how the writer was called.
pub fn round_trip(input: &[u8]) {
    let script = Script::arbitrary(&mut Unstructured::new(input)).expect("generation cannot fail");
    let mut rng = Rng::with_seed(script.seed.into());
    let (mut file, mut plain) = (script.start(rng.fork()), script.start(rng.fork()));
    let mut kept = Vec::new();
    for (item, manner) in script.items {
        if file.write(&item, manner) {
            plain.write_whole(&item);
            kept.push(item);
        }
    }
    let is_canonical = file.is_canonical;
    let wire = file.finish();
    assert!(!is_canonical || wire == plain.finish(), "the same items gave other bytes");

    let reading = views::agree(&wire, Limits::default(), &mut rng);
    assert_eq!(reading.end.map(|summary| summary.byte_len()), Ok(wire.len() as u64));
    assert_eq!((&reading.preamble, &reading.items), (&Some(script.preamble), &kept));
    archive::agree(&wire, Limits::default(), &reading, &mut rng);
    kept.iter().for_each(dense::check);
}

struct Script {
    seed: u16,
    seekable: bool,
    options: WriteOptions,
    preamble: Preamble,
    items: Vec<(Item, Manner)>,
}

/// How one item is written.
#[derive(Clone, Copy)]
struct Manner {
    in_pieces: bool,
    pings: bool,
    /// Whether groups end with a close instead of declaring their counts.
    closes: bool,
    /// After how many calls the item is cancelled, if it is still unfinished.
    cancel_after: Option<u8>,
}

impl<'a> Arbitrary<'a> for Script {
    fn arbitrary(u: &mut Unstructured<'a>) -> Result<Self> {
        let (seed, seekable, preamble): (_, _, Preamble) = u.arbitrary()?;
        let mut options = WriteOptions::default()
            .with_preamble(preamble.clone())
            .with_block_bytes(1 << u.int_in_range(12..=19)?)
            .with_index(u.arbitrary()?);
        if u.arbitrary()? {
            options = options.with_max_frame_bytes(u.int_in_range(0..=100)? * 3000);
        }
        let mut items = Vec::new();
        while !u.is_empty() && items.len() < 6 {
            let [in_pieces, pings, closes] = u.arbitrary()?;
            let cancel_after = u.arbitrary::<Option<u8>>()?.map(|calls| calls % 16);
            items.push((item(u)?, Manner { in_pieces, pings, closes, cancel_after }));
        }
        Ok(Self { seed, seekable, options, preamble, items })
    }
}

impl Script {
    fn start(&self, rng: Rng) -> File {
        let start = if self.seekable { Encoder::seekable } else { Encoder::new };
        let encoder = start(self.options.clone()).unwrap();
        File { encoder, wire: Vec::new(), seekable: self.seekable, is_canonical: true, rng }
    }
}

/// The codec's generated items are small, so some are replaced by ones of many blocks and frames.
fn item(u: &mut Unstructured<'_>) -> Result<Item> {
    let (is_value, most) = match u.arbitrary::<u8>()? {
        ..240 => return u.arbitrary(),
        240..247 => (false, 20_000),
        247..255 => (true, 20_000),
        255 => (false, 600_000),
    };
    // A prime period, so that no two blocks are equal.
    let period: Vec<u8> = (0..251).collect();
    let len = u.int_in_range(0..=most)?;
    let bytes = &period.repeat(len / period.len() + 1)[..len];
    Ok(if is_value {
        Item::new(Value::from(bytes.to_vec()))
    } else {
        Item::keyed("large", Tensor::copy_from(DType::UInt8, [len as u64], bytes).unwrap())
    })
}

/// One call of the encoder.
enum Call {
    Begin(Head),
    Put(Vec<u8>),
    Close,
}

/// An encoder, and the file in memory that it writes.
struct File {
    encoder: Encoder,
    wire: Vec<u8>,
    seekable: bool,
    /// Whether no frame has been written that whole items would not give.
    is_canonical: bool,
    rng: Rng,
}

impl File {
    /// Returns `false` if the item was cancelled.
    fn write(&mut self, item: &Item, manner: Manner) -> bool {
        if !manner.in_pieces {
            self.write_whole(item);
            return true;
        }
        let mut calls = Vec::new();
        self.plan(item, manner, &mut calls);
        for (done, call) in calls.into_iter().enumerate() {
            if done > 0 && manner.cancel_after.map(usize::from) == Some(done) {
                self.is_canonical &= self.seekable;
                self.encoder.cancel().unwrap();
                apply(&mut self.wire, &self.encoder.flush());
                return false;
            }
            match call {
                Call::Begin(head) => _ = self.encoder.begin(&head).unwrap(),
                Call::Put(piece) => self.put(&piece),
                Call::Close => self.encoder.close_group().unwrap(),
            }
            if manner.pings && self.rng.bool() {
                self.is_canonical = false;
                self.encoder.ping().unwrap();
            }
            if self.rng.bool() {
                apply(&mut self.wire, &self.encoder.flush());
            }
        }
        true
    }

    fn plan(&mut self, item: &Item, manner: Manner, calls: &mut Vec<Call>) {
        let Some(composite) = item.as_composite() else {
            calls.push(Call::Begin(item.head()));
            let long_value = item.as_value().filter(|value| {
                matches!(value, Value::Numbers(_)) || value.payload().len() > MAX_INLINE_VALUE
            });
            let payload = long_value.map_or_else(|| payload(item), |value| value.payload().into());
            let mut rest = &payload[..];
            while !rest.is_empty() {
                let piece = rest.split_off(..any_len(&mut self.rng, rest.len())).unwrap();
                calls.push(Call::Put(piece.to_vec()));
            }
            return;
        };
        let closes = manner.closes && composite.rule().spec().is_none() && self.rng.bool();
        let count = (!closes).then_some(composite.members().len() as u64);
        calls
            .push(Call::Begin(item.with_body(Outline::Composite(composite.rule().clone(), count))));
        composite.members().iter().for_each(|member| self.plan(member, manner, calls));
        if closes {
            self.is_canonical = false;
            calls.push(Call::Close);
        }
    }

    fn write_whole(&mut self, item: &Item) {
        for part in item.walk() {
            self.encoder.begin_item(part).unwrap().for_each(|payload| self.put(payload));
        }
    }

    fn put(&mut self, mut payload: &[u8]) {
        while !payload.is_empty() {
            let output = self.encoder.put(payload).unwrap();
            apply(&mut self.wire, &output);
            payload = &payload[output.consumed()..];
        }
    }

    fn finish(mut self) -> Vec<u8> {
        self.encoder.finish().unwrap();
        apply(&mut self.wire, &self.encoder.flush());
        self.wire
    }
}

fn apply(wire: &mut Vec<u8>, output: &Output<'_>) {
    if let Some(len) = output.truncation() {
        wire.truncate(len as usize);
    }
    output.slices().iter().for_each(|slice| wire.extend_from_slice(slice));
    if let Some((offset, bytes)) = output.patch() {
        wire[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}
