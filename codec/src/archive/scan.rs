//! Runs the streaming decoder over a window, with the option to step over payloads. Its rules and
//! its errors are thus those of any other reader.

use super::window::Window;
use crate::error::error;
use crate::wire::frame::{Prefix, SIGNATURE};
use crate::{Coding, Decoder, Event, Result};

pub(crate) struct Scan<'a> {
    pub(super) window: Window<'a>,
    pub(crate) decoder: Decoder,
    /// The offset of the frame whose prefix the last step took, if it took one.
    frame: Option<u64>,
    /// Takes each compressed block that is not stepped over.
    expanded: Vec<u8>,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(window: Window<'a>) -> Self {
        // Nothing large is allocated here before its frames have been found, so the decoder need not
        // refuse early by the length, and a cut gives the error that it would on a pipe.
        let mut limits = window.setting.limits;
        limits.input_len = None;
        Self {
            decoder: Decoder::new(limits).with_codings(),
            window,
            frame: None,
            expanded: Vec::new(),
        }
    }

    /// Takes one step, which must not come after the end.
    #[inline]
    pub(crate) async fn step(&mut self) -> Result<Option<Event<'_>>> {
        let (offset, wants) = (self.decoder.offset(), self.decoder.wants() as u64);
        let len = self.window.setting.len;
        if wants > len - offset {
            // Input too short for a header may still be told from a stream by its first bytes.
            let start = offset..len.min(offset + SIGNATURE.len() as u64);
            self.decoder.decode(&self.window.exactly(start).await?)?;
            self.decoder.finish((len - offset) as usize)?;
        }
        if let Some((Coding::Compress, len)) = self.decoder.wants_coded() {
            self.frame = None;
            self.expanded.resize(len, 0);
            let stored = self.window.at_least(offset, wants).await?;
            return self.decoder.expand(stored, &mut self.expanded).map(|_| None);
        }
        let at_frame = self.decoder.wants_prefix();
        let step = self.decoder.decode(self.window.at_least(offset, wants).await?)?;
        self.frame = (at_frame && step.consumed() > 0).then_some(offset);
        match step.into_event() {
            Some(Event::End(summary)) if summary.byte_len() < len => {
                Err(error!(TrailingBytes, "bytes follow the end of the stream")
                    .with_offset(summary.byte_len()))
            }
            event => Ok(event),
        }
    }

    /// Goes on to the end, over the tensors' blocks. Gives `false` if a cancel comes first.
    pub(super) async fn verify_frames(mut self) -> Result<bool> {
        loop {
            match self.step().await? {
                Some(Event::Cancel) => return Ok(false),
                Some(Event::End(_)) => return Ok(true),
                _ => {}
            }
            if self.decoder.wants_block() || self.decoder.wants_coded().is_some() {
                self.skip_frame().await?;
            }
        }
    }

    /// If the last step took a prefix, steps over that frame's blocks and returns the prefix, with
    /// how many of a tensor's bytes the frame stands for.
    pub(super) async fn skip_frame(&mut self) -> Result<Option<(Prefix<'_>, u64)>> {
        let Some(offset) = self.frame.take() else { return Ok(None) };
        let (header, len) = (self.window.header(offset).await?, self.window.setting.len);
        if header.end() - header.padding_len() as u64 > len {
            self.decoder.finish((len - self.decoder.offset()) as usize)?;
        }
        let left = self.decoder.payload_left();
        self.decoder.skip_blocks();
        Ok(Some((self.window.prefix(header).await?, left - self.decoder.payload_left())))
    }
}
