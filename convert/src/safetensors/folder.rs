//! Hugging Face model folders: an index that maps tensors to shards, or one safetensors file.
//!
//! Every shard's header is read and checked against the index before any tensor is handed out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use tensorwire_codec::{Attributes, Key, Preamble, Value};

use super::pairs::Pairs;
use super::read::{read_header, recognise};
use crate::error::{DOWNLOAD_AGAIN, error};
use crate::numpy::npz;
use crate::table::{Entry, Table};
use crate::window::Window;
use crate::{Result, sniff};

const INDEX_SUFFIX: &str = ".safetensors.index.json";
const MAX_INDEX_BYTES: u64 = 256 << 20;
const NAME_THE_FILE: &str = "name the file that you mean instead of its folder";

/// The names of each shard's tensors, by the shard's file name.
type Shards = BTreeMap<PathBuf, HashSet<String>>;

/// The name of the file that stands for the model in `folder`: its index, or its only weights.
pub(crate) fn main_file(folder: &Path) -> Result<String> {
    let names =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    // macOS leaves a hidden `._NAME` beside each file on a foreign disk.
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    let ending = |suffix| -> Vec<&str> {
        let matching = names.iter().filter(|name| name.to_ascii_lowercase().ends_with(suffix));
        matching.map(String::as_str).collect()
    };
    let (indexes, weights) = (ending(INDEX_SUFFIX), ending(".safetensors"));
    let usual = [
        indexes.iter().find(|name| **name == "model.safetensors.index.json"),
        weights.iter().find(|name| **name == "model.safetensors"),
    ];
    let candidates = match usual {
        [Some(index), Some(single)] => {
            let shards =
                parse_index(File::open(folder.join(index))?).map_err(|e| e.within(index))?;
            if shards.contains_key(Path::new(single)) {
                vec![*index]
            } else {
                vec![*index, *single]
            }
        }
        [Some(name), None] | [None, Some(name)] => vec![*name],
        [None, None] if indexes.is_empty() => weights,
        [None, None] => indexes,
    };
    match candidates[..] {
        [shard, ..] if shard.contains("-of-0") && !shard.ends_with(INDEX_SUFFIX) => {
            Err(error!(NotFound, "the shard {shard} is here, but model{INDEX_SUFFIX} is missing")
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
        [] if names.iter().any(|name| name.starts_with("shard-") && name.ends_with(".twr")) => {
            Err(error!(NotFound, "a checkpoint's shards are here, but manifest.twr is missing")
                .with_hint("it is written last, so the save or the copy did not finish"))
        }
        [] => Err(error!(
            NotFound,
            "the folder holds no sharded checkpoint, model{INDEX_SUFFIX} or safetensors file"
        )
        .with_hint(NAME_THE_FILE)),
    }
}

/// Opens the shards in `folder` that `index` names, in the order of their names.
pub(crate) fn open_index(index: impl Read, folder: &Path) -> Result<Table> {
    let shards = parse_index(index)?;
    let (mut metadata, mut entries) = (Merged::default(), Vec::new());
    for (shard, (name, listed)) in shards.iter().enumerate() {
        let (found, tensors) =
            read_shard(&folder.join(name), listed).map_err(|e| e.within(name))?;
        metadata.add(&found, name);
        entries.extend(tensors.into_iter().map(|entry| Entry { shard, ..entry }));
    }
    let preamble = Preamble::default().with_metadata(Attributes::from_entries(metadata.entries)?);
    Ok(Table::sharded(preamble, entries, folder.into(), shards.into_keys().collect()))
}

pub(crate) fn parse_index(index: impl Read) -> Result<Shards> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: Pairs<PathBuf>,
    }

    let mut bytes = Vec::new();
    if index.take(MAX_INDEX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_INDEX_BYTES {
        return Err(error!(OverLimit, "the index is over the limit of {MAX_INDEX_BYTES} bytes"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err(
            error!(Invalid, "the index is not valid UTF-8 text").with_hint("save it as UTF-8")
        );
    }
    let Index { weight_map } = serde_json::from_str(&text).map_err(|cause| {
        error!(Invalid, "not a valid JSON index of safetensors shards: {cause}")
    })?;

    let (mut shards, mut names) = (Shards::new(), HashSet::new());
    for (name, shard) in &weight_map.0 {
        if !names.insert(name) {
            return Err(error!(Invalid, "duplicate name: the index lists '{name}' twice"));
        }
        let inside: PathBuf =
            shard.components().filter(|part| *part != Component::CurDir).collect();
        if inside.file_name().is_none()
            || inside.components().any(|part| !matches!(part, Component::Normal(_)))
        {
            return Err(error!(
                Invalid,
                "the index puts '{name}' in {shard:?}, outside its folder"
            ));
        }
        shards.entry(inside).or_default().insert(name.clone());
    }
    Ok(shards)
}

fn read_shard(path: &Path, listed: &HashSet<String>) -> Result<(Attributes, Vec<Entry>)> {
    if !path.is_file() {
        return Err(error!(NotFound, "the index names this file, but the shard is missing")
            .with_hint(DOWNLOAD_AGAIN));
    }
    let file = Window::new(File::open(path)?)?;
    let start = sniff::read_start(file.clone())?;
    if !recognise(&start) {
        if sniff::is_zip(&start) {
            // This tells an archive from `torch.save`, and a cut one, from any other.
            npz::open_zip(file)?;
        }
        return Err(sniff::refusal(&start, "a safetensors file"));
    }
    let (metadata, entries) = read_header(file)?;
    let found = || entries.iter().filter_map(|entry| entry.head.key().and_then(Key::as_str));
    let present: HashSet<_> = found().collect();
    if let Some(name) = listed.iter().filter(|name| !present.contains(name.as_str())).min() {
        return Err(error!(
            NotFound,
            "the index puts '{name}' in this shard, but it is missing there"
        ));
    }
    if let Some(name) = found().find(|name| !listed.contains(*name)) {
        return Err(error!(
            Invalid,
            "the shard holds '{name}', which the index does not put there"
        ));
    }
    Ok((metadata, entries))
}

/// The metadata of all shards, each entry once.
#[derive(Default)]
struct Merged {
    entries: Vec<(String, Value)>,
    positions: HashMap<String, usize>,
}

impl Merged {
    fn add(&mut self, metadata: &Attributes, shard: &Path) {
        for (name, value) in metadata.iter() {
            let position = *self.positions.entry(name.into()).or_insert(self.entries.len());
            match self.entries.get(position) {
                None => self.entries.push((name.into(), value.clone())),
                Some((_, first)) if first == value => {}
                Some(_) => {
                    self.entries.push((format!("{}:{name}", shard.display()), value.clone()))
                }
            }
        }
    }
}
