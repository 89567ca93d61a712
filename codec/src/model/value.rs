//! Scalars, and the attributes that are made of them.

use std::collections::HashSet;
use std::fmt;

use crate::error::error;
use crate::memory::out_of_memory;
use crate::{Brief, Numbers, Result};

/// An item or attribute that is neither a tensor nor a composite.
///
/// Floats compare by their bits, so a value equals its round trip.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(Integer),
    /// A 64-bit float.
    Float(f64),
    /// Text.
    String(String),
    /// Bytes.
    Bytes(Vec<u8>),
    /// A packed list of numbers. It can be an item, but writers refuse it as an attribute.
    Numbers(Numbers),
}

impl Value {
    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The value, if it is bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The bytes of text, bytes or a packed list; none for other values.
    pub fn payload(&self) -> &[u8] {
        match self {
            Self::String(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Numbers(numbers) => numbers.as_bytes(),
            _ => &[],
        }
    }

    /// The value, if it is an integer that fits `T`.
    pub fn as_int<T: TryFrom<u128> + TryFrom<i128>>(&self) -> Option<T> {
        match self {
            Self::Int(int) if int.negative => {
                0i128.checked_sub_unsigned(int.magnitude)?.try_into().ok()
            }
            Self::Int(int) => int.magnitude.try_into().ok(),
            _ => None,
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Numbers(a), Self::Numbers(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

macro_rules! value_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )+};
}

value_from!(bool => Bool, f64 => Float, &str => String, String => String, Vec<u8> => Bytes);
value_from!(Numbers => Numbers);
value_from!(Integer => Int, i32 => Int, i64 => Int, i128 => Int, u32 => Int, u64 => Int, u128 => Int);

/// A sign and a 128-bit magnitude, which holds every `i128` and every `u128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Integer {
    negative: bool,
    magnitude: u128,
}

impl Integer {
    /// The integer with this sign and magnitude. Zero is never negative.
    pub fn new(negative: bool, magnitude: u128) -> Self {
        Self { negative: negative && magnitude != 0, magnitude }
    }

    /// Whether the integer is below zero.
    pub fn is_negative(self) -> bool {
        self.negative
    }

    /// The absolute value.
    pub fn magnitude(self) -> u128 {
        self.magnitude
    }
}

macro_rules! integer_from {
    ($($signed:ty, $unsigned:ty;)+) => {$(
        impl From<$signed> for Integer {
            #[inline]
            fn from(int: $signed) -> Self {
                Self::new(int < 0, int.unsigned_abs().into())
            }
        }

        impl From<$unsigned> for Integer {
            #[inline]
            fn from(int: $unsigned) -> Self {
                Self::new(false, int.into())
            }
        }
    )+};
}

integer_from!(i32, u32; i64, u64; i128, u128;);

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad_integral(!self.negative, "", &self.magnitude.to_string())
    }
}

/// Named values in order: an item's attributes, or a stream's metadata. Names are unique.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes(Vec<(String, Value)>);

impl Attributes {
    /// No attributes.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Takes many attributes in linear time, and refuses a name that comes twice.
    pub fn from_entries(entries: Vec<(String, Value)>) -> Result<Self> {
        let mut names = HashSet::new();
        names.try_reserve(entries.len()).map_err(|_| out_of_memory(8 * entries.len() as u64))?;
        match entries.iter().find(|(name, _)| !names.insert(name)) {
            Some((name, _)) => Err(error!(Invalid, "duplicate attribute \"{}\"", Brief(name))),
            None => Ok(Self(entries)),
        }
    }

    /// Refuses a packed list, which has no form within a descriptor.
    pub(crate) fn check_scalars(&self) -> Result<()> {
        match self.iter().find(|(_, value)| matches!(value, Value::Numbers(_))) {
            Some((name, _)) => Err(error!(Invalid, "the attribute \"{}\" is a list", Brief(name))),
            None => Ok(()),
        }
    }

    /// Sets an attribute, in its old place if it had one.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        let (name, value) = (name.into(), value.into());
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name, value)),
        }
    }

    /// The attribute of this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find_map(|(known, value)| (known == name).then_some(value))
    }

    /// The attributes in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// How many attributes there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
