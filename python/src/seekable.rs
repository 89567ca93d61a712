//! Python's seekable files, for random access.

use std::io;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tensorwire_blocking_driver::ReadAt;

use crate::error::call_python;
use crate::memory::Borrowed;

/// A `Seekable` of `tensorwire._formats`.
pub(crate) struct Seekable(pub(crate) Py<PyAny>);

impl ReadAt for Seekable {
    fn byte_len(&self) -> io::Result<u64> {
        call_python(|py| self.0.call_method0(py, "byte_len")?.extract(py))
    }

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let len = call_python(|py| {
                let data = self.0.call_method1(py, "read_at", (offset, buffer.len()))?;
                let data = data.extract::<Borrowed>(py)?;
                let room = buffer.get_mut(..data.as_ref().len());
                let room =
                    room.ok_or_else(|| PyValueError::new_err("a file read too many bytes"))?;
                room.copy_from_slice(data.as_ref());
                Ok(room.len())
            })?;
            if len == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            (buffer, offset) = (&mut buffer[len..], offset + len as u64);
        }
        Ok(())
    }
}
