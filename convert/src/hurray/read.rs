//! Reads a stream or file forward. A tensor whose bytes mean the same to us passes in pieces; any
//! other is loaded whole, within the limits.

use std::collections::{HashSet, VecDeque};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::{fmt, vec};

use bytes::Buf;
use hurray_core::{LayoutDescriptor, TensorDescriptor};
use tensorwire_codec::{
    Attributes, Buffer, Flat, Head, Key, Limits, Outline, Preamble, check_headroom,
};

use super::container::{Contents, Entry, MAGIC, Options};
use super::elements::check_room;
use super::input::Input;
use super::nesting::{Nesting, import_head};
use super::refusal::invalid;
use super::{descriptor, tensor};
use crate::error::error;
use crate::limits::{check_descriptor_bytes, check_item_bytes};
use crate::{PIECE_BYTES, Result, Source};

/// The signature, the version and the descriptor's length.
const PREFIX_BYTES: u64 = 10;

pub(super) struct Reader<R> {
    input: Input<R>,
    limits: Limits,
    preamble: Preamble,
    /// `None` for a stream.
    index: Option<Index>,
    nesting: Nesting,
    /// Where the last item's bytes end.
    end: u64,
    /// What is left of the payload, as ranges of the input or else in memory.
    unread: VecDeque<Range<u64>>,
    loaded: VecDeque<Buffer>,
    /// The pieces that were last lent out.
    piece: Vec<u8>,
    lent: Option<Buffer>,
}

struct Index {
    options: Options,
    entries: vec::IntoIter<Entry>,
    names: HashSet<String>,
}

impl<R: Read + Seek> Reader<R> {
    /// Opens a file or a stream, whichever `input` holds.
    pub(super) fn open(mut input: R, limits: Limits) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
        let len = input.seek(SeekFrom::End(0))?;
        let limits = limits.with_input_len(len);
        let contents = (start == MAGIC).then(|| Contents::read(&mut input, len, &limits));
        input.rewind()?;
        let mut reader = Self::stream(Input::seekable(input, len), limits);
        if let Some(Contents { options, metadata, entries, names }) = contents.transpose()? {
            reader.preamble = Preamble::default().with_metadata(metadata);
            reader.index = Some(Index { options, entries: entries.into_iter(), names });
        }
        Ok(reader)
    }
}

impl<R: Read> Reader<R> {
    pub(super) fn stream(input: Input<R>, limits: Limits) -> Self {
        Self {
            input,
            limits,
            preamble: Preamble::default(),
            index: None,
            nesting: Nesting::default(),
            end: 0,
            unread: VecDeque::new(),
            loaded: VecDeque::new(),
            piece: Vec::new(),
            lent: None,
        }
    }

    /// Reads the item whose descriptor is next in the input.
    fn read_head(&mut self, entry: Option<&Entry>, key: Option<Key>) -> Result<Head> {
        let encoded = self.read_descriptor(entry)?;
        // A descriptor is decoded, copied into attributes and a layout, and encoded again.
        check_headroom(16 * encoded.len() as u64)?;
        let descriptor = TensorDescriptor::decode(&encoded).map_err(invalid)?;
        descriptor.layout.validate_against_shape(&descriptor.shape).map_err(invalid)?;
        let mut attributes = descriptor::record(&descriptor, &encoded)?;
        if let (Some(index), 0) = (&self.index, self.end) {
            index.options.record(&mut attributes);
        }
        self.locate_buffers(&descriptor, entry)?;
        let outline = match &descriptor.layout {
            LayoutDescriptor::Composite(composite) => {
                import_head(&descriptor, composite, entry.is_some(), &mut attributes)?
            }
            _ => self.start_tensor(&descriptor, &mut attributes)?,
        };
        let head = Head::new(outline).with_key(key).with_attributes(attributes);
        self.nesting.admit(&descriptor, head, entry.map(|entry| &entry.name[..]), &self.limits)
    }

    fn read_descriptor(&mut self, entry: Option<&Entry>) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        self.input.read(PREFIX_BYTES, &mut encoded)?;
        if !encoded.starts_with(&hurray_core::MAGIC) {
            return Err(error!(Damaged, "a Hurray descriptor does not start with its signature"));
        }
        let len = u64::from((&encoded[6..]).get_u32_le());
        let listed = entry.map_or(len, |entry| entry.descriptor.end - entry.descriptor.start);
        if len != listed {
            return Err(error!(
                Damaged,
                "a Hurray descriptor has {len} bytes, but the index says {listed}"
            ));
        }
        check_descriptor_bytes(&self.limits, "a descriptor", len)?;
        self.input.read(len.saturating_sub(PREFIX_BYTES), &mut encoded)?;
        Ok(encoded)
    }

    /// Finds the buffers: end to end in a stream, and each aligned in a file.
    fn locate_buffers(
        &mut self,
        descriptor: &TensorDescriptor,
        entry: Option<&Entry>,
    ) -> Result<()> {
        let data = entry.map(|entry| entry.data.clone());
        let alignment = self.index.as_ref().map_or(1, |index| index.options.alignment.into());
        self.end = data.as_ref().map_or(self.input.position(), |data| data.start);
        let is_empty = descriptor.buffers.iter().all(|handle| handle.is_empty());
        for handle in &descriptor.buffers {
            let step = if is_empty || self.unread.is_empty() { 1 } else { alignment };
            let start = self.end.checked_next_multiple_of(step).unwrap_or(u64::MAX);
            self.end = start.saturating_add(handle.byte_size());
            self.unread.push_back(start..self.end);
        }
        if let Some(data) = data.filter(|data| data.end != self.end) {
            let (needed, listed) = (self.end - data.start, data.end - data.start);
            return Err(error!(
                Damaged,
                "a Hurray tensor has {needed} bytes, but the index says {listed}"
            ));
        }
        self.input.check_reaches(self.end)?;
        let bytes = self.unread.iter().map(|range| range.end - range.start).sum();
        check_item_bytes(&self.limits, "a tensor", bytes)
    }

    fn start_tensor(
        &mut self,
        descriptor: &TensorDescriptor,
        attributes: &mut Attributes,
    ) -> Result<Outline> {
        if let Some(spec) = tensor::import_streamed(descriptor, attributes)? {
            return Ok(spec.into());
        }
        let mut buffers = Vec::new();
        for range in self.unread.drain(..) {
            let mut buffer = Vec::new();
            self.input.skip_to(range.start)?;
            self.input.read(range.end - range.start, &mut buffer)?;
            buffers.push(buffer);
        }
        let buffers: Vec<_> = buffers.iter().map(Vec::as_slice).collect();
        let lens = buffers.iter().map(|buffer| buffer.len() as u64);
        check_room(lens.clone().next().unwrap_or(0), lens.sum())?;
        let tensor = tensor::import(descriptor, &buffers, self.nesting.whole_type(), attributes)?;
        let (spec, buffers) = tensor.into_parts();
        self.loaded = buffers.into_iter().filter(|buffer| !buffer.is_empty()).collect();
        Ok(spec.into())
    }
}

impl<R: Read> Source for Reader<R> {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        self.unread.clear();
        self.loaded.clear();
        self.lent = None;
        self.input.skip_to(self.end)?;
        let (entry, key) = match &mut self.index {
            Some(index) => {
                let Some(entry) = index.entries.next() else {
                    return self.nesting.finish().map(|()| None);
                };
                self.input.skip_to(entry.descriptor.start)?;
                let key = self.nesting.key(&entry.name, &index.names);
                (Some(entry), key)
            }
            None if self.input.is_at_end()? => return self.nesting.finish().map(|()| None),
            None => (None, None),
        };
        let (offset, path) = (self.input.position(), self.nesting.path(key.as_ref()));
        match self.read_head(entry.as_ref(), key) {
            Ok(head) => Ok(Some(head.into())),
            Err(cause) => Err(cause.with_offset(offset).with_path(path)),
        }
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        self.unread.retain(|range| !range.is_empty());
        let Some(range) = self.unread.front_mut() else {
            self.lent = self.loaded.pop_front();
            return Ok(self.lent.as_deref());
        };
        let len = (range.end - range.start).min(PIECE_BYTES as u64);
        self.piece.clear();
        self.input.skip_to(range.start)?;
        self.input.read(len, &mut self.piece)?;
        range.start += len;
        Ok(Some(&self.piece))
    }

    fn total_bytes(&self) -> Option<u64> {
        self.input.len()
    }
}

impl<R> fmt::Debug for Reader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("hurray::Reader").field("end", &self.end).finish_non_exhaustive()
    }
}
