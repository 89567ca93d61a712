//! Links over connected streams that the caller supplies: pipes, Unix sockets, TLS.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use tensorwire_blocking_driver::net::NetOptions;

use super::queue::{Duplex, PACKET, Queue};
use super::{Dial, Host, Stream, Transport};
use crate::error::{Result, error};
use crate::protocol::{Identity, Run};
use crate::threads::spawn;

pub(crate) struct Streams {
    identity: Identity,
    options: NetOptions,
    peers: HashMap<usize, Arc<Duplex>>,
}

impl Streams {
    pub(crate) fn new<R: Read + Send + 'static, W: Write + Send + 'static>(
        identity: Identity,
        options: NetOptions,
        streams: impl IntoIterator<Item = (usize, R, W)>,
    ) -> Result<Self> {
        let mut this = Self { identity, options, peers: HashMap::new() };
        for (peer, source, sink) in streams {
            let Identity { rank, size, .. } = this.identity;
            if peer >= size || peer == rank || this.peers.contains_key(&peer) {
                return Err(error!(
                    Invalid,
                    "rank {rank} of {size} cannot take a stream, or a second one, to rank {peer}"
                ));
            }
            let duplex = Duplex::new(this.identity.timeout(), || ());
            this.peers.insert(peer, duplex.clone());
            let other = duplex.clone();
            spawn(format!("tw-fill-{peer}"), move || {
                let _ = fill(source, &duplex.inbound);
                duplex.inbound.close();
            })?;
            spawn(format!("tw-drain-{peer}"), move || {
                let _ = drain(&other.outbound, sink);
                other.outbound.close();
            })?;
        }
        Ok(this)
    }
}

impl Transport for Streams {
    fn serve(&self, host: Arc<dyn Host>) -> Result<()> {
        self.peers.keys().for_each(|&peer| host.clone().connect(peer));
        Ok(())
    }

    fn dial(&self, peer: usize, _: Run) -> Result<Dial> {
        let missing =
            || error!(Invalid, "was given no stream to rank {peer}").at(self.identity.rank);
        self.peers.get(&peer).ok_or_else(missing)?.clone().greet(
            &self.identity,
            peer,
            &self.options,
        )
    }

    fn close(&self, _: bool) {
        self.peers.values().for_each(|duplex| duplex.cut());
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.close(false);
    }
}

fn fill(mut source: impl Read, queue: &Queue) -> io::Result<()> {
    let mut buffer = vec![0; PACKET];
    loop {
        queue.wait_for_room(Duration::MAX)?;
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(len) => queue.push(buffer[..len].to_vec()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

fn drain(queue: &Queue, mut sink: impl Write) -> io::Result<()> {
    loop {
        let packet = queue.pop(Duration::MAX)?;
        sink.write_all(&packet)?;
        sink.flush()?;
        queue.release(packet.len());
    }
}
