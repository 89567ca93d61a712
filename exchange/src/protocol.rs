//! What ranks say to each other, as `spec/ranks.md` defines it: the greeting that opens a link, and
//! the items of the link's two streams.

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{Head, Item, Outline, Value};

use crate::error::{Error, Report, Result, error};

/// Ranks whose versions differ refuse each other.
const VERSION: u16 = 2;
const SIGNATURE: [u8; 4] = *b"TWRK";
/// A shorter time-out would have peers do nothing but ping.
pub(crate) const MIN_TIMEOUT_MS: u64 = 10;

/// Who is at one end of a link.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Identity {
    pub(crate) job: String,
    pub(crate) epoch: u64,
    pub(crate) size: usize,
    pub(crate) rank: usize,
    /// How long this end waits for a sign of life, so that the other can ping in time.
    pub(crate) timeout_ms: u64,
}

impl Identity {
    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    pub(crate) fn greeting(&self) -> Result<Vec<u8>> {
        encode(&(SIGNATURE, VERSION, self))
    }

    /// Reads the greeting at the front of `bytes`, and moves past it.
    pub(crate) fn from_greeting(bytes: &mut &[u8]) -> Result<Self> {
        let stranger = || error!(Refused, "is not a rank of a tensorwire job");
        match <([u8; 4], u16)>::deserialize(bytes) {
            Ok((SIGNATURE, VERSION)) => Self::deserialize(bytes).map_err(|_| stranger()),
            Ok((SIGNATURE, version)) => {
                Err(error!(Refused, "speaks protocol version {version}, not {VERSION}"))
            }
            _ => Err(stranger()),
        }
    }

    /// Checks that `greeting` is that of rank `peer` in this job, and gives that rank's time-out.
    pub(crate) fn check_greeting(&self, mut greeting: &[u8], peer: usize) -> Result<Duration> {
        let other = Self::from_greeting(&mut greeting)?;
        self.check(&other, peer).map(|()| other.timeout())
    }

    /// Checks that `other` is rank `peer` of the same run of the same job.
    pub(crate) fn check(&self, other: &Self, peer: usize) -> Result<()> {
        let Self { job, epoch, size, rank, .. } = self;
        let error = if other.job != *job {
            error!(Refused, "belongs to job {:?}, and rank {rank} to {job:?}", other.job)
        } else if other.epoch != *epoch {
            let [stale, current] = if other.epoch < *epoch { [other, self] } else { [self, other] };
            let (old, rank, new) = (stale.epoch, current.rank, current.epoch);
            error!(Refused, "epoch {old} is stale: rank {rank} is at epoch {new}").at(stale.rank)
        } else if other.size != *size {
            error!(Refused, "counts {} ranks in the job, and rank {rank} {size}", other.size)
        } else if other.rank != peer || peer >= *size {
            error!(Refused, "claims to be rank {}", other.rank)
        } else if other.timeout_ms < MIN_TIMEOUT_MS {
            error!(Refused, "has a time-out under {MIN_TIMEOUT_MS} ms")
        } else {
            return Ok(());
        };
        Err(error.at(peer))
    }
}

/// A random number that the ranks agree on as they join. A rank that is left over from an earlier
/// run of the same name and epoch has another, and gets no link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Run(pub(crate) u64);

impl Run {
    pub(crate) const JOINING: Self = Self(0);
}

/// Which queue at the receiver a note or message joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) group: u64,
    pub(crate) topic: Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    /// The caller's tag.
    Tag(u64),
    /// The number of a collective call, counted in its group.
    Call(u64),
}

/// What a top-level item on a link is, by its head.
pub(crate) enum Arrival {
    /// Bytes for a collective call, or a composite around one item of the caller's.
    Mail(Address),
    /// The next bytes of the transfer that has this ticket.
    Chunk {
        ticket: i64,
        len: u64,
    },
    Failure(Error),
    Overdue(Overdue),
}

/// News that a collective call of `group` has timed out.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Overdue {
    pub(crate) group: u64,
    /// The rank that timed out, and then each that the one before waits for, up to the sender.
    pub(crate) line: Vec<usize>,
}

impl Overdue {
    pub(crate) fn notice(&self) -> Result<Item> {
        Ok(Item::keyed("overdue", Value::Bytes(encode(self)?)))
    }
}

impl Address {
    /// An item or head that will be queued at this address.
    pub(crate) fn envelope<B>(self, body: impl Into<B>) -> Item<B> {
        let (name, number) = match self.topic {
            Topic::Tag(tag) => ("tag", tag),
            Topic::Call(call) => ("call", call),
        };
        Item::keyed("mail", body).with_attribute("group", self.group).with_attribute(name, number)
    }
}

pub(crate) fn failure_notice(error: &Error) -> Result<Item> {
    Ok(Item::keyed("failure", Value::Bytes(encode(&Report::from(error))?)))
}

/// What a rank tells another in a collective call.
pub(crate) enum Note<T> {
    /// The value or error of the call that the reader is in.
    News(Result<T>),
    /// A value of the call that has this name.
    OutOfStep(String),
}

pub(crate) fn write_note(call: &str, news: Result<&impl BorshSerialize, Error>) -> Result<Vec<u8>> {
    let body = match news {
        Ok(value) => Ok(encode(value)?),
        Err(error) => Err(Report::from(&error)),
    };
    encode(&(call, body))
}

pub(crate) fn read_note<T: BorshDeserialize>(call: &str, bytes: &[u8]) -> Result<Note<T>> {
    Ok(match decode::<(String, Result<Vec<u8>, Report>)>(bytes)? {
        (_, Err(report)) => Note::News(Err(report.into())),
        (name, Ok(_)) if name != call => Note::OutOfStep(name),
        (_, Ok(body)) => Note::News(Ok(decode(&body)?)),
    })
}

impl Arrival {
    pub(crate) fn of(head: &Head) -> Option<Self> {
        let number = |name| head.attributes().get(name)?.as_int();
        let key = head.key()?;
        match (key.as_str(), head.body()) {
            (None, Outline::Tensor(spec)) => {
                Some(Self::Chunk { ticket: key.as_int()?, len: spec.byte_len() })
            }
            (Some("mail"), _) => {
                let topic = number("tag").map(Topic::Tag).or(number("call").map(Topic::Call))?;
                Some(Self::Mail(Address { group: number("group")?, topic }))
            }
            (Some("failure"), Outline::Value(Value::Bytes(bytes))) => {
                Some(Self::Failure(decode::<Report>(bytes).ok()?.into()))
            }
            (Some("overdue"), Outline::Value(Value::Bytes(bytes))) => {
                decode(bytes).ok().map(Self::Overdue)
            }
            _ => None,
        }
    }
}

pub(crate) fn encode(value: &impl BorshSerialize) -> Result<Vec<u8>> {
    borsh::to_vec(value).map_err(|_| error!(Invalid, "a collective call carries under 4 GiB"))
}

pub(crate) fn decode<T: BorshDeserialize>(bytes: &[u8]) -> Result<T> {
    borsh::from_slice(bytes).map_err(|_| broken())
}

pub(crate) fn broken() -> Error {
    error!(Damaged, "a message breaks the protocol between ranks")
}

/// A digest that is the same in every build, unlike the standard library's hashes.
pub(crate) fn digest(value: &impl BorshSerialize) -> Result<u64> {
    use sha2::{Digest, Sha256};
    let hash = Sha256::digest(encode(value)?);
    Ok(u64::from_le_bytes(*hash.first_chunk().expect("SHA-256 gives 32 bytes")))
}
