//! Writes a stream or file forward. A tensor whose bytes mean the same to Hurray passes in pieces;
//! any other is collected first.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::mem;
use std::ops::Range;

use hurray_core::TensorDescriptor;
use tensorwire_codec::{
    Attributes, Buffer, DType, Head, ItemPath, Outline, Preamble, Tensor, TensorSpec,
    check_headroom,
};

use super::container::{Entry, Footer, Options};
use super::elements::{check_room, pack};
use super::nesting::{Parent, Place, export_head};
use super::output::Output;
use super::refusal::cannot_hold;
use super::{descriptor, tensor};
use crate::error::error;
use crate::memory::head_bytes;
use crate::walk::is_python_type;
use crate::{Result, Sink};

/// In a file, each descriptor starts at a multiple of this.
const DESCRIPTOR_ALIGNMENT: u64 = 8;

pub(super) struct Writer<'a> {
    output: Output<'a>,
    /// `None` for a stream.
    footer: Option<Footer>,
    /// A file's options, once its header is written.
    options: Option<Options>,
    open: Vec<Open>,
    payload: Payload,
    /// How many bytes of the payload are still to come.
    missing: u64,
    /// Where the rest of the last descriptor's buffers go, and where they end.
    unwritten: VecDeque<Range<u64>>,
    end: u64,
    /// The kinds of thing that were left out.
    losses: BTreeSet<&'static str>,
}

struct Open {
    parent: Parent,
    /// To write the head again: its place, its attributes and its offset.
    head: (Place, Attributes, u64),
}

/// What becomes of the payload's pieces.
enum Payload {
    Copied,
    /// Bools become bits. These are the ones that do not fill a byte yet.
    Packed(Vec<u8>),
    Collected(Box<(TensorSpec, Place, Attributes)>, Vec<u8>),
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        sink: &'a mut dyn Write,
        footer: Option<Footer>,
        preamble: &Preamble,
    ) -> Self {
        let drops_metadata = footer.is_none() && !preamble.metadata().is_empty();
        Self {
            output: Output::new(sink),
            footer,
            options: None,
            open: Vec::new(),
            payload: Payload::Copied,
            missing: 0,
            unwritten: VecDeque::new(),
            end: 0,
            losses: drops_metadata.then_some("metadata").into_iter().collect(),
        }
    }

    /// Ends the last item, or before the first, whose attributes these are, starts a file.
    fn prepare(&mut self, attributes: &Attributes) -> Result<()> {
        if self.missing > 0 {
            return Err(error!(Misuse, "{} bytes of a tensor were never written", self.missing));
        }
        match (&self.footer, self.options) {
            (None, _) => Ok(()),
            (Some(_), Some(_)) => {
                self.output.pad_to(self.end.next_multiple_of(DESCRIPTOR_ALIGNMENT))
            }
            (Some(footer), None) => {
                let options = self.options.insert(Options::restore(attributes)?);
                self.output.write(&footer.header(*options))
            }
        }
    }

    /// Writes a descriptor, and plans where its buffers go.
    fn write_descriptor(
        &mut self,
        descriptor: TensorDescriptor,
        lens: &[u64],
        place: &Place,
        attributes: &Attributes,
    ) -> Result<()> {
        let start = self.output.position();
        self.output.write(&descriptor::encode(place.apply(descriptor)?, lens, attributes)?)?;
        let alignment = self.options.map_or(1, |options| options.alignment.into());
        let descriptor = start..self.output.position();
        let data_start = descriptor.end.next_multiple_of(alignment);
        self.end = data_start;
        for len in lens {
            let start = self.end.next_multiple_of(alignment);
            self.end = start + len;
            self.unwritten.push_back(start..self.end);
        }
        let entry = Entry { name: place.name.clone(), descriptor, data: data_start..self.end };
        self.footer.as_mut().map_or(Ok(()), |footer| footer.add(entry))
    }

    /// Writes the next bytes of the planned buffers.
    fn write_data(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let (Some(range), false) = (self.unwritten.front_mut(), bytes.is_empty()) {
            let now;
            (now, bytes) =
                bytes.split_at((range.end - range.start).min(bytes.len() as u64) as usize);
            self.output.pad_to(range.start)?;
            self.output.write(now)?;
            range.start += now.len() as u64;
            if range.is_empty() {
                self.unwritten.pop_front();
            }
        }
        Ok(())
    }

    /// Writes whatever waited for the last byte of the payload.
    fn end_payload(&mut self) -> Result<()> {
        match mem::replace(&mut self.payload, Payload::Copied) {
            Payload::Copied => {}
            Payload::Packed(bools) => self.write_data(&pack(&bools))?,
            Payload::Collected(head, bytes) => {
                let (spec, place, attributes) = *head;
                check_room(spec.buffer_lens().last().copied().unwrap_or(0), spec.byte_len())?;
                let tensor = split(spec, bytes)?;
                let (descriptor, buffers) = tensor::export(&tensor, &attributes)?;
                let lens: Vec<_> = buffers.iter().map(|buffer| buffer.len() as u64).collect();
                self.write_descriptor(descriptor, &lens, &place, &attributes)?;
                buffers.iter().try_for_each(|buffer| self.write_data(buffer))?;
            }
        }
        self.unwritten.clear();
        self.output.pad_to(self.end)
    }

    fn start_tensor(
        &mut self,
        spec: &TensorSpec,
        place: Place,
        attributes: &Attributes,
    ) -> Result<()> {
        self.missing = spec.byte_len();
        self.payload = match tensor::export_streamed(spec, attributes)? {
            Some((descriptor, lens)) => {
                self.write_descriptor(descriptor, &lens, &place, attributes)?;
                let is_packed = *spec.dtype() == DType::Bool && tensor::carried(spec)?.is_none();
                if is_packed { Payload::Packed(Vec::new()) } else { Payload::Copied }
            }
            None => {
                Payload::Collected(Box::new((spec.clone(), place, attributes.clone())), Vec::new())
            }
        };
        Ok(())
    }

    fn note_losses(&mut self, head: &Head) {
        let is_foreign =
            |(name, _): (&str, _)| !name.starts_with("hurray.") && !is_python_type(name);
        let extras = [
            ("names", self.footer.is_none() && head.key().is_some()),
            ("attributes", head.attributes().iter().any(is_foreign)),
            ("ties between weights (each name has its own copy)", head.tie().is_some()),
        ];
        self.losses.extend(extras.into_iter().filter_map(|(kind, has)| has.then_some(kind)));
    }

    fn close_full_composites(&mut self) {
        while self.open.pop_if(|open| open.parent.is_full()).is_some() {}
    }
}

/// The tensor whose payload is `bytes`.
fn split(spec: TensorSpec, bytes: Vec<u8>) -> Result<Tensor> {
    let mut rest = &bytes[..];
    let buffers = spec.buffer_lens().iter().map(|&len| {
        let buffer;
        (buffer, rest) = rest.split_at(len as usize);
        Buffer::copy_from(buffer)
    });
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    Ok(Tensor::new(spec, buffers)?)
}

impl Sink for Writer<'_> {
    fn write_head(&mut self, head: &Head, path: &ItemPath) -> Result<()> {
        let attributes = head.attributes();
        // Lists of numbers in the attributes are parsed, and a layout's parameters decoded.
        check_headroom(16 * head_bytes(head))?;
        self.prepare(attributes)?;
        self.note_losses(head);
        let parent = self.open.last_mut().map(|open| &mut open.parent);
        let place = Place::of(head, self.footer.is_some().then_some(path), parent.as_deref())?;
        if let Some(parent) = parent {
            parent.seen += 1;
        }
        match head.body() {
            Outline::Tensor(spec) => self.start_tensor(spec, place, attributes)?,
            Outline::Composite(rule, declared) => {
                if declared.is_none() {
                    self.output.hold()?;
                }
                let offset = self.output.position();
                let descriptor = export_head(rule, declared.unwrap_or(0), attributes)?;
                self.write_descriptor(descriptor, &[], &place, attributes)?;
                let name = place.name.clone();
                let parent = Parent { rule: rule.clone(), declared: *declared, seen: 0, name };
                self.open.push(Open { parent, head: (place, attributes.clone(), offset) });
            }
            _ => {
                return Err(cannot_hold("a value that is not a tensor")
                    .with_hint("choose tensors with --only"));
            }
        }
        self.close_full_composites();
        if self.missing == 0 { self.end_payload() } else { Ok(()) }
    }

    fn write_piece(&mut self, piece: &[u8]) -> Result<()> {
        self.missing = (self.missing.checked_sub(piece.len() as u64))
            .ok_or_else(|| error!(Misuse, "a payload is longer than its tensor"))?;
        match &mut self.payload {
            Payload::Copied => self.write_data(piece)?,
            Payload::Packed(bools) => {
                bools.extend(piece);
                let whole = bools.len() / 8 * 8;
                let bits = pack(bools.drain(..whole).as_slice());
                self.write_data(&bits)?;
            }
            Payload::Collected(_, bytes) => {
                bytes.try_reserve(piece.len()).map_err(std::io::Error::from)?;
                bytes.extend(piece);
            }
        }
        if self.missing == 0 { self.end_payload() } else { Ok(()) }
    }

    fn close_group(&mut self) -> Result<()> {
        let open = self.open.pop_if(|open| open.parent.declared.is_none());
        let Open { parent, head: (place, attributes, offset) } =
            open.ok_or_else(|| error!(Misuse, "no group of unknown length is open"))?;
        let descriptor = place.apply(export_head(&parent.rule, parent.seen, &attributes)?)?;
        self.output.rewrite(offset, &descriptor::encode(descriptor, &[], &attributes)?)?;
        self.close_full_composites();
        Ok(())
    }

    fn abort(&mut self, _: &str) {
        // A stream has no end mark, so one that stops between tensors would pass for whole.
        if self.output.is_holding() || self.unwritten.iter().all(Range::is_empty) {
            let _ = self.output.write_last(&hurray_core::MAGIC);
        }
    }

    fn warnings(&self) -> Vec<String> {
        let format = if self.footer.is_some() { "file" } else { "stream" };
        self.losses
            .iter()
            .map(|kind| format!("a Hurray {format} cannot hold {kind}; left out"))
            .collect()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.prepare(&Attributes::new())?;
        if !self.open.is_empty() {
            return Err(error!(Misuse, "a composite is still open"));
        }
        let (Some(footer), Some(options)) = (self.footer.take(), self.options) else {
            return Ok(());
        };
        self.output.write(&footer.encode(options, self.output.position())?)
    }
}
