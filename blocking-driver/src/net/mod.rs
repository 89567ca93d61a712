//! TCP connections on which both ends have proved a shared secret, or without one belong to the
//! same user of one machine.
//!
//! The handshake keeps strangers from connecting. It neither encrypts nor authenticates what
//! follows; for that, wrap the stream in TLS.
//!
//! ```
//! use tensorwire_blocking_driver::net::{Listener, NetOptions, connect};
//! use tensorwire_blocking_driver::{Item, Reader, Value, Writer};
//!
//! let options = NetOptions::default().with_secret("correct horse");
//! let listener = Listener::bind("127.0.0.1:0", &options)?;
//! let mut writer = Writer::new(connect(listener.local_addr(), &options)?.into_stream());
//! writer.write_item(&Item::keyed("step", Value::from(7)))?;
//! writer.finish()?;
//!
//! let mut reader = Reader::new(listener.accept()?.into_stream());
//! assert_eq!(reader.read_item()?, Some(Item::keyed("step", Value::from(7))));
//! # Ok::<(), tensorwire_blocking_driver::Error>(())
//! ```

mod handshake;
mod listener;
mod peer;
#[cfg(target_os = "linux")]
mod socket_table;

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;
use std::{fmt, io};

pub use handshake::{Side, handshake};
pub use listener::Listener;
#[cfg(target_os = "linux")]
pub use socket_table::is_own_user;

use crate::{Error, Result};

/// How connections are made and guarded.
#[derive(Clone)]
pub struct NetOptions {
    secret: Vec<u8>,
    greeting: Vec<u8>,
    timeout: Option<Duration>,
    insecure: bool,
}

impl Default for NetOptions {
    fn default() -> Self {
        Self {
            secret: Vec::new(),
            greeting: Vec::new(),
            timeout: Some(Duration::from_secs(60)),
            insecure: false,
        }
    }
}

impl NetOptions {
    /// Sets the secret that both ends must hold. An empty one is none.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<Vec<u8>>) -> Self {
        Self { secret: secret.into(), ..self }
    }

    /// Sets up to 65,535 bytes that tell the other end who this is. They travel in the clear, but
    /// the proof covers them.
    #[must_use]
    pub fn with_greeting(self, greeting: impl Into<Vec<u8>>) -> Self {
        Self { greeting: greeting.into(), ..self }
    }

    /// Sets how long a connect, read or write may go without progress. The default is 60 seconds,
    /// and `None` is for ever.
    #[must_use]
    pub fn with_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: timeout.into(), ..self }
    }

    /// With `true`, anyone may be at the other end although there is no secret, and a listener may
    /// bind any address. Otherwise it must be loopback, and the other end this user or root. Only
    /// Linux tells whose a socket is, so other systems need this or a secret.
    #[must_use]
    pub fn with_insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Whether a secret has been set.
    pub fn has_secret(&self) -> bool {
        !self.secret.is_empty()
    }

    fn trusts_only_own_user(&self) -> bool {
        !self.has_secret() && !self.insecure
    }

    fn open(&self, stream: TcpStream, side: Side) -> Result<Connection> {
        // Writers batch for themselves, and a flush should leave at once.
        stream.set_nodelay(true)?;
        stream.set_read_timeout(self.timeout)?;
        stream.set_write_timeout(self.timeout)?;
        let greeting = handshake::handshake_if(&mut &stream, side, self, || {
            if self.trusts_only_own_user() { peer::check_user(&stream, side) } else { Ok(()) }
        })?;
        Ok(Connection { stream, greeting })
    }
}

impl fmt::Debug for NetOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NetOptions")
            .field("has_secret", &self.has_secret())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// A TCP connection that has passed the handshake, with its time-outs set.
#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    greeting: Vec<u8>,
}

impl Connection {
    /// What the other end gave to [`NetOptions::with_greeting`].
    pub fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    /// The socket, for a reader or writer.
    pub fn into_stream(self) -> TcpStream {
        self.stream
    }
}

/// Connects to a [`Listener`], trying each of the addresses that `address` stands for.
pub fn connect(address: impl ToSocketAddrs, options: &NetOptions) -> Result<Connection> {
    let mut failure =
        Error::from(io::Error::new(io::ErrorKind::InvalidInput, "the address names no host"));
    for address in address.to_socket_addrs()? {
        let dialled = match options.timeout {
            Some(timeout) => TcpStream::connect_timeout(&address, timeout),
            None => TcpStream::connect(address),
        };
        match dialled {
            Ok(stream) => return options.open(stream, Side::Dialer),
            Err(error) => {
                failure = Error::from(error).with_context(format!("cannot connect to {address}"));
            }
        }
    }
    Err(failure)
}
