//! Where each rank listens: a list that every rank holds, or cards in a shared folder.
//!
//! A card may be left over from any earlier run, and its port may be anyone's by now. So nothing on
//! it counts against a rank until its owner has shown that it is alive, by touching the card when it
//! turns a connection away.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use tensorwire_blocking_driver::Brief;

use crate::error::{Error, ErrorKind, Result, error};
use crate::protocol::{self, Identity};

/// The pauses in which the owner of a card may touch it.
const LOOKS: [u64; 7] = [1, 5, 20, 75, 150, 250, 500];
/// The longest greeting, and room for an address.
const MAX_CARD_BYTES: u64 = 66 << 10;

pub(crate) enum Directory {
    List(Vec<String>),
    /// A card is read only when its rank is dialled, so a rank reads as many as it has peers.
    Folder(PathBuf),
}

/// A card as it was found in a folder.
pub(super) struct Card {
    pub(super) identity: Identity,
    pub(super) address: String,
    pub(super) path: PathBuf,
    touched: SystemTime,
}

/// What a rank tells others so that they can dial it.
pub(crate) fn card(identity: &Identity, address: &str) -> Result<Vec<u8>> {
    Ok([identity.greeting()?, protocol::encode(&address)?].concat())
}

fn parse_card(mut card: &[u8]) -> Result<(Identity, String)> {
    Ok((Identity::from_greeting(&mut card)?, protocol::decode(card)?))
}

impl Directory {
    /// From every rank's card, in rank order.
    pub(crate) fn from_cards(own: &Identity, cards: &[Vec<u8>]) -> Result<Self> {
        if cards.len() != own.size {
            let (found, size) = (cards.len(), own.size);
            return Err(error!(Invalid, "the all-gather gave {found} entries for {size} ranks"));
        }
        let address = |(peer, card): (usize, &Vec<u8>)| {
            let (other, address) = parse_card(card).map_err(|error| error.at(peer))?;
            own.check(&other, peer).map(|()| address)
        };
        cards.iter().enumerate().map(address).collect::<Result<_>>().map(Self::List)
    }

    /// Puts this rank's card in `folder`, in place of any from an earlier run.
    pub(crate) fn publish(folder: &Path, own: &Identity, card: &[u8]) -> Result<Self> {
        let path = card_path(folder, own, own.rank)?;
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            // Unlike a plain temporary file, this one can be read by the other launch's user.
            let mut file = tempfile::Builder::new().make_in(folder, |at| File::create_new(at))?;
            file.write_all(card)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(|cause| Error::from(cause).with_file(&path).at(own.rank))?;
        Ok(Self::Folder(folder.to_owned()))
    }

    /// Shows that this rank's card is no leftover.
    pub(super) fn touch(&self, own: &Identity) {
        if let Some(Ok(card)) = self.own_card(own).map(|at| File::options().write(true).open(at)) {
            let _ = card.set_modified(SystemTime::now());
        }
    }

    /// Removes this rank's card.
    pub(super) fn withdraw(&self, own: &Identity) {
        self.own_card(own).map(fs::remove_file);
    }

    fn own_card(&self, own: &Identity) -> Option<PathBuf> {
        let Self::Folder(folder) = self else { return None };
        card_path(folder, own, own.rank).ok()
    }
}

impl Card {
    /// The card of `rank`, unless there is none, or only one from before a restart.
    pub(super) fn find(folder: &Path, own: &Identity, rank: usize) -> Result<Self> {
        let path = card_path(folder, own, rank)?;
        let card = Self::read(&path).map_err(|cause| absent(own, &path, cause))?;
        match card.identity.epoch {
            epoch if epoch < own.epoch => Err(card.leftover(own)),
            _ => Ok(card),
        }
    }

    /// Whether the card's owner touches it, after a connection to its address was turned away.
    pub(super) fn is_alive(&self) -> bool {
        LOOKS.into_iter().any(|pause| {
            thread::sleep(Duration::from_millis(pause));
            Self::read(&self.path).is_ok_and(|now| {
                (&now.identity, &now.address) == (&self.identity, &self.address)
                    && now.touched != self.touched
            })
        })
    }

    pub(super) fn leftover(&self, own: &Identity) -> Error {
        absent(own, &self.path, Error::new(ErrorKind::Other, "is left over from an earlier run"))
    }

    fn read(path: &Path) -> Result<Self> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(MAX_CARD_BYTES).read_to_end(&mut bytes)?;
        let (identity, address) = parse_card(&bytes)?;
        Ok(Self { identity, address, path: path.to_owned(), touched: file.metadata()?.modified()? })
    }
}

fn absent(own: &Identity, card: &Path, cause: Error) -> Error {
    let (job, card) = (Brief(&own.job), Brief(card.display()));
    error!(TimedOut, "has not joined the job named '{job}': {card}: {cause}").with_cause(cause)
}

/// A digest stands for the job's name, which may be any text.
fn card_path(folder: &Path, own: &Identity, rank: usize) -> Result<PathBuf> {
    Ok(folder.join(format!("{:016x}.{rank}", protocol::digest(&own.job)?)))
}
