//! A file as a source of positioned reads: by system call, or on request through a mapping.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use bytes::Bytes;

use crate::{Pace, ReadAt};

/// A file that is read at any offset, from several threads.
#[derive(Debug)]
pub struct InputFile(Access);

#[derive(Debug)]
enum Access {
    Read(File),
    Mapped(Bytes),
}

impl InputFile {
    /// Opens a file for positioned reads. A pipe has no positions, and is refused.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        open(path.as_ref()).map(Self::from)
    }

    /// Maps a file, so that a buffer which is stored in one frame is verified in place and never
    /// copied. The mapping lasts as long as any such buffer does.
    ///
    /// # Safety
    ///
    /// Nothing may change or shorten the file meanwhile: verified bytes would change, or the process
    /// be killed. Replacing it by a rename, as [`Writer::create`](crate::Writer::create) does, is safe.
    #[allow(unsafe_code)]
    pub unsafe fn map(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = open(path.as_ref())?;
        // SAFETY: the caller promises that the file stays as it is.
        let mapping = unsafe { memmap2::Mmap::map(&file) }?;
        Ok(Self(Access::Mapped(Bytes::from_owner(mapping))))
    }

    /// As [`read_exact_at`](ReadAt::read_exact_at), but it fails unless the system can tell that
    /// all the bytes are in the page cache. For a caller that holds a lock.
    #[doc(hidden)]
    pub fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Access::Read(file) = &self.0 {
            let (len, flags) = (buffer.len(), rustix::io::ReadWriteFlags::NOWAIT);
            if rustix::io::preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, flags)? == len
            {
                return Ok(());
            }
        }
        let _ = (buffer, offset);
        Err(io::ErrorKind::WouldBlock.into())
    }
}

impl From<File> for InputFile {
    fn from(file: File) -> Self {
        Self(Access::Read(file))
    }
}

impl ReadAt for InputFile {
    fn byte_len(&self) -> io::Result<u64> {
        match &self.0 {
            // Unlike its metadata, this gives the length of a block device too.
            Access::Read(file) => (&*file).seek(SeekFrom::End(0)),
            Access::Mapped(bytes) => bytes.byte_len(),
        }
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match &self.0 {
            Access::Read(file) => read_exact_at(file, buffer, offset),
            Access::Mapped(bytes) => bytes.read_exact_at(buffer, offset),
        }
    }

    fn pace(&self) -> Pace {
        Pace::LOCAL
    }

    fn as_shared(&self) -> Option<&Bytes> {
        match &self.0 {
            Access::Read(_) => None,
            Access::Mapped(bytes) => Some(bytes),
        }
    }
}

/// Opens a file or a pipe, and names it in the error.
pub(crate) fn open_to_read(path: &Path) -> io::Result<File> {
    crate::refuse_url(path)?;
    let opened = File::open(path).and_then(|file| match file.metadata()?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(file),
    });
    opened.map_err(|error| unreadable(path, &error))
}

fn open(path: &Path) -> io::Result<File> {
    let mut file = open_to_read(path)?;
    file.stream_position().map(|_| file).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {path:?}: {error}"))
}

#[cfg(unix)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        match std::os::windows::fs::FileExt::seek_read(file, buffer, offset)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            len => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
        }
    }
    Ok(())
}
