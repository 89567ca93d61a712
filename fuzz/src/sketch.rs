//! A stream without the bytes that follow from others, so that a mutation is not stopped by them.
//!
//! A *sketch* has no offsets, checksums, chain, padding or descriptor lengths. Each frame is:
//!
//! ```text
//! | sync word | kind | flags | depth | block_log2 | owner (1) | position (4) | payload_len (2) |
//! | descriptor | "\x89PAY" | the payload's start |
//! ```
//!
//! The owner is a frame's number, and a payload goes on in zeros. Frames are sealed here by the spec
//! and not by the codec, so this is also a second writer.

use tensorwire_codec::{ALIGNMENT, SIGNATURE};

const PAYLOAD_MARK: [u8; 4] = *b"\x89PAY";
const FIELDS_LEN: usize = 11;
const HEADER_LEN: usize = 60;
const CHAIN_SEED: u64 = 0x9e37_79b9_7f4a_7c15;
/// No frame starts beyond this, so that a short sketch cannot take long.
const MAX_OFFSET: usize = 1 << 16;

/// The stream that any bytes stand for as a sketch.
pub fn seal(mut sketch: &[u8]) -> Vec<u8> {
    let (mut wire, mut offsets, mut chain) = (Vec::new(), Vec::new(), CHAIN_SEED);
    while !sketch.is_empty() && wire.len() <= MAX_OFFSET {
        let frame;
        (frame, sketch) = split(sketch, SIGNATURE);
        let Some((fields, rest)) = frame.split_first_chunk::<FIELDS_LEN>() else { continue };
        let (descriptor, start) = split(rest, PAYLOAD_MARK);
        let mut payload = start.to_vec();
        payload.resize(number(&fields[9..]) as usize, 0);

        let blocks = payload.chunks(1 << fields[3].min(24));
        let crcs: Vec<_> = blocks.map(crc32fast::hash).collect();
        let table = crcs.iter().flat_map(|crc| crc.to_le_bytes());
        let metadata: Vec<_> = table.chain(descriptor.iter().copied()).collect();
        let metadata_crc = crc32fast::hash(&metadata);

        let offset = wire.len();
        offsets.push(offset as u64);
        let owner = offsets.get(usize::from(fields[4])).copied().unwrap_or(fields[4].into());
        let words = [offset as u64, owner, number(&fields[5..9]), payload.len() as u64];
        let packed = number(&fields[..4]) | (descriptor.len() as u64) << 32;
        let checksums = crcs.into_iter().chain([metadata_crc]).map(u64::from);
        chain = [packed].into_iter().chain(words).chain(checksums).fold(chain, mix);

        wire.extend(SIGNATURE.iter().chain(&fields[..4]));
        wire.extend(words.into_iter().chain([chain]).flat_map(u64::to_le_bytes));
        wire.extend([descriptor.len() as u32, metadata_crc].map(u32::to_le_bytes).as_flattened());
        wire.extend(crc32fast::hash(&wire[offset..]).to_le_bytes());
        for part in [metadata, payload] {
            wire.extend_from_slice(&part);
            wire.resize(wire.len().next_multiple_of(ALIGNMENT), 0);
        }
    }
    wire
}

/// The sketch of a stream, to seed a corpus with. `None` if the stream has none, as when it is
/// damaged or large.
pub fn of(wire: &[u8]) -> Option<Vec<u8>> {
    let (mut sketch, mut offsets, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(header) = wire.get(at..at + HEADER_LEN) {
        offsets.push(at as u64);
        let owner = offsets.iter().position(|&offset| offset == number(&header[16..24]))?;
        let payload_len = number(&header[32..34]) as usize;
        let descriptor_at = at + HEADER_LEN + 4 * payload_len.div_ceil(1 << header[7].min(24));
        let descriptor = wire.get(descriptor_at..)?.get(..number(&header[48..52]) as usize)?;
        let payload_at = (descriptor_at + descriptor.len()).next_multiple_of(ALIGNMENT);
        let payload = wire.get(payload_at..)?.get(..payload_len)?;

        let fields = [&header[..8], &[owner as u8], &header[24..28], &header[32..34], descriptor];
        sketch.extend(fields.concat());
        if let Some(last) = payload.iter().rposition(|&byte| byte != 0) {
            sketch.extend(PAYLOAD_MARK.iter().chain(&payload[..=last]));
        }
        at = (payload_at + payload_len).next_multiple_of(ALIGNMENT);
    }
    (seal(&sketch) == wire).then_some(sketch)
}

/// What comes before the first `mark`, and what comes after it.
fn split(bytes: &[u8], mark: [u8; 4]) -> (&[u8], &[u8]) {
    match bytes.array_windows().position(|window| *window == mark) {
        Some(at) => (&bytes[..at], &bytes[at + mark.len()..]),
        None => (bytes, &[]),
    }
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))
}

fn mix(chain: u64, word: u64) -> u64 {
    let product = (chain ^ word).wrapping_mul(CHAIN_SEED);
    product ^ product >> 32
}

#[cfg(test)]
mod tests {
    use tensorwire_codec::{DType, Item, Tensor, Value, WriteOptions};

    use crate::reference::encode;

    #[test]
    fn sealing_gives_the_encoder_s_bytes() {
        let tensor = Tensor::copy_from(DType::UInt8, [20_000], &[7; 20_000]).unwrap();
        let items = [Item::keyed("w", tensor), Item::new(Value::from("text"))];
        let options = WriteOptions::default().with_block_bytes(4096).with_max_frame_bytes(8192);
        let wire = encode(&items, options.with_index(true));
        assert_eq!(super::seal(&super::of(&wire).unwrap()), wire);
    }
}
