//! Streams in every framing, forged frames, and a source that records its reads.

use std::io;
use std::ops::Range;
use std::sync::Mutex;

use tensorwire_blocking_driver::*;

use crate::support::*;

pub(crate) fn indexed(items: &[Item]) -> Vec<u8> {
    encode(items, small_frames().with_index(true))
}

/// The sample, and tensors large enough to be loaded in pieces.
pub(crate) fn large_sample() -> Vec<Item> {
    let tiles = noise(BLOCK + 1, 3).repeat(1100);
    let huge = Tensor::copy_from(DType::UInt8, [tiles.len() as u64], &tiles).unwrap();
    let inner = [Item::new(bytes(40_000, 4)), Item::new(bytes(3, 5))];
    [sample(1), vec![Item::keyed("huge", huge), Item::keyed("pair", group(Rule::List, inner))]]
        .concat()
}

/// `items` as a live sender writes them: groups of unknown length, a cancelled item before each
/// real one, and pings between all frames, half of which are then made skippable extensions.
pub(crate) fn eventful(items: &[Item], index: bool) -> Vec<u8> {
    fn write(writer: &mut Writer<Vec<u8>>, item: &Item) -> Result<()> {
        writer.ping()?;
        match item.as_composite().filter(|composite| composite.rule().spec().is_none()) {
            Some(group) => {
                writer
                    .write_head(&item.with_body(Outline::Composite(group.rule().clone(), None)))?;
                group.members().iter().try_for_each(|member| write(writer, member))?;
                writer.close_group()
            }
            None if item.as_tensor().is_none() => writer.write_item(item),
            None => {
                writer.write_head(&item.head())?;
                let mut blocks = item.buffers().iter().flat_map(|buffer| buffer.chunks(BLOCK));
                blocks.try_for_each(|block| writer.write_payload(block).and(writer.ping()))
            }
        }
    }
    let mut writer = Writer::with_options(Vec::new(), small_frames().with_index(index)).unwrap();
    for item in items {
        writer
            .write_head(&Head::keyed("withdrawn", Outline::Composite(Rule::List, Some(3))))
            .unwrap();
        writer.write_item(&Item::new(bytes(9, 9))).unwrap();
        writer.write_head(&Item::new(bytes(10 * BLOCK, 9)).head()).unwrap();
        writer.write_payload(&noise(BLOCK, 9)).unwrap();
        writer.cancel().unwrap();
        write(&mut writer, item).unwrap();
    }
    writer.finish().unwrap();
    let mut wire = writer.into_inner();
    let layout = spans(&wire);
    for ping in layout.iter().filter(|span| span.kind == PING).step_by(2) {
        let frame = &mut wire[ping.frame.clone()];
        (frame[4], frame[5], frame[48], frame[60], frame[61]) = (200, 0, 2, 1, b'x');
    }
    reseal(&mut wire, &layout);
    wire
}

pub(crate) const ITEM: u8 = 2;
pub(crate) const DATA: u8 = 3;
pub(crate) const INDEX: u8 = 5;
pub(crate) const PING: u8 = 7;
pub(crate) const CANCEL: u8 = 8;

/// Where a frame and its parts lie.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) kind: u8,
    pub(crate) frame: Range<usize>,
    pub(crate) payload: Range<usize>,
}

pub(crate) fn spans(wire: &[u8]) -> Vec<Span> {
    let span = |frame: &[u8]| {
        let (start, len) = (word(frame, 8) as usize, word(frame, 32) as usize);
        let payload = start + frame.len() - len.next_multiple_of(64);
        Span { kind: frame[4], frame: start..start + frame.len(), payload: payload..payload + len }
    };
    frames(wire).into_iter().map(span).collect()
}

fn word(frame: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*frame[at..].first_chunk().unwrap())
}

/// Repairs every checksum and chain value of an edited stream, those in its index too.
pub(crate) fn reseal(wire: &mut [u8], layout: &[Span]) {
    const K: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |chain: u64, word: u64| {
        let product = (chain ^ word).wrapping_mul(K);
        product ^ product >> 32
    };
    let (mut chain, mut renewed) = (K, std::collections::HashMap::new());
    for Span { kind, frame, payload } in layout {
        if *kind == INDEX {
            for at in payload.start..payload.end.saturating_sub(7) {
                if let Some(&chain) = renewed.get(&word(wire, at)) {
                    wire[at..at + 8].copy_from_slice(&u64::to_le_bytes(chain));
                }
            }
        }
        let crcs: Vec<_> = wire[payload.clone()].chunks(BLOCK).map(crc32fast::hash).collect();
        let prefix = &mut wire[frame.start..payload.start];
        let table = crcs.iter().flat_map(|crc| crc.to_le_bytes());
        prefix[60..].iter_mut().zip(table).for_each(|(slot, byte)| *slot = byte);
        let descriptor_len = word(prefix, 48) as u32;
        let metadata_end = prefix.len().min(60 + 4 * crcs.len() + descriptor_len as usize);
        let metadata_crc = crc32fast::hash(&prefix[60..metadata_end]);
        let packed = word(prefix, 0) >> 32 | u64::from(descriptor_len) << 32;
        let words = [packed].into_iter().chain([8, 16, 24, 32].map(|at| word(prefix, at)));
        chain = words.chain(crcs.into_iter().chain([metadata_crc]).map(u64::from)).fold(chain, mix);
        renewed.insert(word(prefix, 40), chain);
        prefix[40..48].copy_from_slice(&chain.to_le_bytes());
        prefix[52..56].copy_from_slice(&metadata_crc.to_le_bytes());
        let crc = crc32fast::hash(&prefix[..56]);
        prefix[56..60].copy_from_slice(&crc.to_le_bytes());
    }
}

/// Every item at every depth with its path, in wire order.
pub(crate) fn by_path(items: &[Item]) -> Vec<(ItemPath, &Item)> {
    fn add<'a>(all: &mut Vec<(ItemPath, &'a Item)>, parent: &ItemPath, items: &'a [Item]) {
        for (position, item) in (0i64..).zip(items) {
            let path = parent.join(item.key().cloned().unwrap_or(position.into()));
            all.push((path.clone(), item));
            add(all, &path, item.as_composite().map_or(&[], Composite::members));
        }
    }
    let mut all = Vec::new();
    add(&mut all, &ItemPath::default(), items);
    all
}

/// What recovery finds in `wire`, and the items of the stream that it writes.
pub(crate) fn recovered(wire: &[u8]) -> Result<(Recovery<&[u8]>, Vec<Item>)> {
    let recovery = Recovery::new(wire)?;
    let mut writer = Writer::with_options(Vec::new(), recovery.write_options())?;
    writer.write_recovered(&recovery).expect("what is kept can be written");
    writer.finish().expect("what is kept is complete");
    Ok((recovery, decode(&writer.into_inner()[..]).expect("what is kept is valid")))
}

/// A source at a pace that changes from case to case.
pub(crate) fn paced(wire: &[u8], case: usize) -> Recorded<&[u8]> {
    Recorded::new(wire).with_pace([Pace::LOCAL, Pace::REMOTE][case / 6 % 2])
}

#[derive(Debug)]
pub(crate) struct Recorded<R> {
    source: R,
    pace: Pace,
    reads: Mutex<Vec<Range<u64>>>,
}

impl<R> Recorded<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, pace: Pace::default(), reads: Mutex::default() }
    }

    pub(crate) fn with_pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    /// The reads since the last call.
    pub(crate) fn take(&self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.reads.lock().unwrap())
    }

    pub(crate) fn take_byte_count(&self) -> u64 {
        self.take().iter().map(|read| read.end - read.start).sum()
    }
}

impl<R: ReadAt> ReadAt for Recorded<R> {
    fn byte_len(&self) -> io::Result<u64> {
        self.source.byte_len()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.reads.lock().unwrap().push(offset..offset + buffer.len() as u64);
        self.source.read_exact_at(buffer, offset)
    }

    fn pace(&self) -> Pace {
        self.pace
    }
}
