//! Hugging Face model folders: an index that maps tensors to shards, or one safetensors file.
//!
//! Every shard's header is read and checked against the index before any tensor is handed out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use tensorwire_codec::{Attributes, Brief, Key, Limits, Preamble, Value, check_headroom};

use super::json;
use super::read::{read_header, recognise};
use super::rules::{INDEX_FILE, SINGLE_FILE};
use crate::error::{DOWNLOAD_AGAIN, error};
use crate::memory::Grow;
use crate::numpy::npz;
use crate::place::{Folder, Shard};
use crate::table::{Entry, Table};
use crate::{Result, sniff};

const INDEX_SUFFIX: &str = ".safetensors.index.json";
const MAX_INDEX_BYTES: u64 = 256 << 20;
const NAME_THE_FILE: &str = "name the file that you mean instead of its folder";

/// The name of the file that stands for the model in `folder`: its index, or its only weights.
pub(crate) fn main_file(folder: &Folder) -> Result<String> {
    let mut names = folder.names(&[INDEX_FILE, SINGLE_FILE])?;
    // macOS leaves a hidden `._NAME` beside each file on a foreign disk.
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    let ending = |suffix| -> Vec<&str> {
        let matching = names.iter().filter(|name| name.to_ascii_lowercase().ends_with(suffix));
        matching.map(String::as_str).collect()
    };
    let (indexes, weights) = (ending(INDEX_SUFFIX), ending(".safetensors"));
    let usual = [
        indexes.iter().find(|name| **name == INDEX_FILE),
        weights.iter().find(|name| **name == SINGLE_FILE),
    ];
    let candidates = match usual {
        [Some(index), Some(single)] => {
            let mut is_shard = false;
            let listed = read_index(folder.open_listed(index)?, |_, shard| {
                is_shard |= shard == Path::new(single);
                Ok(())
            });
            listed.map_err(|error| error.within(index))?;
            if is_shard { vec![*index] } else { vec![*index, *single] }
        }
        [Some(name), None] | [None, Some(name)] => vec![*name],
        [None, None] if indexes.is_empty() => weights,
        [None, None] => indexes,
    };
    match candidates[..] {
        [shard, ..] if shard.contains("-of-0") && !shard.ends_with(INDEX_SUFFIX) => {
            Err(error!(NotFound, "the shard {shard} is here, but {INDEX_FILE} is missing")
                .with_hint(DOWNLOAD_AGAIN))
        }
        [name] => Ok(name.into()),
        [first, second, ..] => {
            Err(error!(Ambiguous, "the folder holds more than one model: {first} and {second}")
                .with_hint(NAME_THE_FILE))
        }
        [] if names.iter().any(|name| name.starts_with("pytorch_model")) => {
            Err(sniff::pickled("a model in pytorch_model files"))
        }
        [] if names.iter().any(|name| name.ends_with(".distcp")) => {
            Err(sniff::pickled("a torch.distributed.checkpoint folder"))
        }
        [] if names.iter().any(|name| name.starts_with("shard-") && name.ends_with(".twr")) => {
            Err(error!(NotFound, "a checkpoint's shards are here, but manifest.twr is missing")
                .with_hint("it is written last, so the save or the copy did not finish"))
        }
        [] if names.iter().any(|name| name.starts_with("step-")) => {
            Err(error!(NotFound, "the folder holds a run's steps, each a checkpoint of its own")
                .with_hint("name one of the step-N folders in it"))
        }
        [] => Err(error!(
            NotFound,
            "the folder holds no sharded checkpoint, {INDEX_FILE} or safetensors file"
        )
        .with_hint(NAME_THE_FILE)),
    }
}

/// Opens the shards in `folder` that `index` names, in the order of their names.
pub(crate) fn open_index(index: impl Read, folder: &Folder, limits: &Limits) -> Result<Table> {
    // A shard is read when it is first named, so nothing is kept for a tensor that does not exist.
    let (mut opened, mut names) = (BTreeMap::new(), HashSet::new());
    read_index(index, |name, file| {
        if !names.grow(name.len())?.insert(Key::from(name)) {
            return Err(error!(Invalid, "duplicate name: the index lists '{}' twice", Brief(name)));
        }
        if !opened.contains_key(file) {
            let shard = Opened::read(folder, file, limits).map_err(|error| error.within(file))?;
            opened.insert(file.to_owned(), shard);
        }
        if !opened.get_mut(file).is_some_and(|shard| shard.unlisted.remove(&name.into())) {
            let name = Brief(name);
            let error =
                error!(NotFound, "the index puts '{name}' in this shard, but it is missing there");
            return Err(error.within(file));
        }
        Ok(())
    })?;

    let (mut merged, mut all, mut shards) = (Merged::default(), Vec::new(), Vec::new());
    for Opened { shard, metadata, entries, unlisted } in opened.into_values() {
        for entry in entries {
            if let Some(name) = entry.head.key().filter(|name| unlisted.contains(name)).map(Brief) {
                let error =
                    error!(Invalid, "the shard holds '{name}', which the index does not put there");
                return Err(error.within(shard.name));
            }
            all.grow(0)?.push(Entry { shard: shards.len(), ..entry });
        }
        merged.add(&metadata, &shard.name)?;
        shards.grow(0)?.push(shard);
    }
    let preamble = Preamble::default().with_metadata(Attributes::from_entries(merged.entries)?);
    Ok(Table::sharded(preamble, all, folder.clone(), shards))
}

/// Calls `visit` with each tensor's name and its shard's, which stays within the folder.
pub(crate) fn read_index(
    index: impl Read,
    mut visit: impl FnMut(&str, &Path) -> Result<()>,
) -> Result<()> {
    const COMPLAINT: &str = "not a valid JSON index of safetensors shards";
    const MAX_PATH_BYTES: usize = 32 << 10;

    let mut bytes = Vec::new();
    if index.take(MAX_INDEX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_INDEX_BYTES {
        return Err(error!(OverLimit, "the index is over the limit of {MAX_INDEX_BYTES} bytes"));
    }
    bytes.shrink_to_fit();
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    check_headroom(if encoding == UTF_8 { 0 } else { 2 * bytes.len() as u64 })?;
    let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])
    else {
        return Err(
            error!(Invalid, "the index is not valid UTF-8 text").with_hint("save it as UTF-8")
        );
    };

    let mut weight_map = None;
    json::for_each_entry(&text, COMPLAINT, |key, value| {
        if key == "weight_map" && weight_map.replace(value).is_some() {
            return Err(error!(Invalid, "{COMPLAINT}: it has weight_map twice"));
        }
        Ok(())
    })?;
    let weight_map =
        weight_map.ok_or_else(|| error!(Invalid, "{COMPLAINT}: it has no weight_map"))?;
    json::for_each_entry(weight_map, COMPLAINT, |name, shard| {
        let shard = json::text(shard, COMPLAINT)?;
        let parts = Path::new(&shard).components().filter(|part| *part != Component::CurDir);
        let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || parts.clone().next().is_none() || shard.len() > MAX_PATH_BYTES {
            let (name, shard) = (Brief(name), Brief(&shard));
            return Err(error!(
                Invalid,
                "the index puts '{name}' in \"{shard}\", outside its folder"
            ));
        }
        visit(&name, &parts.collect::<PathBuf>())
    })
}

/// A shard whose header has been read.
struct Opened {
    shard: Shard,
    metadata: Attributes,
    entries: Vec<Entry>,
    /// The names that the index has not put here yet.
    unlisted: HashSet<Key>,
}

impl Opened {
    fn read(folder: &Folder, name: &Path, limits: &Limits) -> Result<Self> {
        let Some((shard, file)) = folder.open(name)? else {
            return Err(error!(NotFound, "the index names this file, but the shard is missing")
                .with_hint(DOWNLOAD_AGAIN));
        };
        let start = sniff::read_start(file.clone())?;
        if !recognise(&start) {
            if sniff::is_zip(&start) {
                // This tells an archive from `torch.save`, and a cut one, from any other.
                npz::open_zip(file)?;
            }
            return Err(sniff::refusal(&start, "a safetensors file"));
        }
        let (metadata, entries) = read_header(file, limits)?;
        let mut unlisted = HashSet::new();
        for name in entries.iter().filter_map(|entry| entry.head.key()) {
            unlisted.grow(0)?.insert(name.clone());
        }
        Ok(Self { shard, metadata, entries, unlisted })
    }
}

/// The metadata of all shards, each entry once.
#[derive(Default)]
struct Merged {
    entries: Vec<(String, Value)>,
    positions: HashMap<String, usize>,
}

impl Merged {
    fn add(&mut self, metadata: &Attributes, shard: &Path) -> Result<()> {
        for (name, value) in metadata.iter() {
            let positions = self.positions.grow(name.len())?;
            let position = *positions.entry(name.into()).or_insert(self.entries.len());
            let name = match self.entries.get(position) {
                None => name.into(),
                Some((_, first)) if first == value => continue,
                Some(_) => format!("{}:{name}", shard.display()),
            };
            self.entries.grow(name.len() + value.payload().len())?.push((name, value.clone()));
        }
        Ok(())
    }
}
