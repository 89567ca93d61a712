//! Tensorwire, through the drivers' public API with default options, so with every check on.

use std::io::{Read, Write};
use std::marker;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use tensorwire_blocking_driver::{
    DType, Decoder, Event, FileOptions, Item, Reader, Tensor, TensorSpec, WriteOptions, Writer,
};

use super::{Received, Send, System};
use crate::workload::{Element, Workload};

pub(crate) struct Tensorwire {
    workload: Arc<Workload>,
    pub(crate) specs: Vec<TensorSpec>,
}

impl Tensorwire {
    pub(crate) fn create(path: &Path) -> Result<Writer<impl Write + use<>>> {
        let unsynced = FileOptions::default().with_sync(false);
        Ok(Writer::create_with(path, WriteOptions::default(), unsynced)?)
    }

    #[inline]
    fn write(&self, writer: &mut Writer<impl Write>, index: usize) -> Result<()> {
        let sample = &self.workload.samples[index];
        Ok(writer.write_tensor(&sample.name, &self.specs[index], &sample.bytes)?)
    }
}

impl System for Tensorwire {
    const NAME: &'static str = crate::measure::OURS;
    const VERIFIES: bool = true;
    const TUNES_PIPES: bool = true;
    type Tensor = Item;

    fn prepare(workload: &Arc<Workload>) -> Result<Vec<Self>> {
        let specs = workload.samples.iter().map(|sample| {
            let dtype = match sample.element {
                Element::Float32 => DType::Float32,
                Element::Float16 => DType::Float16,
                Element::BFloat16 => DType::BFloat16,
            };
            TensorSpec::new(dtype, &sample.shape)
        });
        Ok(vec![Self { specs: specs.collect::<Result<_, _>>()?, workload: workload.clone() }])
    }

    fn workload(&self) -> &Workload {
        &self.workload
    }

    fn bytes(item: &Item) -> &[u8] {
        item.as_tensor().map_or(&[], Tensor::values)
    }

    fn buffered_sink(&self, sink: impl Write + marker::Send) -> impl Write + marker::Send {
        sink
    }

    fn buffered_source(&self, source: impl Read) -> impl Read {
        source
    }

    fn sender(&self, sink: impl Write) -> Result<impl FnMut(Send) -> Result<()>> {
        let mut writer = Writer::new(sink);
        Ok(move |step| match step {
            Send::Tensor(index) => self.write(&mut writer, index),
            Send::Flush => Ok(writer.flush()?),
            Send::Finish => Ok(writer.finish().map(drop)?),
        })
    }

    fn receiver(
        &self,
        source: impl Read,
    ) -> Result<impl FnMut(Option<&mut [u8]>) -> Result<Received<Item>>> {
        let (mut reader, mut specs) = (Reader::new(source), self.specs.iter().cycle());
        Ok(move |offered: Option<&mut [u8]>| {
            let received = match offered.zip(specs.next()) {
                Some((buffer, spec)) => {
                    let len = spec.byte_len() as usize;
                    reader.read_into(spec, &mut buffer[..len])?.map(|_| Received::InPlace(0..len))
                }
                None => reader.read_item()?.map(Received::Owned),
            };
            Ok(received.unwrap_or(Received::End))
        })
    }

    fn decoder(
        &self,
        wire: &[u8],
    ) -> Result<impl FnMut(Option<&mut [u8]>) -> Result<Received<Item>>> {
        let mut reader = Reader::from_slice(wire);
        Ok(move |_: Option<&mut [u8]>| {
            Ok(reader.read_item()?.map_or(Received::End, Received::Owned))
        })
    }

    fn view(&self, wire: &Bytes, mut show: impl FnMut(&[u8])) -> Result<()> {
        let (mut rest, mut decoder) = (&wire[..], Decoder::default());
        while (1..=rest.len()).contains(&decoder.wants()) {
            let step = decoder.decode(rest)?;
            rest = &rest[step.consumed()..];
            if let Some(Event::Block(block)) = step.into_event() {
                show(block);
            }
        }
        Ok(decoder.finish(rest.len())?)
    }

    fn write_file(&self, path: &Path) -> Result<()> {
        let mut writer = Self::create(path)?;
        writer.write_tensors(self.workload.order().map(|index| {
            let sample = &self.workload.samples[index];
            (&sample.name, &self.specs[index], &sample.bytes[..])
        }))?;
        Ok(writer.finish().map(drop)?)
    }

    /// On one thread, like the others.
    fn read_file(&self, path: &Path) -> Result<Vec<Item>> {
        Ok(Reader::open(path)?.collect::<Result<_, _>>()?)
    }
}
