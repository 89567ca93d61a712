//! Moves the encoder's output to a `Write`.

mod bulk;
mod outlet;

use std::io::Write;
use std::path::Path;
use std::{iter, mem};

use outlet::Outlet;

use crate::threads::{spread, threads};
use crate::{
    DeltaBlock, Encoder, Error, ErrorKind, FileOptions, Flat, Head, Item, Key, OutputFile, Result,
    SharedMemory, Summary, TensorSpec, WriteOptions, check_headroom,
};

/// A copy of this size is still in cache when it is checksummed and written.
const MAX_COPY: usize = 1 << 20;
/// How many tensors of one call are looked at together.
const MAX_RUN: usize = 4096;

/// Writes one stream.
///
/// Small items gather in a batch, so the sink need not buffer; call [`flush`](Self::flush) before
/// waiting for a reply. Only [`finish`](Self::finish) completes the stream: a writer that is dropped
/// leaves one that every reader refuses. Once the sink has failed, each call repeats that error.
#[derive(Debug)]
pub struct Writer<W> {
    encoder: Encoder,
    outlet: Outlet<W>,
    /// The piece of changing memory that is being written.
    copy: Vec<u8>,
}

impl Writer<OutputFile> {
    /// Writes a file with an index. It appears under `path`, whole, at [`finish`](Self::finish).
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::create_with(path, WriteOptions::default(), FileOptions::default())
    }

    /// As [`create`](Self::create), with other options.
    pub fn create_with(
        path: impl AsRef<Path>,
        options: WriteOptions,
        file_options: FileOptions,
    ) -> Result<Self> {
        let sink = OutputFile::create(path, file_options)?;
        let options = options.with_threads(threads(), spread);
        let encoder =
            if sink.is_temporary() { Encoder::seekable(options) } else { Encoder::new(options) }?;
        Ok(Self::start(sink, encoder))
    }
}

impl<W: Write> Writer<W> {
    /// A writer that only ever appends to `sink`.
    pub fn new(sink: W) -> Self {
        Self::with_options(sink, WriteOptions::default()).expect("the default options are valid")
    }

    /// As [`new`](Self::new), with other options.
    pub fn with_options(sink: W, options: WriteOptions) -> Result<Self> {
        Ok(Self::start(sink, Encoder::new(options.with_threads(threads(), spread))?))
    }

    fn start(sink: W, encoder: Encoder) -> Self {
        Self { encoder, outlet: Outlet::new(sink), copy: Vec::new() }
    }

    /// Turns [compression](WriteOptions::with_compression) off or on again, for the tensors that
    /// begin afterwards. It stays off in a stream whose options do not allow it.
    pub fn set_compressing(&mut self, compress: bool) {
        self.encoder.set_compressing(compress);
    }

    /// Writes a whole item: at the top level, or as the next member of an open composite.
    #[inline]
    pub fn write_item(&mut self, item: &Item) -> Result<()> {
        let payloads = || item.walk().flat_map(Item::buffers).map(|buffer| &buffer[..]);
        if let Some(len) = self.bulk_len(payloads()) {
            return self.in_bulk(payloads(), len, |bulk| {
                item.walk().try_for_each(|part| {
                    bulk.encoder.begin_item(part)?.try_for_each(|payload| bulk.put(payload))
                })
            });
        }
        for part in item.walk() {
            self.encoder()?
                .begin_item(part)?
                .try_for_each(|payload| self.write_payload(payload))?;
        }
        Ok(())
    }

    /// Writes a tensor from the caller's memory. `payload` is all its buffers, one after another.
    #[inline]
    pub fn write_tensor(
        &mut self,
        key: impl Into<Key>,
        spec: &TensorSpec,
        payload: &[u8],
    ) -> Result<()> {
        match self.encoder()?.begin_tensor(key, spec, payload)? {
            [] if !payload.is_empty() => Ok(()),
            rest => self.write_payload(rest),
        }
    }

    /// As [`write_tensor`](Self::write_tensor) for each. To a file this is quicker: their memory
    /// stays borrowed, so it need not be copied, and one thread can checksum while another writes.
    pub fn write_tensors<'a, K: Into<Key>>(
        &mut self,
        tensors: impl IntoIterator<Item = (K, &'a TensorSpec, &'a [u8])>,
    ) -> Result<()> {
        let mut tensors = tensors.into_iter().peekable();
        while tensors.peek().is_some() {
            let run = Vec::from_iter(tensors.by_ref().take(MAX_RUN));
            let payloads = Vec::from_iter(run.iter().map(|&(.., payload)| payload));
            let mut run = run.into_iter();
            if let Some(len) = self.bulk_len(payloads.iter().copied()) {
                self.in_bulk(payloads.into_iter(), len, |bulk| {
                    run.try_for_each(|(key, spec, payload)| {
                        let rest = bulk.encoder.begin_tensor(key, spec, payload)?;
                        bulk.put(rest)
                    })
                })?;
            }
            run.try_for_each(|(key, spec, payload)| self.write_tensor(key, spec, payload))?;
        }
        Ok(())
    }

    /// Writes one step of a flat sequence.
    pub fn write_flat(&mut self, flat: &Flat) -> Result<()> {
        match flat {
            Flat::Item(item) => self.write_item(item),
            Flat::Head(head) => self.write_head(head),
            _ => self.close_group(),
        }
    }

    /// Begins an item. A tensor's payload or a composite's members come next.
    pub fn write_head(&mut self, head: &Head) -> Result<()> {
        let long_value = self.encoder()?.begin(head)?;
        self.write_payload(long_value)
    }

    /// Writes the next bytes of the current tensor. The stream does not depend on how they are cut,
    /// but pieces that are multiples of 256 KiB are never copied under stream framing.
    #[inline]
    pub fn write_payload(&mut self, mut payload: &[u8]) -> Result<()> {
        if let Some(len) = self.bulk_len(iter::once(payload)) {
            return self.in_bulk(iter::once(payload), len, |bulk| bulk.put(payload));
        }
        loop {
            self.outlet.check()?;
            let output = self.encoder.put(payload)?;
            payload = &payload[output.consumed()..];
            if !output.is_empty() {
                self.outlet.send(&output)?;
            }
            if payload.is_empty() {
                return Ok(());
            }
        }
    }

    /// As [`write_payload`](Self::write_payload), for memory that code in another language may
    /// change meanwhile. Each byte is read once, into a small buffer, so the bytes that are
    /// checksummed are the bytes that are written.
    pub fn write_changing(&mut self, mut payload: &[u8]) -> Result<()> {
        let mut copy = mem::take(&mut self.copy);
        while !payload.is_empty() {
            // A coded tensor's pieces are as large as its threads can use.
            let most = if self.encoder()?.coding().is_some() { usize::MAX } else { MAX_COPY };
            let len = self.encoder.room(payload.len().min(most));
            copy.clear();
            check_headroom(2 * len.saturating_sub(copy.capacity()) as u64)?;
            copy.extend_from_slice(&payload[..len]);
            self.write_payload(&copy)?;
            payload = &payload[len..];
        }
        self.copy = copy;
        Ok(())
    }

    /// Writes a tensor as its changes from `base`, the payload that it had in an earlier state.
    /// The stream must be [a delta](WriteOptions::with_delta).
    pub fn write_delta(
        &mut self,
        key: impl Into<Key>,
        spec: &TensorSpec,
        base: &[u8],
        new: &[u8],
    ) -> Result<()> {
        if let Some(len) =
            [base.len(), new.len()].into_iter().find(|&len| len as u64 != spec.byte_len())
        {
            let message = format!("{spec} takes {} bytes, not {len}", spec.byte_len());
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        self.write_delta_head(&Head::keyed(key, spec.clone()))?;
        self.write_delta_payload(base, new)
    }

    /// Begins a tensor that [takes a delta](TensorSpec::takes_delta), for
    /// [`write_delta_payload`](Self::write_delta_payload).
    pub fn write_delta_head(&mut self, head: &Head) -> Result<()> {
        self.encoder()?.begin_delta(head)?;
        self.write_payload(&[])
    }

    /// Writes the next bytes of such a tensor, given the same bytes of its base.
    pub fn write_delta_payload(&mut self, mut base: &[u8], mut new: &[u8]) -> Result<()> {
        loop {
            self.outlet.check()?;
            let output = self.encoder.put_delta(base, new)?;
            (base, new) = (&base[output.consumed()..], &new[output.consumed()..]);
            if !output.is_empty() {
                self.outlet.send(&output)?;
            }
            if new.is_empty() {
                return Ok(());
            }
        }
    }

    /// Writes the next block of such a tensor as it was read. The block sizes must agree.
    pub fn write_delta_block(&mut self, block: &DeltaBlock) -> Result<()> {
        self.encoder()?.put_delta_block(block)?;
        self.write_payload(&[])
    }

    /// Ends the innermost group, which began without a count.
    pub fn close_group(&mut self) -> Result<()> {
        self.encoder()?.close_group()?;
        self.write_payload(&[])
    }

    /// Sends every complete frame, and flushes the sink.
    pub fn flush(&mut self) -> Result<()> {
        self.outlet.send(&self.encoder.flush())?;
        self.outlet.attempt(|outlet| outlet.sink.flush())
    }

    /// Tells the reader that the writer is alive, and flushes.
    pub fn ping(&mut self) -> Result<()> {
        self.encoder()?.ping()?;
        self.flush()
    }

    /// Withdraws the unfinished top-level item, if there is one, and flushes. The stream goes on.
    /// An atomic file from [`create`](Writer::create) keeps no trace of the item.
    pub fn cancel(&mut self) -> Result<()> {
        self.encoder()?.cancel()?;
        self.flush()
    }

    /// Ends the stream as a failure, tells the reader why, and flushes. A file is not committed.
    pub fn abort(&mut self, reason: &str) -> Result<()> {
        self.encoder()?.abort(reason)?;
        self.flush()
    }

    /// Completes the stream and flushes. A sink that is an [`OutputFile`] is committed.
    pub fn finish(&mut self) -> Result<Summary> {
        let summary = self.encoder()?.finish()?;
        self.flush()?;
        self.outlet.attempt(|outlet| outlet.file().map_or(Ok(()), OutputFile::commit))?;
        Ok(summary)
    }

    /// The sink.
    pub fn get_ref(&self) -> &W {
        &self.outlet.sink
    }

    /// The sink. Writing to it would damage the stream.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.outlet.sink
    }

    /// The sink. Whatever has not been flushed is dropped.
    pub fn into_inner(self) -> W {
        self.outlet.sink
    }

    /// The encoder, unless the sink has failed: that cause says more than any that follows from it.
    #[inline]
    fn encoder(&mut self) -> Result<&mut Encoder> {
        self.outlet.check().map(|()| &mut self.encoder)
    }
}

#[doc(hidden)]
impl<W: Write + SharedMemory> Writer<W> {
    /// Writes the large frames at the front of `payload` straight into the sink's memory, and returns
    /// the rest. As with [`write_changing`](Self::write_changing), each byte is read once.
    pub fn write_shared<'p>(&mut self, mut payload: &'p [u8]) -> Result<&'p [u8]> {
        let (Self { encoder, outlet, .. }, mut taken) = (self, 0);
        while let Some(len) =
            encoder.shared_len(payload.len()).filter(|&len| len <= outlet.sink.reach())
        {
            outlet.attempt(|outlet| {
                outlet.sink.with_next(len, &mut |room, stores| {
                    taken = encoder.put_shared(payload, room, stores)
                })
            })?;
            payload = &payload[taken..];
        }
        Ok(payload)
    }
}
