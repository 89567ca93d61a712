//! The connection between `send` and `recv`, which carries one stream each way.
//!
//! The sender's stream is the data. The receiver's is the reply: once the data is stored, it holds
//! that stream's length and chain value. A side that fails aborts its own stream with the reason.
//! Both sides ping, so silence means a stall, however slow their disks and pipes are.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use tensorwire_blocking_driver::net::NetOptions;
use tensorwire_blocking_driver::{
    Error, ErrorKind, Item, Key, Limits, Reader, Result, Summary, Value, WriteOptions, Writer,
};

use crate::failure::Failure;

pub(crate) const SECRET_VARIABLE: &str = "TENSORWIRE_SECRET";

/// How long a side that has aborted waits for the other to hang up. Closing a socket with unread
/// bytes resets it, which can destroy the reason on its way.
pub(crate) const LINGER: Duration = Duration::from_secs(5);

/// Short, because the other side's time-out is not known.
const PING_INTERVAL: Duration = Duration::from_millis(200);

/// The flags that `send` and `recv` share.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct LinkArgs {
    /// Give up when the other side has been silent this long; 0 waits for ever
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    timeout: Duration,
}

impl LinkArgs {
    pub(crate) fn options(self) -> NetOptions {
        let secret = std::env::var_os(SECRET_VARIABLE).unwrap_or_default();
        NetOptions::default()
            .with_secret(secret.into_encoded_bytes())
            .with_timeout((!self.timeout.is_zero()).then_some(self.timeout))
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, such as 30 or 1.5")
}

/// Checks an address's form, so that a slip is wrong usage and not a failed look-up.
pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected HOST:PORT, such as 127.0.0.1:7070 or [::1]:7070"),
    }
}

/// This side's stream. It is pinged until it ends or is dropped.
#[derive(Debug)]
pub(crate) struct Outgoing(Arc<Mutex<Writer<TcpStream>>>);

impl Outgoing {
    pub(crate) fn start(socket: &TcpStream, options: WriteOptions) -> Result<Self> {
        let writer = Arc::new(Mutex::new(Writer::with_options(socket.try_clone()?, options)?));
        let alive = Arc::downgrade(&writer);
        thread::Builder::new().spawn(move || {
            while Weak::upgrade(&alive).is_some_and(|writer| Self(writer).writer().ping().is_ok()) {
                thread::sleep(PING_INTERVAL);
            }
        })?;
        Ok(Self(writer))
    }

    pub(crate) fn writer(&self) -> MutexGuard<'_, Writer<TcpStream>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the other side why this one stops, if it can still hear.
    pub(crate) fn abort(self, reason: impl ToString) {
        let mut writer = self.writer();
        let _ = writer.abort(&reason.to_string());
        let _ = writer.get_ref().shutdown(Shutdown::Write);
    }

    /// Completes the reply to a stream that has been stored.
    pub(crate) fn confirm(self, stored: Summary) -> Result<()> {
        let mut writer = self.writer();
        confirmation(stored).iter().try_for_each(|item| writer.write_item(item))?;
        writer.finish().map(drop)
    }
}

/// The items of the reply to a stream.
pub(crate) fn confirmation(stream: Summary) -> [Item; 2] {
    [("length", stream.byte_len()), ("chain", stream.chain())]
        .map(|(key, number)| Item::keyed(key, Value::from(number)))
}

/// Reads the whole reply, keeping only the items that this version knows.
pub(crate) fn read_reply(socket: TcpStream) -> Result<Vec<Item>> {
    let mut known = [("length", None), ("chain", None)];
    for item in Reader::with_limits(socket, Limits::default().with_max_item_bytes(1 << 20)) {
        let item = item?;
        let key = item.key().and_then(Key::as_str);
        if let Some((_, slot)) = known.iter_mut().find(|(name, _)| Some(*name) == key) {
            *slot = Some(item);
        }
    }
    Ok(known.into_iter().filter_map(|(_, item)| item).collect())
}

/// Says what became of `peer`, if that is what an error in reading its stream means.
pub(crate) fn blame(peer: &str, error: &Error, timeout: Option<Duration>) -> Option<Failure> {
    use std::io::ErrorKind::{ConnectionAborted, ConnectionReset};

    let place = error.path().map(|path| format!(", in '{path}'")).unwrap_or_default();
    let lost = || Failure::new(format!("{peer} closed the connection before the end{place}"));
    match error.kind() {
        ErrorKind::Aborted => Some(Failure::new(error.message().replacen("the writer", peer, 1))),
        ErrorKind::TimedOut => {
            let silence = timeout.unwrap_or_default();
            let failure = format!("timed out: {peer} has been silent for {silence:?}{place}");
            Some(Failure::new(failure).with_hint("--timeout sets how long to wait"))
        }
        ErrorKind::Empty | ErrorKind::Truncated | ErrorKind::TornComposite => Some(lost()),
        _ => {
            let cause = error.io_error()?.kind();
            matches!(cause, ConnectionReset | ConnectionAborted).then(lost)
        }
    }
}
