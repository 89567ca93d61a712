//! Moves a TCP connection that has passed the handshake to shared memory, where both ends can and
//! want to; `spec/shared-memory.md` defines how.
//!
//! The ends wait for each other only on that connection, and it serves on if either of them cannot
//! set the memory up. So only a fault of the connection itself is an error here.

#[cfg(target_os = "linux")]
mod gauge;
#[cfg(target_os = "linux")]
mod meeting;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use tensorwire_blocking_driver::net::Side;
use tracing::debug;

use super::Stream;
use crate::error::{Result, error};

const VARIABLE: &str = "TENSORWIRE_SHARED_MEMORY";
/// Bounds the memory of a rank, publisher or subscriber that has many peers on its machine.
const MAX_LINKS: usize = 16;
const YES: u8 = 1;
const NO: u8 = 0;

/// Whether one rank, publisher or subscriber shares memory, and with how many peers at present.
pub(crate) struct Sharing {
    is_on: bool,
    seats: Seat,
}

/// Each link in shared memory holds a clone, so that they can be counted.
type Seat = Arc<()>;

/// How to reach the dialer, and to prove to it that the caller is the other end of its connection.
#[derive(Clone, Copy, borsh::BorshSerialize, borsh::BorshDeserialize)]
struct Invitation {
    name: u128,
    token: u128,
}

/// The connection's ports as the dialer sees them, its own first, and its invitation.
type Offer = ([u16; 2], Invitation);

/// A stream in shared memory, or why there is none.
type Attempt = io::Result<Arc<dyn Stream>>;

impl Sharing {
    /// Without a `wish` the environment decides, and the default is on.
    pub(crate) fn new(wish: Option<bool>) -> Result<Arc<Self>> {
        let is_on = wish.map_or_else(|| parse(std::env::var_os(VARIABLE)), Ok)?;
        Ok(Arc::new(Self { is_on, seats: Seat::default() }))
    }

    /// The stream that carries the link to `peer` from here on. It has the time-outs of `socket`.
    pub(crate) fn open(
        &self,
        socket: TcpStream,
        side: Side,
        peer: impl Display,
    ) -> io::Result<Arc<dyn Stream>> {
        let attempt = match side {
            Side::Dialer => self.offer(&socket)?,
            Side::Listener => self.answer(&socket)?,
        };
        match &attempt {
            Ok(_) => debug!("reaching {peer} through shared memory"),
            Err(cause) => debug!("reaching {peer} over TCP, and not shared memory: {cause}"),
        }
        Ok(attempt.unwrap_or_else(|_| Arc::new(socket)))
    }

    fn offer(&self, mut socket: &TcpStream) -> io::Result<Attempt> {
        let (seat, host) = match self.seat(socket).and_then(|it| Ok((it, meeting::Host::new()?))) {
            Ok(ready) => ready,
            Err(cause) => return tell(socket, Err(cause)),
        };
        let offer: Offer = (ports(socket)?, host.invitation());
        socket.write_all(&borsh::to_vec(&(YES, offer))?)?;
        match hear(socket)? {
            Ok(()) => tell(socket, host.receive(seat, socket)),
            Err(cause) => Ok(Err(cause)),
        }
    }

    fn answer(&self, mut socket: &TcpStream) -> io::Result<Attempt> {
        if let Err(cause) = hear(socket)? {
            return Ok(self.seat(socket).and(Err(cause)));
        }
        let mut offer = [0; 36];
        socket.read_exact(&mut offer)?;
        let ([far, near], invitation): Offer = borsh::from_slice(&offer)?;
        let attempt = self.seat(socket).and_then(|seat| match ports(socket)? == [near, far] {
            true => meeting::visit(invitation, seat, socket),
            // Whoever has put a tunnel in between means the bytes to pass through it.
            false => Err(io::Error::other("the connection is relayed")),
        });
        match tell(socket, attempt)? {
            Ok(stream) => Ok(hear(socket)?.map(|()| stream)),
            declined => Ok(declined),
        }
    }

    /// Takes a place among the links in shared memory, if `socket` may have one.
    fn seat(&self, socket: &TcpStream) -> io::Result<Seat> {
        let [near, far] =
            [socket.local_addr()?, socket.peer_addr()?].map(|it| it.ip().to_canonical());
        let seat = self.seats.clone();
        if !self.is_on {
            Err(io::Error::other("it is turned off"))
        } else if near != far && !far.is_loopback() {
            Err(io::Error::other("the other end is on another host"))
        } else if Arc::strong_count(&seat) > 1 + MAX_LINKS {
            Err(io::Error::other(format!("{MAX_LINKS} links have it already")))
        } else {
            Ok(seat)
        }
    }
}

fn ports(socket: &TcpStream) -> io::Result<[u16; 2]> {
    Ok([socket.local_addr()?.port(), socket.peer_addr()?.port()])
}

/// Tells the other end whether this end's step has succeeded.
fn tell(mut socket: &TcpStream, attempt: Attempt) -> io::Result<Attempt> {
    socket.write_all(&[if attempt.is_ok() { YES } else { NO }]).map(|()| attempt)
}

/// Hears whether the other end's step has succeeded.
fn hear(mut socket: &TcpStream) -> io::Result<io::Result<()>> {
    let mut word = [0];
    socket.read_exact(&mut word)?;
    match word {
        [YES] => Ok(Ok(())),
        [NO] => Ok(Err(io::Error::other("the other end declined"))),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the other end broke the protocol")),
    }
}

fn parse(setting: Option<OsString>) -> Result<bool> {
    match setting.unwrap_or_default() {
        it if it.is_empty() || it == "1" => Ok(true),
        it if it == "0" => Ok(false),
        other => Err(error!(Invalid, "{VARIABLE} is {other:?}, not 0 or 1")),
    }
}

#[cfg(not(target_os = "linux"))]
mod meeting {
    use super::{Attempt, Invitation, Seat, TcpStream, io};

    pub(super) enum Host {}

    impl Host {
        pub(super) fn new() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(super) fn invitation(&self) -> Invitation {
            match *self {}
        }

        pub(super) fn receive(self, _: Seat, _: &TcpStream) -> Attempt {
            match self {}
        }
    }

    pub(super) fn visit(_: Invitation, _: Seat, _: &TcpStream) -> Attempt {
        Err(io::ErrorKind::Unsupported.into())
    }
}
