//! Where each rank listens: a list that every rank holds, or cards in a shared folder.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::error;
use crate::protocol::{self, Identity};
use crate::{Error, Result};

pub(crate) enum Directory {
    List(Vec<String>),
    /// A card is read only when its rank is dialled, so a rank reads as many as it has peers.
    Folder(PathBuf),
}

/// What a rank tells others so that they can dial it.
pub(super) fn card(identity: &Identity, address: &str) -> Result<Vec<u8>> {
    Ok([identity.greeting()?, protocol::encode(&address)?].concat())
}

fn read_card(mut card: &[u8]) -> Result<(Identity, String)> {
    Ok((Identity::from_greeting(&mut card)?, protocol::decode(card)?))
}

impl Directory {
    /// From every rank's card, in rank order.
    pub(super) fn from_cards(own: &Identity, cards: &[Vec<u8>]) -> Result<Self> {
        if cards.len() != own.size {
            let (found, size) = (cards.len(), own.size);
            return Err(error!(Invalid, "the all-gather gave {found} entries for {size} ranks"));
        }
        let address = |(peer, card): (usize, &Vec<u8>)| {
            let (other, address) = read_card(card).map_err(|error| error.at(peer))?;
            own.check(&other, peer).map(|()| address)
        };
        cards.iter().enumerate().map(address).collect::<Result<_>>().map(Self::List)
    }

    /// Puts this rank's card in `folder`, in place of any from an earlier run.
    pub(super) fn publish(folder: &Path, own: &Identity, card: &[u8]) -> Result<Self> {
        let path = card_path(folder, own, own.rank)?;
        if let Ok(Ok((earlier, _))) = fs::read(&path).map(|card| read_card(&card))
            && earlier.epoch > own.epoch
        {
            own.check(&earlier, own.rank)?;
        }
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            // Unlike a plain temporary file, this one can be read by the other job's user.
            let mut file =
                tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
            file.write_all(card)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(|cause| error!(Io, "cannot write {path:?}: {cause}"))?;
        Ok(Self::Folder(folder.to_owned()))
    }

    pub(crate) fn address(&self, own: &Identity, peer: usize) -> Result<String> {
        let path = match self {
            Self::List(addresses) => return Ok(addresses[peer].clone()),
            Self::Folder(folder) => card_path(folder, own, peer)?,
        };
        let absent = |cause: &dyn std::fmt::Display| -> Error {
            error!(TimedOut, "has not joined, or has left: {path:?}: {cause}")
        };
        let (other, address) = read_card(&fs::read(&path).map_err(|cause| absent(&cause))?)?;
        if other.epoch < own.epoch {
            // Left over from before a restart, and about to be replaced.
            return Err(absent(&format_args!("epoch {} is stale", other.epoch)));
        }
        // The rest is checked on the link, since a card of this epoch may be left over too.
        if other.epoch > own.epoch {
            own.check(&other, peer)?;
        }
        Ok(address)
    }

    /// Removes this rank's card after a job that ended well. After a failure, a restart may have
    /// replaced it already.
    pub(crate) fn withdraw(&self, own: &Identity, ended_well: bool) {
        if let (Self::Folder(folder), true) = (self, ended_well)
            && let Ok(path) = card_path(folder, own, own.rank)
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// A digest stands for the job's name, which may be any text.
fn card_path(folder: &Path, own: &Identity, rank: usize) -> Result<PathBuf> {
    Ok(folder.join(format!("{:016x}.{rank}", protocol::digest(&own.job)?)))
}
