//! The fields of which a Hurray file's index and metadata are made.

use bytes::{Buf, BufMut, TryGetError};

use super::refusal::{cannot_hold, narrow};
use crate::error::error;
use crate::{Error, Result};

pub(super) fn check_name(name: &str) -> Result<u16> {
    if name.is_empty() {
        return Err(cannot_hold("an empty name"));
    }
    narrow(name.len() as u64, "the length of a name")
}

/// The reverse of [`Fields::name`].
pub(super) fn put_name(bytes: &mut Vec<u8>, name: &str) -> Result<()> {
    bytes.put_u16_le(check_name(name)?);
    bytes.put_slice(name.as_bytes());
    Ok(())
}

/// The unread fields of the index or the metadata.
pub(super) struct Fields<'a> {
    rest: &'a [u8],
    section: &'static str,
}

impl<'a> Fields<'a> {
    pub(super) fn new(rest: &'a [u8], section: &'static str) -> Self {
        Self { rest, section }
    }

    pub(super) fn read<T>(
        &mut self,
        get: fn(&mut &'a [u8]) -> Result<T, TryGetError>,
    ) -> Result<T> {
        get(&mut self.rest).map_err(|_| self.fault("it ends inside an entry"))
    }

    pub(super) fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| self.fault("it ends inside an entry"))
    }

    pub(super) fn text(&mut self, len: usize) -> Result<&'a str> {
        str::from_utf8(self.bytes(len)?).map_err(|_| self.fault("its text is not UTF-8"))
    }

    pub(super) fn name(&mut self) -> Result<&'a str> {
        match self.read(Buf::try_get_u16_le)? {
            0 => Err(self.fault("a name is empty")),
            len => self.text(len.into()),
        }
    }

    /// Refuses anything but padding after the last entry, as a damaged count leaves.
    pub(super) fn finish(self) -> Result<()> {
        if self.rest.iter().any(|&byte| byte != 0) {
            return Err(self.fault("it holds more entries than it counts"));
        }
        Ok(())
    }

    pub(super) fn fault(&self, cause: &str) -> Error {
        error!(Invalid, "the Hurray {} is damaged: {cause}", self.section)
    }
}
