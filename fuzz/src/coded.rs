//! Compressed streams and deltas, behind their checksums.

use std::io::Read;

use fastrand::Rng;
use tensorwire_blocking_driver::coding::Coder;
use tensorwire_blocking_driver::{
    Coding, DType, ErrorKind, Flat, Head, Reader, Result, TensorSpec, WriteOptions, Writer,
};

use crate::reference::{End, fault};
use crate::views::Choppy;
use crate::{any_len, rng_of, sketch, small_limits};

/// A [`sketch`] reads the same by blocks, into buffers and by heads alone, however it is split. The
/// same bytes, taken as a tensor, come back from a compressed stream and from a delta.
pub fn compress_delta_stream(input: &[u8]) {
    let (wire, mut rng) = (sketch::seal(input), rng_of(input));
    let (payloads, end) = read(&wire[..], Manner::Blocks, &mut rng);
    let in_pieces = read(Choppy { rest: &wire, rng: rng.fork() }, Manner::Pieces, &mut rng);
    assert_eq!((&in_pieces.0, &in_pieces.1), (&payloads, &end));
    assert_eq!(read(&wire[..], Manner::Heads, &mut rng).1, end);
    round_trip(input, &mut rng).expect("what was written is read");
}

#[derive(Clone, Copy)]
enum Manner {
    Blocks,
    Pieces,
    Heads,
}

/// The payload of each tensor that came whole; of a delta, what it makes of zeros.
fn read(source: impl Read, manner: Manner, rng: &mut Rng) -> (Vec<Vec<u8>>, End) {
    let (mut reader, mut payloads) = (Reader::with_limits(source, small_limits()), Vec::new());
    let end = loop {
        let step = reader.read_head().and_then(|flat| {
            if let Some(Flat::Head(head)) = &flat {
                let len = head.as_spec().map_or(0, TensorSpec::byte_len) as usize;
                payloads.push(payload(&mut reader, len, manner, rng)?);
            }
            Ok(flat)
        });
        match step {
            Ok(None) => break Ok(reader.summary().expect("the stream has ended")),
            Err(error) if error.kind() != ErrorKind::Cancelled => break Err(fault(error)),
            _ => {}
        }
    };
    (payloads, end)
}

fn payload(
    reader: &mut Reader<impl Read>,
    len: usize,
    manner: Manner,
    rng: &mut Rng,
) -> Result<Vec<u8>> {
    let mut payload = vec![0; len];
    let mut rest = &mut payload[..];
    match manner {
        Manner::Heads => {}
        _ if reader.coding() == Some(Coding::Delta) => {
            while let Some(block) = reader.read_delta_block()? {
                let base =
                    rest.split_off_mut(..block.range().len()).expect("blocks fit the tensor");
                let verdict = block.apply(&mut Coder::new(), base);
                assert!(verdict.is_ok() || base.iter().all(|&byte| byte == 0));
            }
        }
        Manner::Blocks => {
            while let Some(block) = reader.read_block()? {
                rest.split_off_mut(..block.len())
                    .expect("blocks fit the tensor")
                    .copy_from_slice(block);
            }
        }
        Manner::Pieces => {
            while let Some(piece) = (!rest.is_empty()).then(|| any_len(rng, rest.len())) {
                reader.read_payload(rest.split_off_mut(..piece).expect("it is no longer"))?;
            }
        }
    }
    Ok(payload)
}

fn round_trip(input: &[u8], rng: &mut Rng) -> Result<()> {
    let dtype =
        [DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64][rng.usize(..4)].clone();
    let count = rng.u64(1..2000);
    let spec = TensorSpec::new(dtype, [count])?;
    let base =
        Vec::from_iter(input.iter().copied().chain([0]).cycle().take(spec.byte_len() as usize));
    let mut new = base.clone();
    (0..any_len(rng, base.len())).for_each(|_| new[rng.usize(..base.len())] ^= 1 << rng.u8(..8));

    let options = WriteOptions::default().with_delta(true).with_index(true).with_block_bytes(4096);
    let (mut writer, piece) =
        (Writer::with_options(Vec::new(), options)?, any_len(rng, base.len()));
    writer.write_head(&Head::new(spec.clone()))?;
    base.chunks(piece).try_for_each(|piece| writer.write_payload(piece))?;
    writer.write_delta_head(&Head::new(spec.clone()))?;
    (base.chunks(piece).zip(new.chunks(piece)))
        .try_for_each(|(base, new)| writer.write_delta_payload(base, new))?;
    writer.finish()?;

    let (mut reader, mut found) = (Reader::from_slice(writer.get_ref()), vec![0; base.len()]);
    reader.read_into(&spec, &mut found)?;
    assert!(found == base);
    reader.read_head()?;
    reader.read_delta()?.apply(&mut found)?;
    assert!(found == new && reader.read_head()?.is_none());
    Ok(())
}
