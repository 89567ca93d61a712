//! `tensorwire send`
//!
//! One thread sends and another reads the reply, while the caller's waits for both. So a receiver's
//! failure is reported even while the input or the socket blocks.

use std::net::TcpStream;
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use tensorwire_blocking_driver::net::{NetOptions, connect};
use tensorwire_blocking_driver::{
    self as driver, ErrorKind, Head, Item, ItemPath, Summary, WriteOptions, Writer,
};
use tensorwire_convert::{self as convert, Input, Sink, Totals};

use crate::args::{CompressArgs, InputArgs};
use crate::failure::{Failure, Result};
use crate::link::{self, LINGER, LinkArgs, Outgoing, SECRET_VARIABLE};
use crate::progress::Bar;
use crate::show::{escaped, note};

const EXAMPLES: &str = "\
Examples:
  tensorwire send model.safetensors 127.0.0.1:7070
  tensorwire convert model.twr - --only '*.weight' | tensorwire send - 127.0.0.1:7070
  TENSORWIRE_SECRET=$(cat secret) tensorwire send model.twr HOST:7070";

/// Send a stream to `recv`, and wait until it is stored
///
/// Exits 0 only once the receiver has confirmed the stream's length and checksums. Both sides must
/// hold the same TENSORWIRE_SECRET, which one user needs only between machines.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// Where `recv` listens
    #[arg(value_name = "HOST:PORT", value_parser = link::address)]
    address: String,
    #[command(flatten)]
    compress: CompressArgs,
    #[command(flatten)]
    link: LinkArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let bar = Bar::new("sending");
        let progress = bar.clone();
        // The user has named the receiver, so it is the receiver that decides who may connect.
        let options = self.link.options().with_insecure(true);
        let compress = self.compress.choice() == Some(true);
        let sent = send(move || self.input.open(progress), &self.address, options, compress);
        bar.clear();
        note!("sent to {} and confirmed: {}", escaped(&self.address), sent?);
        Ok(())
    }
}

enum Event {
    Sent(Summary, Totals),
    Replied(Vec<Item>),
    /// The input is bad, and the receiver is being told.
    Aborting(Failure),
    Failed(Failure),
}

/// Sends the input that `open` gives, and waits for the receiver to confirm it.
pub(super) fn send(
    open: impl FnOnce() -> Result<Input> + Send + 'static,
    address: &str,
    options: NetOptions,
    compress: bool,
) -> Result<Totals> {
    let (events, next) = mpsc::channel();
    let address = address.to_owned();
    thread::Builder::new().spawn(move || {
        if let Err(failure) =
            open().and_then(|input| transmit(input, &address, &options, compress, &events))
        {
            let _ = events.send(Event::Failed(failure));
        }
    })?;

    let (mut sent, mut reply) = (None, None);
    while sent.is_none() || reply.is_none() {
        // After its reply a receiver has no more to say, so its silence would go unnoticed.
        let event = if reply.is_some() { next.recv_timeout(LINGER).ok() } else { next.recv().ok() };
        match event {
            Some(Event::Sent(summary, totals)) => sent = Some((summary, totals)),
            Some(Event::Replied(items)) => reply = Some(items),
            Some(Event::Aborting(failure)) => {
                let _ = next.recv_timeout(LINGER);
                return Err(failure);
            }
            Some(Event::Failed(failure)) => return Err(failure),
            None => break,
        }
    }
    match sent.zip(reply) {
        Some(((summary, totals), reply)) if reply == link::confirmation(summary) => Ok(totals),
        _ => {
            Err(Failure::new("the receiver's confirmation does not match the stream that was sent"))
        }
    }
}

fn transmit(
    input: Input,
    address: &str,
    options: &NetOptions,
    compress: bool,
    events: &Sender<Event>,
) -> Result {
    let items = input.into_items().map_err(Failure::from);
    let socket = match dial(address, options) {
        Ok(socket) => socket,
        Err(failure) => return Err(items.err().unwrap_or(failure)),
    };
    // A receiver that is slow to read still pings, so only its reply can tell of a stall.
    socket.set_write_timeout(None)?;
    let stream =
        items.as_ref().map_or_else(|_| WriteOptions::default(), |items| items.write_options());
    let mut sink = Socket {
        stream: Outgoing::start(&socket, stream.with_compression(compress))?,
        broken: false,
    };
    await_reply(socket, events.clone())?;

    let sent = items.and_then(|items| {
        let totals = items.copy_to(&mut sink)?;
        Ok(Event::Sent(sink.attempt(Writer::finish)?, totals))
    });
    match sent {
        Ok(sent) => _ = events.send(sent),
        // The reply breaks too, and says better why.
        Err(_) if sink.broken => {}
        Err(failure) => {
            let reason = failure.to_string();
            let _ = events.send(Event::Aborting(failure));
            sink.stream.abort(reason);
        }
    }
    Ok(())
}

fn dial(address: &str, options: &NetOptions) -> Result<TcpStream> {
    connect(address, options).map(|connection| connection.into_stream()).map_err(|error| {
        let cause = error.io_error().map(io::Error::kind);
        if cause == Some(io::ErrorKind::ConnectionRefused) {
            return Failure::new(error).with_hint("start `tensorwire recv` there first");
        }
        let failure = Failure::new(format!("cannot connect to {address}: {error}"));
        match error.kind() {
            ErrorKind::Refused => failure.with_hint(format!(
                "check that `tensorwire recv` listens there, with the same {SECRET_VARIABLE}"
            )),
            _ => failure,
        }
    })
}

fn await_reply(socket: TcpStream, events: Sender<Event>) -> io::Result<()> {
    let timeout = socket.read_timeout()?;
    let explain = move |error| {
        link::blame("the receiver", &error, timeout)
            .unwrap_or_else(|| Failure::new(format!("the receiver's reply: {error}")))
    };
    let event = move || {
        link::read_reply(socket).map_err(explain).map_or_else(Event::Failed, Event::Replied)
    };
    thread::Builder::new().spawn(move || _ = events.send(event())).map(drop)
}

/// The outgoing stream as a sink, which remembers whether a failure was the connection's.
struct Socket {
    stream: Outgoing,
    broken: bool,
}

impl Socket {
    fn attempt<T>(
        &mut self,
        action: impl FnOnce(&mut Writer<TcpStream>) -> driver::Result<T>,
    ) -> convert::Result<T> {
        let outcome = action(&mut self.stream.writer());
        Ok(outcome.inspect_err(|error| self.broken = error.io_error().is_some())?)
    }
}

impl Sink for Socket {
    fn write_head(&mut self, head: &Head, _: &ItemPath) -> convert::Result<()> {
        self.attempt(|writer| writer.write_head(head))
    }

    fn write_piece(&mut self, piece: &[u8]) -> convert::Result<()> {
        self.attempt(|writer| writer.write_payload(piece))
    }

    fn close_group(&mut self) -> convert::Result<()> {
        self.attempt(Writer::close_group)
    }

    fn cancel(&mut self) -> convert::Result<()> {
        self.attempt(Writer::cancel)
    }

    fn finish(mut self: Box<Self>) -> convert::Result<()> {
        self.attempt(Writer::finish).map(drop)
    }
}
