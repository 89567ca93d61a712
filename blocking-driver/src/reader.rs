//! Moves bytes from a `Read` into the codec's inbox.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::task::Poll;

use crate::input_file::open_to_read;
use crate::{
    After, Coding, Delta, DeltaBlock, Error, ErrorKind, Flat, Head, Inbox, Item, ItemPath, Limits,
    Preamble, Result, SharedMemory, Stores, Summary, TensorSpec,
};

/// Reads one stream, and hands out only what it has verified.
///
/// It offers three views, which may be mixed:
///
/// | View | Methods | Memory |
/// |---|---|---|
/// | whole trees | [`read_item`](Self::read_item), or iterate | one top-level item |
/// | flat items | [`read_flat`](Self::read_flat) | one tensor |
/// | blocks | [`read_head`](Self::read_head), then [`read_block`](Self::read_block) or [`read_payload`](Self::read_payload) | constant |
///
/// The reader buffers, so the source need not. A fault in the stream is sticky. A read that timed
/// out may be tried again, unless it was filling a caller's buffer; after
/// [`read_rest`](Self::read_rest), with `read_item`. If the writer cancels an item of which the caller
/// has seen a part, and only then, one call fails with [`ErrorKind::Cancelled`] and the next goes on.
#[derive(Debug)]
pub struct Reader<R> {
    source: R,
    inbox: Inbox,
    /// Whether iteration has given its error.
    exhausted: bool,
    /// Whether the source has been busy enough to be widened, if it is a pipe.
    #[cfg(unix)]
    was_busy: bool,
    /// Present if the source is memory, which can be decoded where it lies.
    in_place: Option<PollItem<R>>,
}

type PollItem<R> = fn(&mut Inbox, &mut R) -> Poll<Result<Option<Item>>>;

impl Reader<File> {
    /// Reads a file from its start, and refuses bytes after the stream's end.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Limits::default())
    }

    /// As [`open`](Self::open), with other limits.
    pub fn open_with(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let file = open_to_read(path.as_ref())?;
        let metadata = file.metadata()?;
        let limits =
            if metadata.is_file() { limits.with_input_len(metadata.len()) } else { limits };
        Ok(Self::with_limits(file, limits).expecting_eof())
    }
}

impl<'a> Reader<&'a [u8]> {
    /// Reads the one stream that `bytes` hold, and refuses any after its end. This is quicker than
    /// [`new`](Self::new) for small tensors, which skip the reader's buffer.
    pub fn from_slice(bytes: &'a [u8]) -> Self {
        Self::from_slice_with(bytes, Limits::default())
    }

    /// As [`from_slice`](Self::from_slice), with other limits.
    pub fn from_slice_with(bytes: &'a [u8], limits: Limits) -> Self {
        let reader = Self::with_limits(bytes, limits.with_input_len(bytes.len() as u64));
        Self { in_place: Some(Inbox::poll_item_from), ..reader.expecting_eof() }
    }
}

impl<R: Read> Reader<R> {
    /// A reader that stops at the end frame, so that another stream may follow.
    pub fn new(source: R) -> Self {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(source: R, limits: Limits) -> Self {
        Self {
            source,
            inbox: Inbox::new(limits),
            exhausted: false,
            #[cfg(unix)]
            was_busy: false,
            in_place: None,
        }
    }

    /// Makes it an error for any byte to follow the end frame.
    #[must_use]
    pub fn expecting_eof(self) -> Self {
        Self { inbox: self.inbox.with_after(After::Nothing), ..self }
    }

    /// The stream's metadata and root kind, which are read first if need be.
    pub fn preamble(&mut self) -> Result<&Preamble> {
        self.drive(Inbox::poll_preamble)?;
        Ok(self.inbox.preamble().expect("it was waited for"))
    }

    /// The next whole item, or `None` at the stream's end. Where a group without a count ends
    /// instead, this is a [`Mismatch`](ErrorKind::Mismatch), and the stream goes on.
    #[inline]
    pub fn read_item(&mut self) -> Result<Option<Item>> {
        let polled = match self.in_place {
            Some(poll) => poll(&mut self.inbox, &mut self.source),
            None => self.inbox.poll_item(),
        };
        match polled {
            Poll::Ready(item) => item,
            Poll::Pending => self.wait_for_item(),
        }
    }

    /// Kept apart, so that an item which has arrived costs its caller no call.
    #[inline(never)]
    fn wait_for_item(&mut self) -> Result<Option<Item>> {
        self.drive(Inbox::poll_item)
    }

    /// The next tensor, value, composite head or close, or `None` at the stream's end.
    pub fn read_flat(&mut self) -> Result<Option<Flat>> {
        self.drive(Inbox::poll_flat)
    }

    /// The next head or close, or `None` at the stream's end. Payload that was not read is verified
    /// and dropped.
    pub fn read_head(&mut self) -> Result<Option<Flat>> {
        self.drive(Inbox::poll_head)
    }

    /// The current tensor's next block, or `None` once it has no more.
    pub fn read_block(&mut self) -> Result<Option<&[u8]>> {
        self.drive(|inbox| inbox.poll_block(0))?;
        Ok(Some(self.inbox.take_block(usize::MAX)).filter(|block| !block.is_empty()))
    }

    /// Fills `buffer` with the next bytes of the current tensor, whose buffers follow one another.
    /// After an error it holds unspecified bytes.
    pub fn read_payload(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.drive_into(buffer, Inbox::poll_payload)
    }

    /// The whole item whose head [`read_head`](Self::read_head) has just given.
    pub fn read_rest(&mut self, head: Head) -> Result<Item> {
        self.inbox.resume(head)?;
        Ok(self.drive(Inbox::poll_item)?.expect("a stream cannot end inside an item"))
    }

    /// Reads the next item, a tensor with this spec, straight into `buffer`. Returns its head, or
    /// `None` at the stream's end. After an error, `buffer` holds unspecified bytes.
    pub fn read_into(&mut self, spec: &TensorSpec, buffer: &mut [u8]) -> Result<Option<Head>> {
        if buffer.len() as u64 != spec.byte_len() {
            let message = format!("{spec} takes {} bytes, not {}", spec.byte_len(), buffer.len());
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let head = self.drive(|inbox| inbox.poll_expected(spec))?;
        if head.is_some() {
            self.read_payload(buffer)?;
        }
        Ok(head)
    }

    /// The next block of the current tensor, whose [`coding`](Self::coding) must be
    /// [`Coding::Delta`], or `None` once it has no more. No other call gives a delta's payload.
    pub fn read_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        self.drive(Inbox::poll_delta_block)
    }

    /// All the blocks of such a tensor. After an error, those that had come are lost.
    pub fn read_delta(&mut self) -> Result<Delta> {
        std::iter::from_fn(|| self.read_delta_block().transpose()).collect()
    }

    /// How the last item that began is stored, unless that is as it is.
    pub fn coding(&self) -> Option<Coding> {
        self.inbox.decoder().coding()
    }

    /// The path of the last item that began.
    pub fn path(&self) -> ItemPath {
        self.inbox.decoder().path()
    }

    /// How many composites still await members.
    pub fn depth(&self) -> usize {
        self.inbox.decoder().depth()
    }

    /// How many bytes of the stream have been verified.
    pub fn offset(&self) -> u64 {
        self.inbox.decoder().offset()
    }

    /// What the stream came to, once it has ended.
    pub fn summary(&self) -> Option<Summary> {
        self.inbox.summary()
    }

    /// The source.
    pub fn get_ref(&self) -> &R {
        &self.source
    }

    /// The source. Reading from it would take bytes from the stream.
    pub fn get_mut(&mut self) -> &mut R {
        &mut self.source
    }

    /// The source, and the bytes read from it but not decoded: after the end, those that follow.
    pub fn into_parts(self) -> (R, Vec<u8>) {
        (self.source, self.inbox.unread().to_vec())
    }

    /// After the end, a reader of the stream that follows on the same source.
    pub fn next_stream(self) -> Result<Self> {
        Ok(Self { inbox: self.inbox.next_stream()?, exhausted: false, ..self })
    }

    #[inline]
    fn drive<T>(&mut self, mut poll: impl FnMut(&mut Inbox) -> Poll<Result<T>>) -> Result<T> {
        self.drive_into(&mut [], |inbox, _| poll(inbox))
    }

    #[inline]
    fn drive_into<T>(
        &mut self,
        buffer: &mut [u8],
        poll: impl FnMut(&mut Inbox, &mut [u8]) -> Poll<Result<T>>,
    ) -> Result<T> {
        let outcome = self.inbox.drive(buffer, poll, |slices| {
            let read = match slices {
                [only] => self.source.read(only),
                both => self.source.read_vectored(both),
            };
            #[cfg(unix)]
            if !self.was_busy && read.as_ref().is_ok_and(|&len| len >= crate::BUSY_BYTES) {
                self.was_busy = true;
                crate::pipe::widen_if_pipe(&self.source);
            }
            Poll::Ready(read)
        });
        let Poll::Ready(outcome) = outcome else {
            unreachable!("a blocking read is never pending")
        };
        outcome
    }
}

#[doc(hidden)]
impl<R: Read + SharedMemory> Reader<R> {
    /// As [`read_payload`](Self::read_payload), but large blocks are copied and checksummed in one pass.
    pub fn read_shared(&mut self, buffer: &mut [u8], stores: Stores) -> Result<()> {
        loop {
            let reach = self.source.reach();
            let missing =
                self.drive_into(buffer, |inbox, buffer| match inbox.poll_payload(buffer) {
                    Poll::Pending => match inbox.shared_len().filter(|&len| len <= reach) {
                        None => Poll::Pending,
                        missing => Poll::Ready(Ok(missing)),
                    },
                    done => done.map_ok(|()| None),
                })?;
            let Some(len) = missing else { return Ok(()) };
            let mut verified = Ok(());
            let passed = self.source.with_next(len, &mut |input, _| {
                verified = self.inbox.advance_shared(buffer, input, stores);
            });
            verified?;
            passed.or_else(|error| self.inbox.advance(Err(error)))?;
        }
    }
}

/// Whole items, until the stream's end or the first error.
impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        if self.exhausted {
            return None;
        }
        self.read_item().inspect_err(|_| self.exhausted = true).transpose()
    }
}
