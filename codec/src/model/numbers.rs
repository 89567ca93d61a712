//! Lists of numbers, packed.

use std::fmt;
use std::sync::Arc;

use crate::memory::out_of_memory;
use crate::{DType, Result, Value};

/// A list or tuple of bools, of integers or of floats, in a few bytes each where an item for each
/// would take hundreds.
///
/// It is a value, not a tensor: its element type is only how it is stored, and two that hold the
/// same numbers are equal. A clone shares the bytes.
///
/// ```
/// use tensorwire_codec::{Numbers, Value};
///
/// let ids = Numbers::pack((0..1000).map(Value::from))?.expect("they are of one type");
/// assert_eq!((ids.len(), ids.as_bytes().len()), (1000, 2000));
/// assert_eq!(ids.get(999), Some(Value::from(999)));
/// # Ok::<(), tensorwire_codec::Error>(())
/// ```
#[derive(Clone)]
pub struct Numbers {
    element: Element,
    is_tuple: bool,
    bytes: Arc<Vec<u8>>,
}

/// How each number is stored. Integers come with their width in bytes.
#[derive(Clone, Copy, PartialEq)]
enum Element {
    Bool,
    Unsigned(u8),
    Signed(u8),
    Float,
}

/// In order of preference.
const ELEMENTS: &[(Element, DType)] = &[
    (Element::Unsigned(1), DType::UInt8),
    (Element::Signed(1), DType::Int8),
    (Element::Unsigned(2), DType::UInt16),
    (Element::Signed(2), DType::Int16),
    (Element::Unsigned(4), DType::UInt32),
    (Element::Signed(4), DType::Int32),
    (Element::Unsigned(8), DType::UInt64),
    (Element::Signed(8), DType::Int64),
    (Element::Bool, DType::Bool),
    (Element::Float, DType::Float64),
];

impl Numbers {
    /// Packs `values` as a list, in the narrowest type that holds them all. `None` if there are
    /// none, if they are not numbers of one kind, or if neither `i64` nor `u64` holds every integer.
    pub fn pack(values: impl IntoIterator<Item = Value>) -> Result<Option<Self>> {
        let mut values = values.into_iter().peekable();
        let kind = values.peek().map(std::mem::discriminant);
        let (mut element, mut lowest, mut highest) = (None, 0, 0);
        let mut bytes = Vec::new();
        while let Some(value) = values.next() {
            let word = match value {
                _ if Some(std::mem::discriminant(&value)) != kind => return Ok(None),
                Value::Bool(truth) => {
                    element = Some(Element::Bool);
                    truth.into()
                }
                Value::Float(float) => {
                    element = Some(Element::Float);
                    float.to_bits()
                }
                _ => {
                    let Some(int) = value.as_int::<i128>() else { return Ok(None) };
                    (lowest, highest) = (int.min(lowest), int.max(highest));
                    int as u64
                }
            };
            if bytes.len() == bytes.capacity() {
                let more = values.size_hint().0.saturating_add(1).saturating_mul(8);
                bytes.try_reserve(more).map_err(|_| out_of_memory(more as u64))?;
            }
            bytes.extend_from_slice(&word.to_le_bytes());
        }
        let mut integers = ELEMENTS.iter().map(|&(element, _)| element);
        let element = element.or_else(|| integers.find(|int| int.holds(lowest, highest)));
        Ok(element.filter(|_| !bytes.is_empty()).map(|element| {
            narrow(&mut bytes, element.width());
            Self { element, is_tuple: false, bytes: Arc::new(bytes) }
        }))
    }

    /// No numbers yet, of the element type with this code, if a list may have that type.
    pub(crate) fn empty(code: u8, is_tuple: bool) -> Option<Self> {
        let &(element, _) = ELEMENTS.iter().find(|(_, dtype)| dtype.code() == code)?;
        Some(Self { element, is_tuple, bytes: Arc::default() })
    }

    /// Replaces the bytes, which are a whole number of elements.
    pub(crate) fn set_bytes(&mut self, bytes: Vec<u8>) {
        self.bytes = Arc::new(bytes);
    }

    /// The same numbers as a tuple.
    #[must_use]
    pub fn into_tuple(self) -> Self {
        Self { is_tuple: true, ..self }
    }

    /// Whether this is a tuple, for front ends that tell one from a list.
    pub fn is_tuple(&self) -> bool {
        self.is_tuple
    }

    /// How many numbers there are.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element.width()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The number at `index`.
    pub fn get(&self, index: usize) -> Option<Value> {
        let bytes = self.bytes.chunks_exact(self.element.width()).nth(index)?;
        Some(self.element.read(bytes))
    }

    /// The numbers in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> {
        self.bytes.chunks_exact(self.element.width()).map(|bytes| self.element.read(bytes))
    }

    /// The type that the numbers are stored in.
    pub fn dtype(&self) -> &'static DType {
        let found = ELEMENTS.iter().find(|(element, _)| *element == self.element);
        &found.expect("every element comes from the table").1
    }

    /// The numbers as they are stored: little-endian, and not aligned.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps the low `width` bytes of each 64-bit word.
fn narrow(bytes: &mut Vec<u8>, width: usize) {
    let count = bytes.len() / 8;
    // Whole words are moved, since that needs no call. The next one overwrites the excess.
    for at in 1..count {
        let word = bytes.as_chunks::<8>().0[at];
        bytes[at * width..][..8].copy_from_slice(&word);
    }
    bytes.truncate(count * width);
    bytes.shrink_to_fit();
}

impl Element {
    #[inline]
    fn width(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Unsigned(width) | Self::Signed(width) => width.into(),
            Self::Float => 8,
        }
    }

    fn holds(self, lowest: i128, highest: i128) -> bool {
        let span = 1 << (8 * self.width());
        match self {
            Self::Unsigned(_) => lowest >= 0 && highest < span,
            Self::Signed(_) => lowest >= -span / 2 && highest < span / 2,
            Self::Bool | Self::Float => false,
        }
    }

    #[inline]
    fn read(self, bytes: &[u8]) -> Value {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let spare = 64 - 8 * bytes.len();
        match self {
            Self::Bool => (word != 0).into(),
            Self::Unsigned(_) => word.into(),
            Self::Signed(_) => ((word << spare).cast_signed() >> spare).into(),
            Self::Float => f64::from_bits(word).into(),
        }
    }
}

impl PartialEq for Numbers {
    fn eq(&self, other: &Self) -> bool {
        let same_bytes = self.element == other.element && self.bytes == other.bytes;
        self.is_tuple == other.is_tuple && (same_bytes || self.iter().eq(other.iter()))
    }
}

impl Eq for Numbers {}

impl fmt::Debug for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_tuple { "tuple" } else { "list" };
        let first = Vec::from_iter(self.iter().take(4));
        write!(f, "Numbers({kind} of {} {}, {first:?}…)", self.len(), self.dtype())
    }
}
