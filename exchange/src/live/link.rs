//! A connection between a subscriber and a publisher's rank: its greeting, frames and pings.
//!
//! One thread always reads and another writes, so neither end can hold up the other's signs of life.

use std::io::{self, BufReader, Read};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::check_headroom;
use tensorwire_blocking_driver::net::{Connection, Side};

use super::message::broken;
use crate::error::{Error, Result, error};
use crate::protocol::{MIN_TIMEOUT_MS, encode};
use crate::transport::Stream;
use crate::transport::sharing::Sharing;

const SIGNATURE: [u8; 4] = *b"TWLV";
const VERSION: u16 = 1;
/// A frame's length and CRC.
const HEADER: usize = 8;

/// What one end asks of the other.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(crate) struct Terms {
    pub(super) timeout_ms: u64,
    pub(super) max_message_bytes: u64,
}

/// What the writing half is to do.
pub(super) enum Next<M> {
    Send(M),
    /// Sleep, until the thread is unparked.
    Idle,
    HangUp,
}

pub(super) struct Link {
    /// The other end's address, for a log.
    pub(super) peer: SocketAddr,
    stream: Arc<dyn Stream>,
    ours: Terms,
    theirs: Terms,
}

impl Terms {
    pub(super) fn greeting(self) -> Result<Vec<u8>> {
        encode(&(SIGNATURE, VERSION, self))
    }

    pub(crate) fn from_greeting(mut bytes: &[u8]) -> Result<Self> {
        let stranger = || error!(Refused, "the other end is no publisher or subscriber");
        match <([u8; 4], u16)>::deserialize(&mut bytes) {
            Ok((SIGNATURE, VERSION)) => Self::try_from_slice(bytes)
                .ok()
                .filter(|terms| terms.timeout_ms >= MIN_TIMEOUT_MS)
                .ok_or_else(stranger),
            Ok((SIGNATURE, other)) => Err(error!(
                Refused,
                "the other end speaks version {other} of the protocol, not {VERSION}"
            )),
            _ => Err(stranger()),
        }
    }
}

impl Link {
    pub(super) fn new(
        connection: Connection,
        side: Side,
        ours: Terms,
        sharing: &Sharing,
    ) -> Result<Self> {
        let theirs = Terms::from_greeting(connection.greeting())?;
        let socket = connection.into_stream();
        let peer = socket.peer_addr().map_err(lost)?;
        let role = if side == Side::Dialer { "publisher" } else { "subscriber" };
        let stream = sharing.open(socket, side, format_args!("{role} {peer}")).map_err(lost)?;
        Ok(Self { peer, stream, ours, theirs })
    }

    /// Ends the link, and with it [`run`](Self::run), even if a forked child has the socket too.
    pub(super) fn cut(&self) {
        self.stream.cut();
    }

    /// Writes on this thread and reads on another, until either stops. `receive` gets each frame's
    /// length, and its message unless it is a ping.
    pub(super) fn run<In: BorshDeserialize, Out: BorshSerialize>(
        &self,
        mut receive: impl FnMut(usize, Option<In>) -> Result<()> + Send,
        mut next: impl FnMut() -> Next<Out>,
    ) -> Result<()> {
        let (writer, has_ended) = (thread::current(), AtomicBool::new(false));
        let mut read = || -> Result<()> {
            let (mut source, mut body) = (BufReader::new(&*self.stream), Vec::new());
            loop {
                let message = read_frame(&mut source, self.ours.max_message_bytes, &mut body)?;
                receive(HEADER + body.len(), message)?;
            }
        };
        let mut write = || {
            let period = Duration::from_millis(self.theirs.timeout_ms / 8);
            let (mut frame, mut last) = (Vec::new(), Instant::now());
            while !has_ended.load(Ordering::SeqCst) {
                let message = match (next(), period.checked_sub(last.elapsed())) {
                    (Next::HangUp, _) => break,
                    (Next::Idle, Some(left)) => {
                        thread::park_timeout(left);
                        continue;
                    }
                    (Next::Idle, None) => None,
                    (Next::Send(message), _) => Some(message),
                };
                self.send(message.as_ref(), &mut frame)?;
                last = Instant::now();
            }
            Ok(())
        };
        thread::scope(|scope| {
            let reader = thread::Builder::new().name("tensorwire-live".into());
            let reader = reader.spawn_scoped(scope, || {
                let outcome = read();
                has_ended.store(true, Ordering::SeqCst);
                self.cut();
                writer.unpark();
                outcome
            })?;
            let written = write();
            self.cut();
            let read = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            // Each half ends the other by cutting the link, so a broken link is the lesser news.
            match read {
                Err(error) if error.kind() == crate::ErrorKind::Disconnected => {
                    written.and(Err(error))
                }
                read => read,
            }
        })
    }

    /// Without a message, pings.
    pub(super) fn send(
        &self,
        message: Option<&impl BorshSerialize>,
        frame: &mut Vec<u8>,
    ) -> Result<()> {
        write_frame(message, frame)?;
        // A message that is too long goes as far as its header, so that both ends learn the cause.
        let fits = check_len((frame.len() - HEADER) as u64, self.theirs.max_message_bytes);
        let bytes = if fits.is_ok() { &frame[..] } else { &frame[..HEADER] };
        fits.and(self.stream.send(bytes).map_err(lost))
    }
}

pub(crate) fn write_frame(
    message: Option<&impl BorshSerialize>,
    frame: &mut Vec<u8>,
) -> Result<()> {
    frame.clear();
    frame.resize(HEADER, 0);
    if let Some(message) = message {
        frame.try_reserve(borsh::object_length(message)?).map_err(io::Error::from)?;
        message.serialize(frame)?;
    }
    let (header, body) = frame.split_at_mut(HEADER);
    let len = check_len(body.len() as u64, u32::MAX.into())? as u32;
    header.copy_from_slice([len, crc32fast::hash(body)].map(u32::to_le_bytes).as_flattened());
    Ok(())
}

/// Memory grows with the bytes that come, not with the length that is claimed.
pub(crate) fn read_frame<M: BorshDeserialize>(
    source: &mut impl Read,
    limit: u64,
    body: &mut Vec<u8>,
) -> Result<Option<M>> {
    let mut header = [[0; 4]; 2];
    source.read_exact(header.as_flattened_mut()).map_err(lost)?;
    let [len, crc] = header.map(u32::from_le_bytes);
    body.clear();
    if source.take(check_len(len.into(), limit)?).read_to_end(body).map_err(lost)? < len as usize {
        return Err(lost(io::ErrorKind::UnexpectedEof.into()));
    }
    if crc32fast::hash(body) != crc {
        return Err(error!(Damaged, "a message of {len} bytes fails its checksum"));
    }
    // A list grows by doubling as it is decoded.
    check_headroom(2 * u64::from(len))?;
    let decode = || borsh::from_slice(body).map_err(|_| broken("a message cannot be decoded"));
    (len > 0).then(decode).transpose()
}

fn check_len(len: u64, limit: u64) -> Result<u64> {
    match len <= limit {
        true => Ok(len),
        false => {
            Err(error!(OverLimit, "a message of {len} bytes is over its reader's limit of {limit}"))
        }
    }
}

fn lost(cause: io::Error) -> Error {
    let error = match cause.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            error!(TimedOut, "no sign of life within the time-out")
        }
        io::ErrorKind::UnexpectedEof => error!(Disconnected, "the connection was closed"),
        _ => error!(Disconnected, "connection failed: {cause}"),
    };
    error.with_cause(cause)
}
