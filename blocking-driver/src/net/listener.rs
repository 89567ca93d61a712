//! Accepts connections so that no stray or silent one can hold up another.

use std::collections::BTreeMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{io, mem, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::{Connection, NetOptions, Side};
use crate::{Error, ErrorKind, Owner, Result};

/// Past this many unfinished handshakes, the oldest is cut off.
const MAX_PENDING: usize = 256;

/// Listens for connections, and runs each one's handshake on a thread of its own.
#[derive(Debug)]
pub struct Listener<T = Connection> {
    address: SocketAddr,
    arrivals: Receiver<Result<T>>,
    shared: Arc<Shared>,
    socket: Weak<TcpListener>,
    owner: Owner,
}

#[derive(Debug)]
struct Shared {
    options: NetOptions,
    closed: AtomicBool,
    /// The sockets that are in their handshake, by order of arrival.
    pending: Mutex<BTreeMap<u64, TcpStream>>,
}

impl Listener {
    /// Binds `address`. Any but a loopback address needs a secret, or
    /// [`with_insecure`](NetOptions::with_insecure). With neither, only this user and root get in.
    pub fn bind(address: impl ToSocketAddrs, options: &NetOptions) -> Result<Self> {
        Self::bind_with(address, options, |connection| connection)
    }
}

impl<T> Listener<T> {
    /// As [`bind`](Listener::bind), for a protocol whose opening goes on after the handshake. `open`
    /// does that on the handshake's thread, and [`accept`](Self::accept) gives what it returns.
    pub fn bind_with(
        address: impl ToSocketAddrs,
        options: &NetOptions,
        open: impl Fn(Connection) -> T + Clone + Send + 'static,
    ) -> Result<Self>
    where
        T: Send + 'static,
    {
        let addresses: Vec<_> = address.to_socket_addrs()?.collect();
        let exposed = addresses.iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let Some(exposed) = exposed.filter(|_| options.trusts_only_own_user()) {
            let message = format!(
                "refusing to listen on {exposed} without a secret: it is not a loopback address"
            );
            return Err(Error::new(ErrorKind::Refused, message));
        }
        let socket = TcpListener::bind(&addresses[..]).map_err(|error| {
            Error::from(error).with_context(format!("cannot listen on {addresses:?}"))
        })?;
        let socket = Arc::new(socket);
        let shared = Arc::new(Shared {
            options: options.clone(),
            closed: false.into(),
            pending: Mutex::default(),
        });
        let (sender, arrivals) = crossbeam_channel::bounded(MAX_PENDING);
        let listener = Self {
            address: socket.local_addr()?,
            arrivals,
            shared: shared.clone(),
            socket: Arc::downgrade(&socket),
            owner: Owner::current(),
        };
        thread::Builder::new()
            .name("tensorwire-listen".into())
            .spawn(move || shared.serve(&socket, open, &sender))?;
        Ok(listener)
    }

    /// The address that was bound, with the port that the system chose for 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next handshake to end. One that failed gives [`ErrorKind::Refused`], which a
    /// server should note and then call this again. After [`close`](Self::close) it gives `Misuse`.
    pub fn accept(&self) -> Result<T> {
        self.accept_timeout(Duration::MAX)
    }

    /// As [`accept`](Self::accept), but gives [`ErrorKind::TimedOut`] if no handshake has ended
    /// within `timeout`. The listener goes on.
    pub fn accept_timeout(&self, timeout: Duration) -> Result<T> {
        self.owner.check("listener")?;
        self.arrivals.recv_timeout(timeout).map_err(|error| match error {
            RecvTimeoutError::Timeout => {
                Error::new(ErrorKind::TimedOut, format!("no one connected within {timeout:?}"))
            }
            RecvTimeoutError::Disconnected => {
                Error::new(ErrorKind::Misuse, "the listener is closed")
            }
        })?
    }

    /// Stops listening, as dropping does, and wakes a thread that waits in [`accept`](Self::accept).
    pub fn close(&self) {
        if self.owner.is_inherited() || self.shared.closed.swap(true, Ordering::SeqCst) {
            return;
        }
        lock(&self.shared.pending).values().for_each(cut_off);
        self.socket.upgrade().inspect(|socket| _ = stop_listening(socket));
    }
}

impl<T> Drop for Listener<T> {
    fn drop(&mut self) {
        self.close();
        if self.owner.is_inherited() {
            // Dropping the channel takes its locks, which a thread of the parent may have held.
            mem::forget(mem::replace(&mut self.arrivals, crossbeam_channel::never()));
        }
    }
}

impl Shared {
    fn serve<T: Send + 'static>(
        self: Arc<Self>,
        socket: &TcpListener,
        open: impl Fn(Connection) -> T + Clone + Send + 'static,
        arrivals: &Sender<Result<T>>,
    ) {
        for number in 0.. {
            let accepted = socket.accept();
            let mut pending = lock(&self.pending);
            if self.closed.load(Ordering::SeqCst) {
                return;
            }
            let started = accepted.and_then(|(stream, peer)| {
                pending.insert(number, stream.try_clone()?);
                let (shared, open, arrivals) = (self.clone(), open.clone(), arrivals.clone());
                thread::Builder::new()
                    .spawn(move || shared.greet(number, stream, peer, open, &arrivals))
            });
            if started.is_err() || pending.len() > MAX_PENDING {
                pending.pop_first().inspect(|(_, oldest)| cut_off(oldest));
            }
            drop(pending);
            if started.is_err() {
                // Out of descriptors or threads: trying again at once would only spin.
                thread::sleep(Duration::from_millis(10));
            }
        }
    }

    fn greet<T>(
        &self,
        number: u64,
        stream: TcpStream,
        peer: SocketAddr,
        open: impl FnOnce(Connection) -> T,
        arrivals: &Sender<Result<T>>,
    ) {
        let outcome = self.options.open(stream, Side::Listener).map(open);
        lock(&self.pending).remove(&number);
        match outcome {
            Ok(opened) => _ = arrivals.send(Ok(opened)),
            // Refusals are only news, so they may be lost rather than pile up.
            Err(error) => {
                let refusal = Error::new(ErrorKind::Refused, format!("refused {peer}: {error}"));
                _ = arrivals.try_send(Err(refusal.with_cause(error)));
            }
        }
    }
}

/// Wakes the thread in `accept`, and frees the port even if a forked child holds the socket too.
#[cfg(target_os = "linux")]
fn stop_listening(socket: &TcpListener) -> io::Result<()> {
    Ok(rustix::net::shutdown(socket, rustix::net::Shutdown::Both)?)
}

/// A connection is the one portable way to wake a thread from `accept`.
#[cfg(not(target_os = "linux"))]
fn stop_listening(socket: &TcpListener) -> io::Result<()> {
    use std::net::{Ipv4Addr, Ipv6Addr};

    let mut own = socket.local_addr()?;
    if own.ip().is_unspecified() {
        let is_ipv4 = own.is_ipv4();
        own.set_ip(if is_ipv4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    TcpStream::connect_timeout(&own, Duration::from_secs(1)).map(drop)
}

fn cut_off(stream: &TcpStream) {
    let _ = stream.shutdown(Shutdown::Both);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
