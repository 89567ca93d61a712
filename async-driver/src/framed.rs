//! The adapter for tokio-util's `Framed`.
//!
//! `Framed` has no notion of a stream's end and does not call its encoder on close, so the end is a
//! message. Payloads are copied through `Framed`'s buffers, which `Reader` and `Writer` avoid.

use std::task::Poll;

use bytes::{Buf, BytesMut};

use crate::{Encoder, Error, Inbox, Item, Limits, Output, Preamble, Result, Summary, WriteOptions};

/// The least and the most that `Framed` is asked to read at once.
const READ_BYTES: (usize, usize) = (8 << 10, 256 << 10);

/// What an [`ItemCodec`] yields and takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// A whole top-level item.
    Item(Item),
    /// The stream is complete. A message after it belongs to the next stream.
    End,
}

/// A tokio-util `Decoder` and `Encoder` of [`Message`]s.
///
/// Send [`Message::End`] before closing, or the reader will find the stream cut. Input that ends
/// anywhere but just after an `End` is an error.
///
/// ```
/// use futures_util::{SinkExt, TryStreamExt};
/// use tensorwire_async_driver::{Item, ItemCodec, Message, Value};
/// use tokio_util::codec::{FramedRead, FramedWrite};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> tensorwire_async_driver::Result<()> {
/// let step = Message::Item(Item::keyed("step", Value::from(7)));
/// let mut framed = FramedWrite::new(Vec::new(), ItemCodec::default());
/// framed.feed(step.clone()).await?;
/// framed.send(Message::End).await?;
///
/// let framed = FramedRead::new(&framed.get_ref()[..], ItemCodec::default());
/// assert_eq!(framed.try_collect::<Vec<_>>().await?, [step, Message::End]);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Default)]
pub struct ItemCodec {
    limits: Limits,
    options: WriteOptions,
    inbox: Inbox,
    /// `None` between streams.
    encoder: Option<Encoder>,
}

impl ItemCodec {
    /// Sets the limits of the streams that are read. Call it before any input is decoded.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, inbox: Inbox::new(limits), ..self }
    }

    /// Sets how streams are written. Options that are invalid fail the first message.
    #[must_use]
    pub fn with_options(self, options: WriteOptions) -> Self {
        Self { options, ..self }
    }

    /// The preamble of the stream that is being read, once it has come.
    pub fn preamble(&self) -> Option<&Preamble> {
        self.inbox.preamble()
    }

    /// What that stream came to, from its `End` until the next one begins.
    pub fn summary(&self) -> Option<Summary> {
        self.inbox.summary()
    }
}

impl tokio_util::codec::Decoder for ItemCodec {
    type Item = Message;
    type Error = Error;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Message>> {
        if self.summary().is_some() {
            if input.is_empty() {
                return Ok(None);
            }
            self.inbox = Inbox::new(self.limits);
        }
        let mut rest = &input[..];
        let item = self.inbox.poll_item_from(&mut rest);
        input.advance(input.len() - rest.len());
        Ok(match item? {
            Poll::Ready(Some(item)) => Some(Message::Item(item)),
            Poll::Ready(None) => {
                // What follows the stream is given back, for `Framed::into_parts`.
                let rest = std::mem::replace(input, self.inbox.unread().into());
                input.unsplit(rest);
                Some(Message::End)
            }
            Poll::Pending => {
                input.reserve(self.inbox.decoder().wants().clamp(READ_BYTES.0, READ_BYTES.1));
                None
            }
        })
    }

    // The default looks only at leftover input, so it would miss every cut.
    fn decode_eof(&mut self, input: &mut BytesMut) -> Result<Option<Message>> {
        match self.decode(input)? {
            None => self.inbox.advance(Ok(0)).map(|()| None),
            message => Ok(message),
        }
    }
}

/// An item that is refused is withdrawn, and the stream goes on.
impl tokio_util::codec::Encoder<Message> for ItemCodec {
    type Error = Error;

    fn encode(&mut self, message: Message, wire: &mut BytesMut) -> Result<()> {
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(Encoder::new(self.options.clone())?),
        };
        let encoded = match &message {
            Message::Item(item) => encode_item(encoder, item, wire),
            Message::End => encoder.finish().map(drop),
        };
        if encoded.is_err() {
            encoder.cancel()?;
        }
        append(&encoder.flush(), wire);
        if message == Message::End {
            self.encoder = None;
        }
        encoded
    }
}

fn encode_item(encoder: &mut Encoder, item: &Item, wire: &mut BytesMut) -> Result<()> {
    for part in item.walk() {
        for mut payload in encoder.begin_item(part)? {
            while !payload.is_empty() {
                let output = encoder.put(payload)?;
                append(&output, wire);
                payload = &payload[output.consumed()..];
            }
        }
    }
    Ok(())
}

fn append(output: &Output<'_>, wire: &mut BytesMut) {
    output.slices().iter().for_each(|slice| wire.extend_from_slice(slice));
}
