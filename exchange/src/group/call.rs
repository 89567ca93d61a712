//! One collective call's notes between ranks. Each note says what its sender thinks that the call
//! is, so ranks that are out of step get an error and not each other's bytes.

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{Body, Value};

use super::Group;
use crate::error::{Error, ErrorKind, Result, error};
use crate::protocol::{self, Address, Note, Topic, read_note, write_note};

pub(crate) struct Call<'a> {
    group: &'a Group,
    name: &'a str,
    pub(super) address: Address,
}

impl Group {
    /// Begins the group's next collective call.
    pub(crate) fn call<'a>(&'a self, name: &'a str) -> Result<Call<'a>> {
        self.node.check()?;
        let topic = Topic::Call(self.node.next_call(self.id));
        Ok(Call { group: self, name, address: Address { group: self.id, topic } })
    }

    /// A number for a plan that has just been agreed on, the same on every member.
    pub(crate) fn plan_number(&self) -> u64 {
        self.node.next_call(self.id)
    }
}

impl Call<'_> {
    /// Queues a value or an error for the member `to`.
    pub(super) fn tell<T: BorshSerialize>(
        &self,
        to: usize,
        news: Result<&T, &Error>,
    ) -> Result<()> {
        let node = &self.group.node;
        let news = news.map_err(|error| error.clone().at(node.identity.rank));
        // Telling of this error instead would leave the teller with another outcome than its peer.
        let note = write_note(self.name, news).map_err(|error| node.give_up(error))?;
        node.post(self.group.job_rank(to)?, self.address.envelope(Value::Bytes(note)));
        Ok(())
    }

    /// Waits for what the member `from` tells. The outer error has failed the job; the inner one
    /// is the call's outcome, which a member that has left decides as well as one that tells.
    pub(super) fn hear<T: BorshDeserialize>(&self, from: usize) -> Result<Result<T>> {
        let (node, peer) = (&self.group.node, self.group.job_rank(from)?);
        let note = node.collect(peer, self.address).and_then(|item| match item.into_body() {
            Body::Value(Value::Bytes(bytes)) => read_note(self.name, &bytes),
            _ => Err(protocol::broken()),
        });
        let note = note.or_else(|error| match error.kind() {
            ErrorKind::Left => Ok(Note::News(Err(error))),
            _ => Err(node.give_up(error.at(peer))),
        });
        Ok(match note? {
            Note::News(news) => news,
            Note::OutOfStep(name) => {
                let (own, ours) = (node.identity.rank, self.name);
                Err(error!(Mismatch, "is in {name} while rank {own} is in {ours}").at(peer))
            }
        })
    }
}
