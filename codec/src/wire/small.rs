//! The commonest descriptor, for the shortcuts of the decoder and the encoder.
//!
//! Nothing is judged here. What is not plainly such a descriptor is declined, and goes to
//! [`parse`](super::parse) or [`print`](super::print), which the tests hold this file equal to.
//! Without the shortcuts, 256-byte tensors take seven times as long to decode, and twice to encode.

use smallvec::SmallVec;

use super::fields::short_varint;
use super::tag;
use crate::model::item::{Label, Parts};
use crate::model::key::ShortText;
use crate::model::tensor::Dims;
use crate::{Buffer, DType, Head, Item, Key, Outline, Tensor, TensorSpec};

/// The descriptor of most tensors: a short string key or none, a built-in type of whole bytes, one
/// element at least in up to four dimensions, row-major and not quantized.
///
/// It is plain data that is filled in place, long before it is moved into an item. Moving an item's
/// freshly written fields about costs more than checksumming a small tensor.
#[derive(Debug, Default)]
pub(crate) struct SmallTensor {
    pub(crate) key: Option<ShortText>,
    code: u8,
    rank: usize,
    dims: [u64; 4],
    pub(crate) byte_len: u64,
}

impl SmallTensor {
    /// Parses the first `len` of `bytes`. `None` is for every other descriptor, valid or not.
    #[inline(always)]
    pub(crate) fn parse(&mut self, bytes: &[u8], len: usize) -> Option<()> {
        let input = match *bytes.get(..len)? {
            [0, ref input @ ..] => {
                self.key = None;
                input
            }
            [tag::STRING_KEY, len, ref input @ ..] => {
                self.key = Some(ShortText::from_front(bytes[2..].first_chunk()?, len)?);
                input.get(len.into()..)?
            }
            _ => return None,
        };
        let [tag::TENSOR, code, rank @ ..=4, ref extents @ .., tag::ROW_MAJOR, tag::UNQUANTIZED] =
            *input
        else {
            return None;
        };
        (self.code, self.rank) = (code, rank.into());
        let (mut extents, mut byte_len) = (extents, u64::from(DType::BITS[usize::from(code)] / 8));
        for dim in &mut self.dims[..rank.into()] {
            (extents, *dim) = short_varint(extents)?;
            byte_len = byte_len.checked_mul(*dim)?;
        }
        self.byte_len = byte_len;
        (extents.is_empty() && (1..1 << 63).contains(&byte_len)).then_some(())
    }

    /// The whole item, given bytes that end in its payload.
    #[inline]
    pub(crate) fn to_item(&self, frame: &[u8]) -> Item {
        let payload = &frame[frame.len() - self.byte_len as usize..];
        self.with_body(|spec| {
            Tensor { spec, buffers: SmallVec::from_buf([Buffer::copy_small(payload)]) }.into()
        })
    }

    pub(crate) fn to_head(&self) -> Head {
        self.with_body(Outline::Tensor)
    }

    #[inline]
    fn with_body<B>(&self, body: impl FnOnce(TensorSpec) -> B) -> Item<B> {
        // Allocated first, so that the fields are written once, in their place.
        let room = Box::new_uninit();
        let dtype = DType::from_code(self.code).unwrap_or(DType::UInt8);
        let shape = Dims::from_buf_and_len(self.dims, self.rank.min(4));
        let body = body(TensorSpec::already_checked(dtype, shape, self.byte_len));
        let label = Label { key: self.key.map(Key::short), extras: None };
        Item { parts: Box::write(room, Parts { label, body }) }
    }
}

/// Prints a plain tensor of a built-in type of whole bytes, whose label is at most a short key.
/// Returns the length, or `None` if it does not fit. It is quicker for having no `Vec` to grow.
#[inline(always)]
pub(crate) fn print(
    out: &mut [u8; 128],
    key: Option<&ShortText>,
    spec: &TensorSpec,
) -> Option<usize> {
    let mut len = 1;
    if let Some(key) = key {
        out[2..][..ShortText::MAX_LEN].copy_from_slice(&key.padded);
        (out[0], out[1], len) = (tag::STRING_KEY, key.len, 2 + usize::from(key.len));
    }
    let mut push = |byte| out.get_mut(len).map(|slot| (*slot, len) = (byte, len + 1));
    push(tag::TENSOR)?;
    push(Some(spec.dtype().code()).filter(|&code| DType::BITS[usize::from(code)] >= 8)?)?;
    push(spec.shape().len() as u8)?;
    for &(mut extent) in spec.shape() {
        while extent >= 0x80 {
            push(extent as u8 | 0x80)?;
            extent >>= 7;
        }
        push(extent as u8)?;
    }
    push(tag::ROW_MAJOR)?;
    push(tag::UNQUANTIZED)?;
    Some(len)
}
