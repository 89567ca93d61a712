//! The tensors that are moved, in no system's own terms.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use safetensors::{Dtype, SafeTensors};
use tensorwire_blocking_driver::Buffer;

/// Small tensors repeat after so many, which keeps their descriptors in the processor's caches, as
/// those made on the spot would be. Large ones all differ, and outgrow the caches as a model does.
const DISTINCT_SMALL: usize = 1024;

/// Tensors of one size.
#[derive(Clone, Copy)]
pub(crate) struct Uniform {
    pub(crate) name: &'static str,
    pub(crate) bytes: usize,
    pub(crate) count: usize,
}

pub(crate) const LARGE: Uniform = Uniform { name: "16MiB", bytes: 16 << 20, count: 8 };
pub(crate) const MEDIUM: Uniform = Uniform { name: "64KiB", bytes: 64 << 10, count: 2048 };
pub(crate) const MESSAGE: Uniform = Uniform { name: "1KiB", bytes: 1 << 10, count: 500 };
pub(crate) const SMALL: Uniform = Uniform { name: "256B", bytes: 256, count: 50_000 };
pub(crate) const TENFOLD_SIZE: Uniform = Uniform { name: "160MiB", bytes: 160 << 20, count: 2 };
pub(crate) const TENFOLD_COUNT: Uniform = Uniform { name: "256Bx10", count: 500_000, ..SMALL };

#[derive(Clone, Copy)]
pub(crate) enum Element {
    Float32,
    Float16,
    BFloat16,
}

pub(crate) struct Sample {
    pub(crate) name: String,
    pub(crate) element: Element,
    pub(crate) shape: Vec<u64>,
    pub(crate) bytes: Bytes,
}

/// `count` tensors, which go round `samples`.
pub(crate) struct Workload {
    pub(crate) samples: Vec<Sample>,
    pub(crate) count: usize,
}

impl Uniform {
    /// Two-dimensional tensors of noise, with 30-byte names.
    pub(crate) fn make(self) -> Result<Workload> {
        let distinct =
            if self.bytes < MEDIUM.bytes { DISTINCT_SMALL.min(self.count) } else { self.count };
        let noise = noise(distinct * self.bytes)?;
        let samples = noise.chunks(self.bytes).enumerate().map(|(index, bytes)| Sample {
            name: format!("model.layers.{index:06}.mlp.weight"),
            element: Element::Float32,
            shape: vec![self.bytes as u64 / 64, 16],
            bytes: noise.slice_ref(bytes),
        });
        Ok(Workload { samples: samples.collect(), count: self.count })
    }
}

pub(crate) fn noise(len: usize) -> Result<Bytes> {
    let mut noise = Buffer::for_overwrite(len as u64)?;
    for (word, index) in noise.as_chunks_mut().0.iter_mut().zip(1u64..) {
        *word = index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    }
    Ok(noise.into())
}

impl Workload {
    /// The tensors of a safetensors file, by name.
    pub(crate) fn checkpoint(path: &Path) -> Result<Self> {
        let file = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        let mut samples = Vec::new();
        for (name, view) in SafeTensors::deserialize(&file)?.tensors() {
            let element = match view.dtype() {
                Dtype::F32 => Element::Float32,
                Dtype::F16 => Element::Float16,
                Dtype::BF16 => Element::BFloat16,
                other => bail!("{name:?} is {other}, but the benchmark takes F32, F16 and BF16"),
            };
            let shape = view.shape().iter().map(|&extent| extent as u64).collect();
            let bytes = Buffer::copy_from(view.data())?.into();
            samples.push(Sample { name, element, shape, bytes });
        }
        ensure!(!samples.is_empty(), "{path:?} holds no tensor");
        samples.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { count: samples.len(), samples })
    }

    /// The index in `samples` of each tensor in turn.
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.samples.len()).cycle().take(self.count)
    }

    pub(crate) fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        self.order().map(|index| &self.samples[index].bytes)
    }

    pub(crate) fn largest(&self) -> usize {
        self.samples.iter().map(|sample| sample.bytes.len()).max().unwrap_or(0)
    }

    pub(crate) fn check(&self, index: usize, received: &[u8]) -> Result<()> {
        let sample = &self.samples[index];
        ensure!(received == sample.bytes, "{:?} did not arrive as it was sent", sample.name);
        Ok(())
    }

    pub(crate) fn check_all<'a>(&self, received: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let received: Vec<_> = received.into_iter().collect();
        ensure!(received.len() == self.count, "{} of {} arrived", received.len(), self.count);
        self.order().zip(received).try_for_each(|(index, bytes)| self.check(index, bytes))
    }
}
