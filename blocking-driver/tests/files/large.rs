//! A tensor of 1 GiB, in a source that stores its repeating payload only once.

use std::collections::BTreeMap;
use std::io;
use std::sync::LazyLock;

use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::support::*;

const DEFAULT_BLOCK: u64 = 256 << 10;
const ROW: u64 = 100_000;
const ROWS: u64 = (1u64 << 30).div_ceil(ROW);

static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| noise(5 * DEFAULT_BLOCK as usize, 1));

/// Whether `bytes` are those of a synthetic tensor from `position` on.
pub(crate) fn is_pattern(bytes: &[u8], position: usize) -> bool {
    let rest = &PATTERN[position % PATTERN.len()..];
    let (first, later) = bytes.split_at(bytes.len().min(rest.len()));
    rest.starts_with(first) && later.chunks(PATTERN.len()).all(|chunk| PATTERN.starts_with(chunk))
}

/// A stream of tensors that repeat the pattern, as pieces by their offsets.
#[derive(Default)]
pub(crate) struct Synthetic(BTreeMap<u64, std::borrow::Cow<'static, [u8]>>, u64);

impl Synthetic {
    fn large(encoder: Result<Encoder>) -> Self {
        let spec = TensorSpec::new(DType::UInt8, [ROWS, ROW]).unwrap();
        Self::new(encoder.unwrap(), [Head::keyed("w", spec)])
    }

    pub(crate) fn new(mut encoder: Encoder, heads: impl IntoIterator<Item = Head>) -> Self {
        let (mut stream, mut patches) = (Self::default(), Vec::new());
        for head in heads {
            encoder.begin(&head).unwrap();
            let (mut done, len) = (0, head.as_spec().unwrap().byte_len() as usize);
            while done < len {
                let rest = &PATTERN[done % PATTERN.len()..];
                let output = encoder.put(&rest[..rest.len().min(len - done)]).unwrap();
                done += output.consumed();
                stream.append(&output);
                patches.extend(output.patch().map(|(offset, bytes)| (offset, bytes.to_vec())));
            }
        }
        encoder.finish().unwrap();
        stream.append(&encoder.flush());
        for (offset, bytes) in patches {
            let (start, piece) = stream.0.range_mut(..=offset).next_back().unwrap();
            piece.to_mut()[(offset - start) as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        stream
    }

    fn append(&mut self, output: &Output<'_>) {
        for slice in output.slices().iter() {
            let at = slice.as_ptr().addr().wrapping_sub(PATTERN.as_ptr().addr());
            let known = PATTERN.get(at..).and_then(|rest| rest.get(..slice.len()));
            self.0.insert(self.1, known.map_or_else(|| slice.to_vec().into(), Into::into));
            self.1 += slice.len() as u64;
        }
    }
}

impl ReadAt for Synthetic {
    fn byte_len(&self) -> io::Result<u64> {
        Ok(self.1)
    }

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let (start, piece) = self.0.range(..=offset).next_back().unwrap();
            let len = io::Write::write(&mut buffer, &piece[(offset - start) as usize..])?;
            assert_ne!(len, 0, "a read passes the end");
            offset += len as u64;
        }
        Ok(())
    }
}

#[test]
fn one_row_reads_at_most_two_blocks() {
    let options = || WriteOptions::default().with_index(true);
    // Before the first row come the 16 KiB block table twice, or 4,097 frames' headers.
    for (encoder, overhead) in
        [(Encoder::seekable(options()), 40 << 10), (Encoder::new(options()), 3 << 20)]
    {
        let source = Recorded::new(Synthetic::large(encoder));
        let archive = Archive::new(&source).unwrap();
        let entry = archive.entry_by_name("w").unwrap();
        for (number, row) in [2, 0, 5000, ROWS - 1].into_iter().enumerate() {
            let slice = archive.read_slice(&entry, &[(row..row + 1).into()]).unwrap();
            assert!(is_pattern(slice.values(), (row * ROW) as usize));
            let (read, first) = (source.take_byte_count(), number == 0);
            assert!(read <= 2 * DEFAULT_BLOCK + u64::from(first) * overhead, "row {row}: {read}");
        }
    }
}

#[test]
fn recovery_holds_a_block_at_a_time() {
    let mut stream = Synthetic::large(Encoder::seekable(WriteOptions::default()));
    stream.0.get_mut(&0).unwrap().to_mut()[0] ^= 1;
    let source = Recorded::new(stream);
    let (recovery, mut writer) = (Recovery::new(&source).unwrap(), Writer::new(io::sink()));
    writer.write_recovered(&recovery).unwrap();
    assert!(writer.finish().unwrap().byte_len() > 1 << 30 && !recovery.is_sound());
    assert!(source.take().iter().all(|read| read.end - read.start <= DEFAULT_BLOCK));
}
