//! Links over TCP: one listener for each rank, and one connection for each pair that talks.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use tensorwire_blocking_driver as driver;
use tensorwire_blocking_driver::net::{self, Connection, Listener, NetOptions};

use super::{Channel, Dial, Stream, Transport};
use crate::join::Directory;
use crate::node::{Node, lock, spawn};
use crate::protocol::Identity;
use crate::{Error, ErrorKind, Result};

/// The listener's last word in opening a link.
const KEPT: u8 = 1;
const DECLINED: u8 = 0;

pub(crate) struct Tcp {
    identity: Identity,
    options: NetOptions,
    listener: Arc<Listener>,
    directory: Directory,
    /// Strangers cannot fail a job, but the last one turned away may explain a missing rank.
    last_refusal: Arc<Mutex<Option<String>>>,
}

impl Tcp {
    pub(crate) fn new(
        identity: Identity,
        options: NetOptions,
        listener: Listener,
        directory: Directory,
    ) -> Self {
        let (listener, last_refusal) = (Arc::new(listener), Arc::default());
        Self { identity, options, listener, directory, last_refusal }
    }

    fn try_dial(&self, peer: usize) -> Result<Dial> {
        let address = self.directory.address(&self.identity, peer)?;
        let on_link = |fault: driver::Error| Error::on_link(peer, &fault);
        let connection = net::connect(&*address, &self.options).map_err(on_link)?;
        let greeting = connection.greeting().to_vec();
        let socket = Arc::new(connection.into_stream());
        let channel = Channel::new(socket.clone(), &self.identity, peer, &greeting)?;
        let mut verdict = [0];
        (&*socket).read_exact(&mut verdict).map_err(|cause| on_link(cause.into()))?;
        Ok(if verdict == [KEPT] { Dial::Open(channel) } else { Dial::Declined })
    }
}

impl Transport for Tcp {
    fn serve(&self, node: &Arc<Node>) -> Result<()> {
        let (node, listener) = (node.clone(), self.listener.clone());
        let last_refusal = self.last_refusal.clone();
        Ok(spawn("tw-accept".into(), move || {
            loop {
                let outcome = match listener.accept() {
                    Ok(connection) => answer(&node, connection),
                    Err(fault) if fault.kind() == driver::ErrorKind::Refused => Err(fault.into()),
                    Err(_closed) => return,
                };
                if let Err(refusal) = outcome {
                    *lock(&last_refusal) = Some(refusal.to_string());
                }
            }
        })?)
    }

    fn dial(&self, peer: usize) -> Result<Dial> {
        Ok(self.try_dial(peer).unwrap_or_else(|error| match &*lock(&self.last_refusal) {
            Some(refusal) if error.kind() != ErrorKind::Refused => {
                Dial::Failed(error.noting(format_args!("earlier, {refusal}")))
            }
            _ => Dial::Failed(error),
        }))
    }

    fn close(&self, ended_well: bool) {
        self.directory.withdraw(&self.identity, ended_well);
        self.listener.close();
    }
}

fn answer(node: &Arc<Node>, connection: Connection) -> Result<()> {
    let greeting = connection.greeting().to_vec();
    let peer = Identity::from_greeting(&mut &greeting[..])?.rank;
    let socket = Arc::new(connection.into_stream());
    let channel = Channel::new(socket.clone(), &node.identity, peer, &greeting)?;
    let admitted = peer != node.identity.rank && node.admit(peer);
    // If this fails, so will the link's first read, which names the rank.
    let _ = (&*socket).write_all(&[if admitted { KEPT } else { DECLINED }]);
    if admitted && let Err(error) = node.attach(peer, channel) {
        node.fail(error);
    }
    Ok(())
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
