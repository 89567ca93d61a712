//! `tensorwire recv`

use std::io::Read;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::net::Listener;
use tensorwire_blocking_driver::{ErrorKind, WriteOptions};
use tensorwire_convert::{ConvertOptions, Input, Totals};

use crate::args::{LimitArgs, OutputArgs};
use crate::failure::{Failure, Result};
use crate::link::{self, LINGER, LinkArgs, Outgoing, SECRET_VARIABLE};
use crate::progress::Bar;
use crate::show::{escaped, note, warn};

const MAX_WARNINGS: usize = 100;

const EXAMPLES: &str = "\
Examples:
  tensorwire recv --listen 127.0.0.1:7070 model.twr
  TENSORWIRE_SECRET=$(cat secret) tensorwire recv --listen 0.0.0.0:7070 model.safetensors";

/// Take one stream from `send`, store it, and confirm it
///
/// Prints `listening on HOST:PORT` to standard error, and waits for a sender that holds the same
/// TENSORWIRE_SECRET. Without one it listens only on loopback, and admits only this user and root.
/// Nothing is encrypted.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The HOST:PORT to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = link::address)]
    listen: String,
    #[command(flatten)]
    output: OutputArgs,
    /// Do without a secret on any address, so that anyone who can connect can write OUT
    #[arg(long)]
    insecure: bool,
    /// Give up if no sender has come within this long; 0 waits for ever
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = link::seconds)]
    wait: Duration,
    #[command(flatten)]
    link: LinkArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        self.output.check()?;
        let options = self.link.options().with_insecure(self.insecure);
        let listener =
            Listener::bind(&self.listen, &options).map_err(|error| match error.kind() {
                ErrorKind::Refused => Failure::new(error)
                    .with_hint(format!("set {SECRET_VARIABLE} on both sides, or pass --insecure")),
                _ => Failure::new(error),
            })?;
        note!("listening on {}", listener.local_addr());
        let wait = if self.wait.is_zero() { Duration::MAX } else { self.wait };
        let sender = first_sender(listener, wait)?;
        let totals = receive(sender, &self.output, self.limits, Bar::new("receiving"))?;
        note!("received {}: {totals}", escaped(self.output.output.display()));
        Ok(())
    }
}

/// Stores a sender's stream, and answers it.
pub(super) fn receive(
    socket: TcpStream,
    output: &OutputArgs,
    limits: LimitArgs,
    bar: Bar,
) -> Result<Totals> {
    let timeout = socket.read_timeout()?;
    let reply = Outgoing::start(&socket, WriteOptions::default())?;
    let input = Input::connection("the sender's stream", socket.try_clone()?);
    let input = input.with_limits(limits.limits()).with_progress(bar);
    let stored = match output.store(input, ConvertOptions::default()) {
        Ok(stored) => stored,
        Err(error) => {
            let blamed = link::blame("the sender", error.cause(), timeout);
            let still_sending = blamed.is_none();
            let failure = blamed.unwrap_or_else(|| error.into());
            reply.abort(&failure);
            if still_sending {
                drain(socket);
            }
            return Err(failure);
        }
    };
    stored.warnings.iter().for_each(warn);
    if let Err(error) = reply.confirm(stored.read.expect("a connection is read to its end frame")) {
        warn(format!("the stream is stored, but the sender could not be told: {error}"));
    }
    Ok(stored.totals)
}

/// The first connection that passes the handshake.
pub(super) fn first_sender(listener: Listener, wait: Duration) -> Result<TcpStream> {
    let start = Instant::now();
    // The warnings are few, so that strangers cannot fill a log, or a pipe that nobody reads.
    let mut warnings = 0..MAX_WARNINGS;
    loop {
        match listener.accept_timeout(wait.saturating_sub(start.elapsed())) {
            Ok(connection) => return Ok(connection.into_stream()),
            Err(error) if error.kind() == ErrorKind::Refused => {
                _ = warnings.next().map(|_| warn(error))
            }
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                return Err(Failure::new(format!("timed out: no sender came within {wait:?}")));
            }
            Err(error) => return Err(Failure::new(error)),
        }
    }
}

/// Discards what arrives until the sender hangs up, or [`LINGER`] has passed.
fn drain(mut socket: TcpStream) {
    let (start, mut scrap) = (Instant::now(), vec![0; 64 << 10]);
    let _ = socket.set_read_timeout(Some(LINGER));
    while start.elapsed() < LINGER && socket.read(&mut scrap).is_ok_and(|len| len > 0) {}
}
