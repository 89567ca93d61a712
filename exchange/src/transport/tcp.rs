//! Links over TCP: one listener for each rank, and one connection for each pair that talks. A
//! connection within one machine then moves to [shared memory](super::sharing).

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorwire_blocking_driver as driver;
use tensorwire_blocking_driver::net::{self, Connection, Listener, NetOptions, Side};

use super::directory::{Card, Directory};
use super::sharing::Sharing;
use super::{Channel, Dial, Host, Stream, Transport};
use crate::error::{Error, ErrorKind, Result, error};
use crate::join::bind;
use crate::protocol::{Identity, Run};
use crate::threads::{lock, spawn};

/// The listener's last word in opening a link.
const KEPT: u8 = 1;
const DECLINED: u8 = 0;
/// How long an address may be silent if it is from a card that may be a leftover.
const PATIENCE_WITH_A_CARD: Duration = Duration::from_secs(3);

pub(crate) struct Tcp(Arc<Shared>);

struct Shared {
    identity: Identity,
    options: NetOptions,
    port: Port,
    directory: Directory,
    /// Strangers cannot fail a job, but the last one turned away may explain a missing rank.
    last_refusal: Mutex<Option<String>>,
}

/// Where a rank listens, which it does before it knows where the others are.
pub(crate) struct Port {
    listener: Listener<Result<Caller>>,
    sharing: Arc<Sharing>,
}

/// A rank that has dialled this one, and waits to hear whether the link is kept.
struct Caller {
    peer: usize,
    run: Run,
    channel: Channel,
}

impl Tcp {
    pub(crate) fn new(
        identity: Identity,
        options: NetOptions,
        port: Port,
        directory: Directory,
    ) -> Self {
        let last_refusal = Mutex::default();
        Self(Arc::new(Shared { identity, options, port, directory, last_refusal }))
    }

    /// Refuses to take the place in `folder` of a rank that is at work, unless this is its restart.
    pub(crate) fn check_vacant(folder: &Path, own: &Identity, options: &NetOptions) -> Result<()> {
        let Ok(card) = Card::find(folder, own, own.rank) else { return Ok(()) };
        let answer = net::connect(&*card.address, &wary(options, own)).map(drop);
        if answer.is_err_and(|fault| fault.kind() != driver::ErrorKind::Refused) || !card.is_alive()
        {
            return Ok(());
        }
        own.check(&card.identity, own.rank)?;
        let error = error!(
            Refused,
            "a running job has this rank and this name already: give each job its own folder, or \
             its own name with TENSORWIRE_JOB"
        );
        Err(error.with_file(card.path).at(own.rank))
    }
}

impl Transport for Tcp {
    fn serve(&self, host: Arc<dyn Host>) -> Result<()> {
        let this = self.0.clone();
        Ok(spawn("tw-accept".into(), move || {
            loop {
                let outcome = match this.port.listener.accept() {
                    Ok(caller) => caller.map(|caller| caller.answer(&host)),
                    Err(fault) if fault.kind() == driver::ErrorKind::Refused => Err(fault.into()),
                    Err(_closed) => return,
                };
                // A rank whose job has failed gives way to a new one.
                if let (Err(refusal), false) = (outcome, host.has_failed()) {
                    *lock(&this.last_refusal) = Some(refusal.to_string());
                    this.directory.touch(&this.identity);
                }
            }
        })?)
    }

    fn dial(&self, peer: usize, run: Run) -> Result<Dial> {
        let error = match self.0.find_and_open(peer, run) {
            Ok(dial) => return Ok(dial),
            Err(error) => error,
        };
        if error.is_own_shortage() {
            let cause = error.io_cause().map_or(String::new(), ToString::to_string);
            let own = self.0.identity.rank;
            return Err(error!(Io, "cannot dial rank {peer}: {cause}").with_cause(error).at(own));
        }
        let io_kind = error.io_cause().map(io::Error::kind);
        let error = match &*lock(&self.0.last_refusal) {
            Some(refusal) if error.kind() != ErrorKind::Refused => {
                error.noting(format_args!("earlier, {refusal}"))
            }
            _ => error,
        };
        Ok(match io_kind {
            Some(io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => Dial::Absent(error),
            _ => Dial::Failed(error),
        })
    }

    fn close(&self, ended_well: bool) {
        // After a failure, a restart may have replaced the card already.
        if ended_well {
            self.0.directory.withdraw(&self.0.identity);
        }
        self.0.port.listener.close();
    }
}

impl Shared {
    fn find_and_open(&self, peer: usize, run: Run) -> Result<Dial> {
        let card = match &self.directory {
            Directory::List(list) => return self.open(&list[peer], &self.options, peer, run),
            Directory::Folder(folder) => Card::find(folder, &self.identity, peer)?,
        };
        if run != Run::JOINING {
            return self.open(&card.address, &self.options, peer, run);
        }
        self.open(&card.address, &wary(&self.options, &self.identity), peer, run).map_err(|error| {
            if error.kind() != ErrorKind::Refused || error.is_own_shortage() || card.is_alive() {
                return error;
            }
            card.leftover(&self.identity)
                .noting(format_args!("at its address: {}", error.message()))
        })
    }

    fn open(&self, address: &str, options: &NetOptions, peer: usize, run: Run) -> Result<Dial> {
        let on_link = |fault: driver::Error| Error::on_link(peer, &fault);
        let connection = net::connect(address, options).map_err(on_link)?;
        let peer_timeout = self.identity.check_greeting(connection.greeting(), peer)?;
        let ask = |socket: TcpStream| -> io::Result<_> {
            socket.set_read_timeout(Some(self.identity.timeout()))?;
            socket.set_write_timeout(Some(self.identity.timeout()))?;
            let stream =
                self.port.sharing.open(socket, Side::Dialer, format_args!("rank {peer}"))?;
            let mut verdict = [0];
            stream.send(&run.0.to_le_bytes())?;
            (&*stream).read_exact(&mut verdict)?;
            Ok((verdict == [KEPT]).then_some(Channel { stream, peer_timeout }))
        };
        let kept = ask(connection.into_stream()).map_err(|cause| on_link(cause.into()))?;
        Ok(kept.map_or(Dial::Declined, Dial::Open))
    }
}

impl Port {
    pub(crate) fn bind(
        address: &str,
        own: &Identity,
        options: &NetOptions,
        sharing: Arc<Sharing>,
    ) -> Result<Self> {
        let (own, shared) = (own.clone(), sharing.clone());
        let listener = bind(address, options, move |it| Caller::new(it, &own, &shared))?;
        Ok(Self { listener, sharing })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.listener.local_addr()
    }
}

impl Caller {
    fn new(connection: Connection, own: &Identity, sharing: &Sharing) -> Result<Self> {
        let peer = Identity::from_greeting(&mut connection.greeting())?.rank;
        let peer_timeout = own.check_greeting(connection.greeting(), peer)?;
        if peer == own.rank {
            return Err(error!(Refused, "another process claimed to be rank {peer}"));
        }
        let (socket, mut run) = (connection.into_stream(), [0; 8]);
        let stream = sharing.open(socket, Side::Listener, format_args!("rank {peer}"))?;
        (&*stream).read_exact(&mut run)?;
        Ok(Self {
            peer,
            run: Run(u64::from_le_bytes(run)),
            channel: Channel { stream, peer_timeout },
        })
    }

    fn answer(self, host: &Arc<dyn Host>) {
        let admitted = host.admit(self.peer, self.run);
        // If this fails, so will the link's first read, which names the rank.
        let _ = self.channel.stream.send(&[if admitted { KEPT } else { DECLINED }]);
        if admitted {
            host.clone().attach(self.peer, self.channel);
        }
    }
}

fn wary(options: &NetOptions, own: &Identity) -> NetOptions {
    options.clone().with_timeout(own.timeout().min(PATIENCE_WITH_A_CARD))
}

impl Stream for TcpStream {
    fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        Read::read_vectored(&mut &*self, buffers)
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Write::write_vectored(&mut &*self, slices)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn cut(&self) {
        let _ = self.shutdown(Shutdown::Both);
    }
}
