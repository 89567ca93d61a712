//! Items from one rank to another. They describe themselves, and the receiver's link takes them in
//! as they come, so a send never waits for its receive.

use tensorwire_blocking_driver::{self as driver, Head, Item, Outline, Rule, Tensor, TensorSpec};

use super::Group;
use crate::error::error;
use crate::node::{Node, Outlet, Purpose, Scope};
use crate::protocol::{Address, Topic, broken};
use crate::{Error, ErrorKind, Result};

/// How much of a message is written between looks at whether the job has failed.
const STRIDE: usize = 1 << 20;

/// A message whose payload is borrowed.
#[derive(Clone, Copy)]
pub(crate) enum Letter<'a> {
    Item(&'a Item),
    Tensor(&'a TensorSpec, &'a [u8]),
}

impl Group {
    /// Sends a tensor, value or tree to the member `to`, and returns once it has been written.
    ///
    /// Messages with the same `tag` arrive in order. The receiver keeps them in memory until it
    /// asks for them, up to [a limit](crate::JoinOptions::with_max_unread_bytes).
    pub fn send(&self, to: usize, tag: u64, item: &Item) -> Result<()> {
        self.send_all(self.tagged(tag), &[(to, Letter::Item(item))])
    }

    /// As [`send`](Self::send), for a tensor in the caller's memory. `payload` is all its buffers,
    /// one after another.
    pub fn send_tensor(
        &self,
        to: usize,
        tag: u64,
        spec: &TensorSpec,
        payload: &[u8],
    ) -> Result<()> {
        if payload.len() as u64 != spec.byte_len() {
            return Err(error!(
                Invalid,
                "{spec} takes {} bytes, not {}",
                spec.byte_len(),
                payload.len()
            ));
        }
        self.send_all(self.tagged(tag), &[(to, Letter::Tensor(spec, payload))])
    }

    /// Waits for the next item with this `tag` from the member `from`, whatever its type and shape.
    pub fn receive(&self, from: usize, tag: u64) -> Result<Item> {
        self.node.collect(self.job_rank(from)?, self.tagged(tag))
    }

    /// Waits until [`receive`](Self::receive) would return at once, and leaves the item for it.
    pub fn probe(&self, from: usize, tag: u64) -> Result<()> {
        self.node.probe(self.job_rank(from)?, self.tagged(tag))
    }

    /// As [`probe`](Self::probe) for any member, and gives the one whose item came first. It fails
    /// with [`Left`](crate::ErrorKind::Left) once all the others have left.
    pub fn probe_any(&self, tag: u64) -> Result<usize> {
        let (size, mut outcome) = (self.size(), Ok(0));
        for distance in 1..size.max(2) {
            let witness = self.job_rank((self.rank + distance) % size)?;
            outcome = self.node.probe_any(witness, self.tagged(tag));
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Left) {
                break;
            }
        }
        let sender = outcome?;
        let Some(members) = &self.members else { return Ok(sender) };
        members.iter().position(|&member| member == sender).ok_or_else(|| broken().at(sender))
    }

    /// Sends to several members at once, and to each in the order given.
    pub(super) fn send_all(&self, address: Address, letters: &[(usize, Letter<'_>)]) -> Result<()> {
        self.node.check()?;
        let peers = letters.iter().map(|&(to, _)| self.job_rank(to)).collect::<Result<Vec<_>>>()?;
        let (node, mut refusals) = (&*self.node, vec![None; letters.len()]);
        Scope::run(&self.node, Purpose::Link, |scope| {
            for ((peer, &(_, letter)), refusal) in peers.into_iter().zip(letters).zip(&mut refusals)
            {
                if peer == node.identity.rank {
                    node.check_room(peer, address)?;
                    match letter.to_item() {
                        Ok(item) => node.deliver(peer, address, item, 0),
                        Err(fault) => *refusal = Some(fault),
                    }
                    continue;
                }
                scope.send(peer, move |outlet| {
                    outlet.writer.set_compressing(self.compresses);
                    *refusal = letter.write(node, address, outlet).err();
                    // This withdraws a message that was cut short, and repeats a fault of the link.
                    outlet.writer.cancel().map(|()| true)
                });
            }
            Ok(())
        })?;
        let Some(refusal) = refusals.into_iter().flatten().next() else { return Ok(()) };
        self.node.check().and(Err(Error::from(refusal)))
    }

    fn tagged(&self, tag: u64) -> Address {
        Address { group: self.id, topic: Topic::Tag(tag) }
    }
}

impl Letter<'_> {
    fn write(self, node: &Node, address: Address, outlet: &mut Outlet) -> driver::Result<()> {
        let keyed = matches!(self, Self::Item(item) if item.key().is_some());
        let rule = if keyed { Rule::Map } else { Rule::List };
        outlet.writer.write_head(&address.envelope(Outline::Composite(rule, Some(1))))?;
        match self {
            Self::Item(item) => item.walk().try_for_each(|part| {
                outlet.writer.write_head(&part.head())?;
                part.buffers().iter().try_for_each(|buffer| write_payload(node, outlet, buffer))
            }),
            Self::Tensor(spec, payload) => {
                outlet.writer.write_head(&Head::new(Outline::Tensor(spec.clone())))?;
                write_payload(node, outlet, payload)
            }
        }
    }

    fn to_item(self) -> driver::Result<Item> {
        match self {
            Self::Item(item) => Ok(item.clone()),
            Self::Tensor(spec, mut payload) => {
                let buffer = |&len: &u64| {
                    let bytes = payload.split_off(..len as usize).expect("the length was checked");
                    driver::Buffer::copy_from(bytes)
                };
                let buffers: driver::Result<Vec<_>> =
                    spec.buffer_lens().iter().map(buffer).collect();
                Ok(Item::new(Tensor::new(spec.clone(), buffers?)?))
            }
        }
    }
}

fn write_payload(node: &Node, outlet: &mut Outlet, payload: &[u8]) -> driver::Result<()> {
    payload.chunks(STRIDE).try_for_each(|piece| match node.has_failed() {
        true => Err(driver::Error::new(driver::ErrorKind::Cancelled, "the job has failed")),
        false => outlet.write_borrowed(piece),
    })
}
