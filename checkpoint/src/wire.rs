//! Streams in memory, an item at a time, and the tables of numbers that they hold.

use tensorwire_codec::{
    Decoder, Encoder, Event, Head, Layout, Limits, Output, Preamble, Result, Summary, TensorSpec,
    WriteOptions, check_headroom,
};

use crate::error::error;

/// Roughly the memory of a head and of the tables that list it.
const HEAD_BYTES: u64 = 1 << 10;

/// Writes a stream to memory, or to nowhere for the sake of its summary.
#[derive(Debug)]
pub(crate) struct Pen {
    encoder: Encoder,
    bytes: Option<Vec<u8>>,
}

impl Pen {
    pub(crate) fn keeping(preamble: Preamble) -> Result<Self> {
        let encoder = Encoder::new(WriteOptions::default().with_preamble(preamble))?;
        Ok(Self { encoder, bytes: Some(Vec::new()) })
    }

    pub(crate) fn discarding() -> Result<Self> {
        Ok(Self { encoder: Encoder::new(WriteOptions::default())?, bytes: None })
    }

    pub(crate) fn byte_len(&self) -> u64 {
        self.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)
    }

    pub(crate) fn head(&mut self, head: &Head) -> Result<()> {
        let long_value = self.encoder.begin(head)?;
        self.payload(long_value)
    }

    pub(crate) fn payload(&mut self, mut payload: &[u8]) -> Result<()> {
        loop {
            let output = self.encoder.put(payload)?;
            payload = &payload[output.consumed()..];
            keep(&mut self.bytes, &output)?;
            if payload.is_empty() {
                return Ok(());
            }
        }
    }

    pub(crate) fn close(&mut self) -> Result<()> {
        self.encoder.close_group()
    }

    /// Writes a tensor with the label, type and shape of `head`, whose buffer is `table`.
    pub(crate) fn table(&mut self, head: &Head, layout: &str, table: &[u8]) -> Result<()> {
        let spec = head.as_spec().expect("only a tensor has a table");
        self.head(&head.with_body(opaque(spec, layout, table.len())?))?;
        self.payload(table)
    }

    pub(crate) fn finish(mut self) -> Result<(Vec<u8>, Summary)> {
        let summary = self.encoder.finish()?;
        keep(&mut self.bytes, &self.encoder.flush())?;
        Ok((self.bytes.unwrap_or_default(), summary))
    }
}

fn keep(bytes: &mut Option<Vec<u8>>, output: &Output<'_>) -> Result<()> {
    let Some(bytes) = bytes else { return Ok(()) };
    output
        .slices()
        .iter()
        .try_for_each(|slice| reserve(bytes, slice.len()).map(|()| bytes.extend_from_slice(slice)))
}

/// `spec` in an extension layout whose one buffer has `len` bytes.
pub(crate) fn opaque(spec: &TensorSpec, layout: &str, len: usize) -> Result<TensorSpec> {
    let (name, buffer_lens) = (layout.into(), vec![len as u64]);
    spec.clone().with_layout(Layout::Extension { name, parameters: Vec::new(), buffer_lens })
}

/// One item of a stream, without its members.
pub(crate) struct Line {
    pub(crate) head: Head,
    pub(crate) payload: Vec<u8>,
    /// How many composites are around it.
    pub(crate) depth: usize,
}

/// Reads the stream that is all of `bytes`. Nothing after the first head is read unless that passes
/// `check_first`.
pub(crate) fn read(
    mut bytes: &[u8],
    limits: Limits,
    check_first: impl Fn(&Head) -> Result<()>,
) -> Result<(Preamble, Vec<Line>)> {
    let mut decoder = Decoder::new(limits.with_input_len(bytes.len() as u64));
    let (mut preamble, mut lines, mut depth) = (Preamble::default(), Vec::<Line>::new(), 0);
    while (1..=bytes.len()).contains(&decoder.wants()) {
        let step = decoder.decode(bytes)?;
        bytes = &bytes[step.consumed()..];
        match (step.into_event(), lines.last_mut()) {
            (Some(Event::Preamble(found)), _) => preamble = found,
            (Some(Event::Head(head)), last) => {
                last.map_or_else(|| check_first(&head), |_| Ok(()))?;
                check_headroom(HEAD_BYTES).and_then(|()| reserve(&mut lines, 1))?;
                lines.push(Line { head, payload: Vec::new(), depth });
                depth = decoder.depth();
            }
            (Some(Event::Block(block)), Some(Line { payload, .. })) => {
                check_headroom(block.len() as u64).and_then(|()| reserve(payload, block.len()))?;
                payload.extend_from_slice(block);
            }
            (Some(Event::Close), _) => depth = decoder.depth(),
            (Some(Event::Cancel), _) => return Err(error!(Damaged, "an item was withdrawn")),
            _ => {}
        }
    }
    decoder.finish(bytes.len())?;
    match bytes.len() {
        0 => Ok((preamble, lines)),
        len => Err(error!(TrailingBytes, "{len} bytes follow the stream's end")),
    }
}

pub(crate) fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    list.try_reserve(more).map_err(out_of_memory)
}

pub(crate) fn out_of_memory(cause: std::collections::TryReserveError) -> tensorwire_codec::Error {
    error!(OutOfMemory, "out of memory for the list of a checkpoint's items").with_cause(cause)
}

pub(crate) fn to_bytes(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    numbers.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub(crate) fn to_numbers(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
