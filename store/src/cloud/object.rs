//! Reads one version of an object by ranges.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use tensorwire_blocking_driver::{Owner, Pace, ReadAt, Result};

use super::location::{Location, if_found};
use super::patience::Status;
use super::process::Task;
use super::service::replaced;
use crate::remote::{Object, START_BYTES};
use crate::store::error;

/// The sizes of the requests that run ahead of a reader, and how many do.
const CHUNK_BYTES: Range<u64> = 64 << 10..8 << 20;
const CHUNKS_AHEAD: usize = 8;
/// A jump forward by no more than this is cheaper to read through than to ask anew.
const GAP_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(super) struct Version(Arc<Opened>);

struct Opened {
    location: Location,
    meta: ObjectMeta,
    start: Bytes,
}

/// A range's bytes as they arrived, or `None` if the object is another by now.
type Fetched = Option<Vec<Bytes>>;

impl Version {
    /// Asks for the first bytes, and not for the head alone, which a signed URL does not allow.
    pub(super) fn open(location: Location) -> Result<Option<Self>> {
        let found = location.call(|client, key| async move {
            let (mut start, status) =
                (GetOptions::new().with_range(Some(0..START_BYTES)), Status::default());
            start.extensions.insert(status.clone());
            match if_found(client.get_opts(&key, start).await) {
                Ok(Some(reply)) => Ok(Some((reply.meta.clone(), reply.bytes().await?))),
                Ok(None) => Ok(None),
                Err(error) if status.has_no_range() => match client.head(&key).await {
                    Ok(meta) if meta.size == 0 => Ok(Some((meta, Bytes::new()))),
                    _ => Err(error),
                },
                Err(error) => Err(error),
            }
        })?;
        Ok(found.map(|(meta, start)| Self(Arc::new(Opened { location, meta, start }))))
    }

    fn fetch(&self, range: Range<u64>) -> Result<Task<Fetched>> {
        let (location, meta) = (&self.0.location, self.0.meta.clone());
        // A web server may have a weak tag, which matches nothing.
        let tag = meta.e_tag.clone().filter(|_| !location.is_web());
        location.start(|client, key| async move {
            let options = GetOptions::new().with_range(Some(range)).with_if_match(tag);
            match if_found(client.get_opts(&key, options).await)? {
                Some(reply) if is_same(&reply.meta, &meta) => {
                    reply.into_stream().try_collect().await.map(Some)
                }
                _ => Ok(None),
            }
        })
    }

    fn receive(&self, task: Task<Fetched>, len: u64) -> Result<Vec<Bytes>> {
        let pieces = task.wait()?.ok_or_else(|| self.0.location.locate(replaced()))?;
        match pieces.iter().map(|piece| piece.len() as u64).sum::<u64>() {
            sent if sent == len => Ok(pieces),
            sent => Err(self
                .0
                .location
                .locate(error!(Io, "the server sent {sent} bytes for a range of {len}"))),
        }
    }

    /// Fills what it can from the first bytes, and gives the rest with its offset.
    fn after_start<'b>(
        &self,
        buffer: &'b mut [u8],
        offset: u64,
    ) -> io::Result<(&'b mut [u8], u64)> {
        if offset.saturating_add(buffer.len() as u64) > self.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let held = &self.0.start[offset.min(self.0.start.len() as u64) as usize..];
        let (front, rest) = buffer.split_at_mut(held.len().min(buffer.len()));
        front.copy_from_slice(&held[..front.len()]);
        Ok((rest, offset + front.len() as u64))
    }
}

fn is_same(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    a.size == b.size
        && a.e_tag == b.e_tag
        && (a.e_tag.is_some() || a.last_modified == b.last_modified)
}

impl ReadAt for Version {
    fn byte_len(&self) -> io::Result<u64> {
        Ok(self.size())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (mut buffer, offset) = self.after_start(buffer, offset)?;
        let len = buffer.len() as u64;
        if len > 0 {
            for piece in self.receive(self.fetch(offset..offset + len)?, len)? {
                io::Write::write_all(&mut buffer, &piece)?;
            }
        }
        Ok(())
    }

    fn pace(&self) -> Pace {
        Pace::REMOTE
    }
}

impl Object for Version {
    fn size(&self) -> u64 {
        self.0.meta.size
    }

    fn in_order(&self) -> Box<dyn ReadAt> {
        Box::new(InOrder { version: self.clone(), ahead: Mutex::new(Ahead::at(0)) })
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.location.shown("").fmt(f)
    }
}

struct InOrder {
    version: Version,
    ahead: Mutex<Ahead>,
}

/// One run of reads. It asks ahead for as much as it has read, so at most half is fetched in vain.
struct Ahead {
    owner: Owner,
    /// Where the run began, where `ready` starts, and where the last request ends.
    first: u64,
    at: u64,
    asked: u64,
    ready: VecDeque<Bytes>,
    requests: VecDeque<(u64, Task<Fetched>)>,
}

impl Ahead {
    fn at(at: u64) -> Self {
        let (ready, requests) = Default::default();
        Self { owner: Owner::current(), first: at, at, asked: at, ready, requests }
    }

    fn read(&mut self, version: &Version, mut buffer: &mut [u8], offset: u64) -> Result<()> {
        if self.owner.is_inherited() || offset < self.at || offset > self.asked + GAP_BYTES {
            *self = Self::at(offset);
        }
        let (end, run) = (offset + buffer.len() as u64, offset - self.first);
        while !buffer.is_empty() {
            while self.asked < version.size().min(end + run) && self.requests.len() < CHUNKS_AHEAD {
                let len = run
                    .max(end.saturating_sub(self.asked))
                    .clamp(CHUNK_BYTES.start, CHUNK_BYTES.end);
                let len = len.min(version.size() - self.asked);
                self.requests.push_back((len, version.fetch(self.asked..self.asked + len)?));
                self.asked += len;
            }
            if self.ready.is_empty() {
                let (len, task) = self.requests.pop_front().expect("the range was asked for");
                self.ready.extend(version.receive(task, len)?);
            }
            while let Some(piece) = self.ready.front_mut().filter(|_| !buffer.is_empty()) {
                let skipped = offset.saturating_sub(self.at).min(piece.len() as u64) as usize;
                let len = skipped + io::Write::write(&mut buffer, &piece[skipped..])?;
                (*piece, self.at) = (piece.slice(len..), self.at + len as u64);
                self.ready.pop_front_if(|piece| piece.is_empty());
            }
        }
        Ok(())
    }
}

impl ReadAt for InOrder {
    fn byte_len(&self) -> io::Result<u64> {
        self.version.byte_len()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (buffer, offset) = self.version.after_start(buffer, offset)?;
        match self.ahead.try_lock() {
            Ok(mut ahead) if !buffer.is_empty() => {
                let read = ahead.read(&self.version, buffer, offset);
                Ok(read.inspect_err(|_| *ahead = Ahead::at(offset))?)
            }
            // Another thread has the run, or had it when this process was forked.
            _ => self.version.read_exact_at(buffer, offset),
        }
    }
}
