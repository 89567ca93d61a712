//! `digest`: the SHA-256 of each tensor's dense form, which is its identity across formats.

use std::fmt;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};
use tensorwire_codec::{Attributes, ItemPath, Layout, Outline, TensorSpec, check_headroom};

use crate::flat::{self, Elements};
use crate::show::{self, Json};
use crate::twr::Access;
use crate::{Input, Result, Source, memory, walk};

/// The digests of an input's tensors, in stored order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Digests {
    /// One digest for each tensor.
    pub tensors: Vec<TensorDigest>,
    /// The input's metadata.
    pub metadata: Attributes,
}

/// One tensor's digest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorDigest {
    /// Where the tensor is.
    pub path: ItemPath,
    /// The dense form that was hashed.
    pub spec: TensorSpec,
    /// The SHA-256 of the elements, row-major and little-endian. For a quantized tensor they come
    /// after a line that states the quantization, the scales and the zero points. Where they are
    /// unknown, the layout's parameters and the stored buffers stand for them.
    pub sha256: [u8; 32],
}

/// Hashes every tensor of `input`. Two paths with one name are refused.
pub fn digest(mut input: Input) -> Result<Digests> {
    let mut walk = input.open(Access::Stream)?;
    let leaves = walk::collect(&mut walk, |walk, head| {
        let path = walk.path_to_name()?;
        let Some(stored) = head.whole_spec() else {
            return Ok(matches!(head.body(), Outline::Value(_)).then_some((path, None)));
        };
        let spec = flat::dense_spec(stored).map_err(|error| error.with_path(path.clone()))?;
        let mut hasher = Sha256::new();
        if let Some(quantization) = spec.quantization() {
            hasher.update(show::quantization(quantization) + "\n");
        }
        if let Layout::Extension { parameters, .. } = spec.layout() {
            hasher.update(parameters);
        }
        let sha256 = Elements::new(walk, &head, &path)?.digest(hasher)?;
        Ok(Some((path, Some((spec, sha256)))))
    })?;
    flat::by_name(leaves.iter().map(|(path, _)| path)).map_err(|e| walk.context().locate(e))?;
    check_headroom((leaves.len() * size_of::<TensorDigest>()) as u64)?;
    let tensors = leaves.into_iter().filter_map(|(path, hashed)| {
        hashed.map(|(spec, sha256)| TensorDigest { path, spec, sha256 })
    });
    Ok(Digests {
        tensors: tensors.collect(),
        metadata: memory::copy_of(walk.preamble().metadata())?,
    })
}

impl Digests {
    /// Writes `{"tensors": {NAME: {"dtype", "shape", "sha256"}}, "metadata": {}}` and a newline.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<'a> {
            #[serde(serialize_with = "by_name")]
            tensors: &'a [TensorDigest],
            metadata: Json<'a, Attributes>,
        }

        #[derive(Serialize)]
        struct Entry<'a> {
            dtype: &'a str,
            shape: &'a [u64],
            sha256: String,
        }

        fn by_name<S: Serializer>(tensors: &[TensorDigest], to: S) -> Result<S::Ok, S::Error> {
            to.collect_map(tensors.iter().map(|TensorDigest { path, spec, sha256 }| {
                (
                    path.name(),
                    Entry {
                        dtype: spec.dtype().name(),
                        shape: spec.shape(),
                        sha256: hex::encode(sha256),
                    },
                )
            }))
        }

        show::write_json(out, &Document { tensors: &self.tensors, metadata: Json(&self.metadata) })
    }
}

/// A line for each tensor: its digest, name, type and shape.
impl fmt::Display for Digests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensors.iter().try_for_each(|TensorDigest { path, spec, sha256 }| {
            writeln!(f, "{}  {path}  {} {:?}", hex::encode(sha256), spec.dtype(), spec.shape())
        })
    }
}
