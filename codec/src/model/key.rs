//! Keys, and the paths and names that are made of them.

use std::fmt;
use std::sync::Arc;

pub(crate) use crate::text::Escaped;

/// What an item is called within its parent: a string or an integer. It is never split on `.` or `/`.
///
/// `Display` escapes control characters, so that a key is safe to show on a terminal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Int(i64),
    /// Holds most tensor names without an allocation.
    Short(ShortText),
    Long(Arc<str>),
}

/// A string key of fixed size, which is copied and compared without a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, align(8))]
pub(crate) struct ShortText {
    /// UTF-8, and then zeros.
    pub(crate) padded: [u8; Self::MAX_LEN],
    pub(crate) len: u8,
}

impl ShortText {
    pub(crate) const MAX_LEN: usize = 48;
    const EMPTY: Self = Self { padded: [0; _], len: 0 };

    /// The first `len` of `bytes`, if they are UTF-8.
    #[inline(always)]
    pub(crate) fn from_front(bytes: &[u8; Self::MAX_LEN], len: u8) -> Option<Self> {
        static MASKS: [[u8; ShortText::MAX_LEN]; 2] = [[0xff; _], [0; _]];
        let mask = &MASKS.as_flattened()[Self::MAX_LEN.checked_sub(len.into())?..][..Self::MAX_LEN];
        let mut padded = *bytes;
        for (byte, mask) in padded.iter_mut().zip(mask) {
            *byte &= mask;
        }
        let is_ascii = padded.iter().fold(0, |bits, byte| bits | byte) < 0x80;
        (is_ascii || str::from_utf8(&bytes[..len.into()]).is_ok()).then_some(Self { padded, len })
    }

    #[inline]
    fn as_str(&self) -> &str {
        str::from_utf8(&self.padded[..self.len.into()]).expect("it was checked")
    }
}

impl Key {
    #[inline]
    pub(crate) fn short(text: ShortText) -> Self {
        Self(Repr::Short(text))
    }

    /// As assigning [`short`](Self::short), but in place where it can be.
    #[inline(always)]
    pub(crate) fn assign(&mut self, text: &ShortText) {
        match &mut self.0 {
            Repr::Short(short) => *short = *text,
            repr => *repr = Repr::Short(*text),
        }
    }

    #[inline]
    pub(crate) fn as_short(&self) -> Option<&ShortText> {
        match &self.0 {
            Repr::Short(text) => Some(text),
            _ => None,
        }
    }

    /// The key, if it is a string.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match &self.0 {
            Repr::Int(_) => None,
            Repr::Short(text) => Some(text.as_str()),
            Repr::Long(text) => Some(text),
        }
    }

    /// The key, if it is an integer.
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        match self.0 {
            Repr::Int(int) => Some(int),
            _ => None,
        }
    }

    /// The bytes of a string key; 0 for an integer.
    pub(crate) fn text_len(&self) -> usize {
        match &self.0 {
            Repr::Int(_) => 0,
            Repr::Short(text) => text.len.into(),
            Repr::Long(text) => text.len(),
        }
    }

    /// The step in a path for an item at `position` of its parent that may have no key.
    #[inline]
    pub(crate) fn step(key: Option<&Self>, position: u64) -> Self {
        key.cloned().unwrap_or(Self(Repr::Int(position.cast_signed())))
    }

    /// The key's part of a name: its text, or its integer in decimal.
    pub(crate) fn text(&self) -> std::borrow::Cow<'_, str> {
        self.as_str().map_or_else(|| self.to_string().into(), Into::into)
    }
}

impl From<&str> for Key {
    #[inline]
    fn from(text: &str) -> Self {
        // Filled in place: moving bytes that were just copied would stall.
        let mut key = Self::short(ShortText::EMPTY);
        match &mut key.0 {
            Repr::Short(short) if text.len() <= ShortText::MAX_LEN => {
                short.padded[..text.len()].copy_from_slice(text.as_bytes());
                short.len = text.len() as u8;
            }
            repr => *repr = Repr::Long(text.into()),
        }
        key
    }
}

impl From<&String> for Key {
    #[inline]
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<i64> for Key {
    fn from(int: i64) -> Self {
        Self(Repr::Int(int))
    }
}

impl From<&Key> for Key {
    #[inline]
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Repr::Int(int) => int.fmt(f),
            _ => Escaped(&self.text()).fmt(f),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Repr::Int(int) => int.fmt(f),
            _ => fmt::Debug::fmt(&self.text(), f),
        }
    }
}

/// The keys from the top level down to an item. An item without a key counts by its position.
///
/// `Display` shows the name with control characters escaped; `Debug` shows the keys apart.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ItemPath(Vec<Key>);

impl ItemPath {
    /// The keys, outermost first.
    pub fn keys(&self) -> &[Key] {
        &self.0
    }

    /// The keys joined with `.`. Different paths can have one name.
    pub fn name(&self) -> String {
        self.0.iter().map(Key::text).collect::<Vec<_>>().join(".")
    }

    /// This path, one level further down.
    #[must_use]
    pub fn join(&self, key: impl Into<Key>) -> Self {
        self.0.iter().cloned().chain([key.into()]).collect()
    }
}

impl<K: Into<Key>> FromIterator<K> for ItemPath {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        Self(keys.into_iter().map(Into::into).collect())
    }
}

impl<K: Into<Key>, const N: usize> From<[K; N]> for ItemPath {
    fn from(keys: [K; N]) -> Self {
        keys.into_iter().collect()
    }
}

impl fmt::Display for ItemPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut keys = self.0.iter();
        keys.next().map_or(Ok(()), |first| write!(f, "{first}"))?;
        keys.try_for_each(|key| write!(f, ".{key}"))
    }
}

impl fmt::Debug for ItemPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
