//! Writes a Hugging Face folder, as `from_pretrained` reads it: one file, or shards and an index.

use std::io::{self, BufWriter, Write};

use serde::{Serialize, Serializer};
use tensorwire_blocking_driver::{FileOptions, OutputFile};
use tensorwire_store::Place;

use super::rules::{INDEX_FILE, SINGLE_FILE};
use super::stage::Stage;
use super::upload::Uploads;
use super::write::{header, metadata, write_part};
use crate::flat::{Export, Planned};
use crate::memory::Grow;
use crate::{PIECE_BYTES, Result};

/// A file's name, and the tensors that go in it.
type Shard<'a> = (String, &'a [Planned]);

/// New weights that are not in their places yet.
#[derive(Debug)]
pub(crate) enum Staged {
    Files(Stage, FileOptions),
    Objects(Uploads),
}

impl Staged {
    pub(crate) fn commit(self) -> Result<()> {
        match self {
            Self::Files(stage, _) => stage.commit(),
            Self::Objects(uploads) => uploads.commit(),
        }
    }

    fn put(
        &mut self,
        name: &str,
        content: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let file = match self {
            Self::Files(stage, options) => OutputFile::create(stage.add(name)?, *options)?,
            Self::Objects(uploads) => return uploads.put(name, content),
        };
        let mut file = BufWriter::with_capacity(PIECE_BYTES, file);
        content(&mut file)?;
        file.flush()?;
        Ok(file.get_mut().commit()?)
    }
}

/// Writes every tensor of `export` beside the weights in `folder`, which stay until the stage's commit.
pub(crate) fn write(
    export: &mut Export,
    folder: &Place,
    max_shard_bytes: u64,
    options: FileOptions,
) -> Result<Staged> {
    let (mut metadata, tensors) = (metadata(export)?, export.tensors());
    // transformers refuses a file that does not name one of its frameworks.
    let named = metadata.get("format").map(|value| value.as_str().unwrap_or_default());
    if !matches!(named, Some("pt" | "tf" | "flax" | "mlx")) {
        if named.is_some() {
            export.warn(r#"the metadata's "format" is written as "pt", which loaders need"#.into());
        }
        metadata.insert("format", "pt");
    }
    let shards = cut(&tensors, max_shard_bytes)?;
    shards.iter().try_for_each(|(_, tensors)| header(&metadata, tensors).map(drop))?;

    let mut stage = match folder {
        Place::Local(folder) => Staged::Files(Stage::begin(folder)?, options),
        Place::Remote(folder) => Staged::Objects(Uploads::new(folder.clone())),
    };
    for (name, tensors) in &shards {
        stage.put(name, |out| write_part(export, &metadata, tensors, out))?;
    }
    if shards.len() > 1 {
        stage.put(INDEX_FILE, |out| Ok(write_index(&shards, out)?))?;
    }
    Ok(stage)
}

/// Fills shards in order. A tensor that is larger than a shard gets one to itself.
fn cut(mut tensors: &[Planned], max_bytes: u64) -> Result<Vec<Shard<'_>>> {
    let mut shards = Vec::new();
    while shards.is_empty() || !tensors.is_empty() {
        let ends = tensors.iter().scan(0u64, |end, (_, spec)| {
            *end = end.saturating_add(spec.byte_len());
            Some(*end)
        });
        let count = ends.take_while(|&end| end <= max_bytes).count().max(1).min(tensors.len());
        let shard;
        (shard, tensors) = tensors.split_at(count);
        shards.grow(0)?.push((SINGLE_FILE.to_owned(), shard));
    }
    if let count @ 2.. = shards.len() {
        for (number, (name, _)) in (1..).zip(&mut shards) {
            *name = format!("model-{number:05}-of-{count:05}.safetensors");
        }
    }
    Ok(shards)
}

fn write_index(shards: &[Shard<'_>], out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Index<'a> {
        metadata: Sizes,
        #[serde(serialize_with = "weight_map")]
        weight_map: &'a [Shard<'a>],
    }

    #[derive(Serialize)]
    struct Sizes {
        total_parameters: u64,
        total_size: u64,
    }

    fn weight_map<S: Serializer>(shards: &[Shard<'_>], to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(
            (shards.iter()).flat_map(|(file, tensors)| {
                tensors.iter().map(move |(path, _)| (path.name(), file))
            }),
        )
    }

    let specs = shards.iter().flat_map(|(_, tensors)| *tensors).map(|(_, spec)| spec);
    let metadata = Sizes {
        total_parameters: specs.clone().map(|spec| spec.element_count()).sum(),
        total_size: specs.map(|spec| spec.byte_len()).sum(),
    };
    serde_json::to_writer_pretty(&mut *out, &Index { metadata, weight_map: shards })?;
    writeln!(out)
}
