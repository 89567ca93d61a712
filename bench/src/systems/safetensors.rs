//! safetensors: one file for all tensors, or on a stream one message for each, behind its length.

use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors, View};

use super::{Received, Send, System};
use crate::workload::{Element, Workload};

pub(crate) struct Safetensors {
    workload: Arc<Workload>,
    views: Vec<Described>,
}

/// Like the crate's `TensorView`, but it holds its bytes.
struct Described(Dtype, Vec<usize>, Bytes);

impl View for &Described {
    fn dtype(&self) -> Dtype {
        self.0
    }

    fn shape(&self) -> &[usize] {
        &self.1
    }

    fn data(&self) -> std::borrow::Cow<'_, [u8]> {
        self.2[..].into()
    }

    fn data_len(&self) -> usize {
        self.2.len()
    }
}

/// Maps a file, which is how the crate's documentation reads one.
#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: the file is in this process's own temporary folder, and nothing writes to it now.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

/// Parses and validates a message, and says where its one tensor lies.
fn locate(message: &[u8]) -> Result<Range<usize>> {
    let parsed = SafeTensors::deserialize(message)?;
    let (_, view) = parsed.iter().next().context("a message holds no tensor")?;
    Ok(message.len() - view.data().len()..message.len())
}

impl System for Safetensors {
    const NAME: &'static str = "safetensors";
    type Tensor = (Vec<u8>, Range<usize>);

    fn prepare(workload: &Arc<Workload>) -> Result<Vec<Self>> {
        let views = workload.samples.iter().map(|sample| {
            let dtype = match sample.element {
                Element::Float32 => Dtype::F32,
                Element::Float16 => Dtype::F16,
                Element::BFloat16 => Dtype::BF16,
            };
            let shape = sample.shape.iter().map(|&extent| extent as usize).collect();
            Described(dtype, shape, sample.bytes.clone())
        });
        Ok(vec![Self { views: views.collect(), workload: workload.clone() }])
    }

    fn workload(&self) -> &Workload {
        &self.workload
    }

    fn bytes((message, range): &Self::Tensor) -> &[u8] {
        &message[range.clone()]
    }

    fn sender(&self, mut sink: impl Write) -> Result<impl FnMut(Send) -> Result<()>> {
        Ok(move |step| {
            let Send::Tensor(index) = step else { return Ok(sink.flush()?) };
            let named = (&self.workload.samples[index].name, &self.views[index]);
            let message = safetensors::serialize([named], None)?;
            sink.write_all(&(message.len() as u64).to_le_bytes())?;
            Ok(sink.write_all(&message)?)
        })
    }

    fn receiver(
        &self,
        mut source: impl Read,
    ) -> Result<impl FnMut(Option<&mut [u8]>) -> Result<Received<Self::Tensor>>> {
        let mut expected = self.workload.order();
        Ok(move |offered: Option<&mut [u8]>| {
            if expected.next().is_none() {
                return Ok(Received::End);
            }
            let mut len = [0; 8];
            source.read_exact(&mut len)?;
            let len = u64::from_le_bytes(len) as usize;
            if let Some(message) = offered.and_then(|buffer| buffer.get_mut(..len)) {
                source.read_exact(message)?;
                return Ok(Received::InPlace(locate(message)?));
            }
            let mut message = vec![0; len];
            source.read_exact(&mut message)?;
            locate(&message).map(|range| Received::Owned((message, range)))
        })
    }

    fn view(&self, wire: &Bytes, mut show: impl FnMut(&[u8])) -> Result<()> {
        let mut rest = &wire[..];
        while let Ok(len) = rest.try_get_u64_le() {
            let message = rest.split_off(..len as usize).context("a message is cut short")?;
            show(&message[locate(message)?]);
        }
        Ok(())
    }

    fn write_file(&self, path: &Path) -> Result<()> {
        let names = self.workload.samples.iter().map(|sample| &sample.name);
        Ok(safetensors::serialize_to_file(names.zip(&self.views), None, path)?)
    }

    fn read_file(&self, path: &Path) -> Result<Vec<Self::Tensor>> {
        let mapping = map(path)?;
        let file = SafeTensors::deserialize(&mapping)?;
        let tensors = self.workload.samples.iter().map(|sample| {
            let bytes = file.tensor(&sample.name)?.data();
            Ok((bytes.to_vec(), 0..bytes.len()))
        });
        tensors.collect()
    }
}
