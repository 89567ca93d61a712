//! The block codings: the vector kernels agree with the reference, and whatever is coded comes back.

use tensorwire_codec::DType;
use tensorwire_codec::coding::{
    Coder, CodingError, MAX_COMPRESSED_OVERHEAD, MAX_DELTA_OVERHEAD, Method,
};

/// Enough for several tiles, and for two segments of 16-bit words.
const MAX_LEN: usize = 300_000;

/// An input is a type's number, a logical length of three bytes, and a compressed block. The block is
/// decoded; and its bytes, repeated to that length, are compressed.
pub fn block_compress(input: &[u8]) {
    let Some((dtype, len, stored)) = header(input) else { return };
    let mut coders = Coders::new();
    if let Ok(block) = coders.decompress(stored, len) {
        coders.compress_and_back(dtype, &block);
    }
    coders.compress_and_back(dtype, &repeated(stored, len));
}

/// An input is a type's number, a logical length of three bytes, a pattern with a length of two bytes
/// that is repeated to make the base, and a delta. The delta is applied once its checksums have been
/// made right; and its bytes are taken as edits to the base, of which a delta is made.
pub fn block_delta(input: &[u8]) {
    let Some((dtype, len, rest)) = header(input) else { return };
    let Some((pattern_len, rest)) = rest.split_first_chunk() else { return };
    let pattern_len = u16::from_le_bytes(*pattern_len).into();
    let Some((pattern, stored)) = rest.split_at_checked(pattern_len) else { return };
    let (mut coders, base) = (Coders::new(), repeated(pattern, len));

    let mut repaired = stored.to_vec();
    if let Some(base_crc) = repaired.get_mut(1..5) {
        base_crc.copy_from_slice(&crc32fast::hash(&base).to_le_bytes());
    }
    match coders.apply(&repaired, &base) {
        Ok(new) => coders.delta_and_back(dtype, &base, &new),
        Err(CodingError::WrongResult { found, .. }) => {
            repaired[5..9].copy_from_slice(&found.to_le_bytes());
            let new = coders.apply(&repaired, &base).expect("only the checksum was wrong");
            coders.delta_and_back(dtype, &base, &new);
        }
        Err(error) => assert!(matches!(error, CodingError::Malformed(_)), "{error}"),
    }

    let (mut new, mut at) = (base.clone(), 0);
    for &[gap, bits] in stored.as_chunks().0 {
        at += usize::from(gap).pow(2) / 16 + 1;
        if let Some(at) = at.checked_rem(len) {
            new[at] ^= bits;
        }
    }
    coders.delta_and_back(dtype, &base, &new);
}

fn header(input: &[u8]) -> Option<(&'static DType, usize, &[u8])> {
    let (&[dtype, low, middle, high], rest) = input.split_first_chunk()?;
    let len = u32::from_le_bytes([low, middle, high, 0]) as usize;
    // Most mutations should leave a short block, which is quick to try.
    let len = if len <= MAX_LEN { len } else { len % 4096 };
    Some((&DType::ALL[usize::from(dtype) % DType::ALL.len()], len, rest))
}

fn repeated(pattern: &[u8], len: usize) -> Vec<u8> {
    let mut block = pattern.repeat(len.div_ceil(pattern.len().max(1)));
    block.resize(len, 0);
    block
}

struct Coders([Coder; 2]);

impl Coders {
    fn new() -> Self {
        Self([Coder::new(), Coder::reference()])
    }

    fn agree<T: PartialEq>(&mut self, work: impl FnMut(&mut Coder) -> T) -> T {
        let [vector, reference] = self.0.each_mut().map(work);
        assert!(vector == reference, "the kernels disagree");
        vector
    }

    fn stored(&mut self, write: impl Fn(&mut Coder, &mut Vec<u8>)) -> Vec<u8> {
        self.agree(|coder| {
            let mut stored = Vec::new();
            write(coder, &mut stored);
            stored
        })
    }

    fn decompress(&mut self, stored: &[u8], len: usize) -> Result<Vec<u8>, CodingError> {
        self.agree(|coder| {
            let mut block = vec![0xa5; len];
            coder.decompress(stored, &mut block).map(|()| block)
        })
    }

    /// Every way to apply a delta gives one outcome, and a refusal leaves the block alone.
    fn apply(&mut self, stored: &[u8], base: &[u8]) -> Result<Vec<u8>, CodingError> {
        self.agree(|coder| {
            let (mut new, mut block) = (vec![0xa5; base.len()], base.to_vec());
            let verdict = coder.apply(stored, base, &mut new);
            assert_eq!(coder.apply_in_place(stored, &mut block), verdict);
            assert!(block == if verdict.is_ok() { &new[..] } else { base });
            let prepared = coder.prepare(stored, base);
            assert_eq!(prepared.as_ref().err(), verdict.as_ref().err());
            if let Some(patch) = prepared? {
                block.copy_from_slice(base);
                patch.apply(&mut block);
                assert!(block == new);
            }
            Ok(new)
        })
    }

    fn compress_and_back(&mut self, dtype: &DType, block: &[u8]) {
        let stored = self.stored(|coder, stored| coder.compress(dtype, block, stored));
        assert!(stored.len() <= block.len() + MAX_COMPRESSED_OVERHEAD);
        assert!(self.decompress(&stored, block.len()).as_deref() == Ok(block));
    }

    fn delta_and_back(&mut self, dtype: &DType, base: &[u8], new: &[u8]) {
        let stored = self.stored(|coder, stored| coder.delta(dtype, base, new, stored));
        assert!(stored.len() <= new.len() + MAX_DELTA_OVERHEAD);
        assert_eq!(Method::of(&stored) == Ok(Method::Unchanged), base == new);
        assert!(self.apply(&stored, base).as_deref() == Ok(new));
    }
}
