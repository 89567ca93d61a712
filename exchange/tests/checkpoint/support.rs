//! Jobs of threads, and tensors whose every byte follows from its place.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use tempfile::TempDir;
use tensorwire_exchange::checkpoint::{Checkpoint, SaveOptions, State, Target, save};
use tensorwire_exchange::driver::{DType, Head, ItemPath, TensorSpec};
use tensorwire_exchange::mesh::{DistArray, Placement, Region};
use tensorwire_exchange::{Error, ErrorKind, Group, JoinOptions, Result, Tile, TileMut};

/// Runs `rank_main` on each rank of a job.
pub(crate) fn job<T: Send>(size: usize, rank_main: impl Fn(&Group) -> T + Sync) -> Vec<T> {
    let folder = TempDir::new().unwrap();
    let run = |rank| {
        let job = JoinOptions::new(rank, size).with_folder(folder.path()).join().unwrap();
        let outcome = rank_main(&job);
        job.leave().unwrap();
        outcome
    };
    thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

pub(crate) fn quick() -> SaveOptions {
    SaveOptions::default().with_sync(false)
}

/// A `uint32` tensor and its layout.
#[derive(Clone)]
pub(crate) struct Weight {
    pub(crate) name: String,
    pub(crate) array: DistArray,
}

pub(crate) fn weight(name: &str, shape: &[u64], mesh: &str, placements: &str) -> Weight {
    let placements = Placement::parse_list(placements).unwrap();
    let array = DistArray::new(shape, &mesh.parse().unwrap(), &placements).unwrap();
    Weight { name: name.into(), array }
}

impl Weight {
    pub(crate) fn spec(&self) -> TensorSpec {
        TensorSpec::new(DType::UInt32, self.array.array_shape()).unwrap()
    }

    pub(crate) fn path(&self) -> ItemPath {
        [&self.name].into()
    }

    /// The bytes of a box at training step `step`.
    pub(crate) fn bytes(&self, region: &Region, step: u32) -> Vec<u8> {
        let salt = self.name.bytes().fold(step, |salt, byte| salt.wrapping_mul(31) ^ byte as u32);
        let mut bytes = Vec::with_capacity(region.len() as usize * 4);
        for number in region.runs(self.array.array_shape()).unwrap().flatten() {
            bytes
                .extend_from_slice(&(number as u32 ^ salt.wrapping_mul(0x9e37_79b9)).to_le_bytes());
        }
        bytes
    }

    pub(crate) fn tiles(&self, rank: usize, step: u32) -> Vec<Vec<u8>> {
        self.array.tiles(rank).iter().map(|tile| self.bytes(tile, step)).collect()
    }

    pub(crate) fn state<'a>(&self, tiles: &'a [Vec<u8>]) -> State<'a> {
        let tiles = Vec::from_iter(tiles.iter().map(|bytes| Tile::new(bytes)));
        State::sharded(Head::keyed(&self.name, self.spec()), self.array.clone(), tiles)
    }
}

pub(crate) fn save_weights(group: &Group, folder: &Path, all: &[Weight], step: u32) -> Result<()> {
    let tiles: Vec<_> = all.iter().map(|weight| weight.tiles(group.rank(), step)).collect();
    let state: Vec<_> = all.iter().zip(&tiles).map(|(weight, own)| weight.state(own)).collect();
    save(group, folder, &state, &quick())
}

/// A new checkpoint of `weights` at `step`.
pub(crate) fn saved(ranks: usize, weights: &[Weight], step: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    job(ranks, |group| save_weights(group, folder.path(), weights, step).unwrap());
    folder
}

/// Loads `all`, checks that they are those of `step`, and gives the bytes that this rank read.
pub(crate) fn load_weights(group: &Group, folder: &Path, all: &[Weight], step: u32) -> Result<u64> {
    let checkpoint = Checkpoint::open_together(group, folder)?;
    let expected: Vec<_> = all.iter().map(|weight| weight.tiles(group.rank(), step)).collect();
    let mut found = expected.clone();
    found.iter_mut().flatten().for_each(|tile| tile.fill(0xa5));
    let targets = all.iter().zip(&mut found).map(|(weight, tiles)| {
        let tiles = Vec::from_iter(tiles.iter_mut().map(|bytes| TileMut::new(bytes)));
        Target::sharded(weight.path(), weight.spec(), weight.array.clone(), tiles)
    });
    checkpoint.load(group, &mut Vec::from_iter(targets))?;
    for ((weight, found), expected) in all.iter().zip(found).zip(expected) {
        assert!(found == expected, "rank {} has a wrong {}", group.rank(), weight.name);
    }
    Ok(checkpoint.bytes_read())
}

/// The folder's files by name: the manifest, then each rank's.
pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|f| f.unwrap().path()).collect();
    files.sort();
    files
}

pub(crate) fn byte_len(file: impl AsRef<Path>) -> u64 {
    fs::metadata(file).unwrap().len()
}

#[track_caller]
pub(crate) fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, name: &str) -> Error {
    let error = outcome.err().unwrap_or_else(|| panic!("no error about {name}"));
    assert!(error.kind() == kind && error.to_string().contains(name), "{name}: {error:?}");
    error
}
