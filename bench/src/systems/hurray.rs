//! hurray-io. Its streams carry no names, and it has no way to read into a caller's buffer.
//!
//! Its API is async. Here it runs on blocking I/O, which spares it the cost of a runtime.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use hurray_core::{
    BufferHandle, DeviceTag, ElementType, LayoutDescriptor, MIN_BUFFER_ALIGNMENT, Shape,
    ShardDescriptor, SyncMode, TensorDescriptor,
};
use hurray_io::file::{FileReader, FileWriter};
use hurray_io::stream::{StreamReader, StreamWriter};
use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};

use super::{Received, Send, System};
use crate::workload::{Element, Workload};

pub(crate) struct Hurray {
    workload: Arc<Workload>,
    pub(crate) descriptors: Vec<TensorDescriptor>,
}

impl Hurray {
    /// A descriptor with one buffer of `len` bytes, or with none.
    pub(crate) fn descriptor(
        (element, shape, layout): (ElementType, &[u64], LayoutDescriptor),
        len: Option<usize>,
        shard: Option<ShardDescriptor>,
    ) -> Result<TensorDescriptor> {
        let (device, sync) = (DeviceTag::Cpu, SyncMode::ProducerSynced);
        let buffer =
            len.map(|len| BufferHandle::new(len as u64, MIN_BUFFER_ALIGNMENT, device, sync));
        let (shape, buffers) = (Shape::new(shape.to_vec())?, Vec::from_iter(buffer.transpose()?));
        Ok(TensorDescriptor::new(
            1, 0, element, shape, 0, layout, buffers, None, shard, None, None,
        )?)
    }
}

impl System for Hurray {
    const NAME: &'static str = "hurray";
    type Tensor = (TensorDescriptor, Vec<Bytes>);

    fn prepare(workload: &Arc<Workload>) -> Result<Vec<Self>> {
        let descriptors = workload.samples.iter().map(|sample| {
            let element = match sample.element {
                Element::Float32 => ElementType::Float32,
                Element::Float16 => ElementType::Float16,
                Element::BFloat16 => ElementType::BFloat16,
            };
            let dense = (element, &sample.shape[..], LayoutDescriptor::RowMajor);
            Self::descriptor(dense, Some(sample.bytes.len()), None)
        });
        let descriptors = descriptors.collect::<Result<_>>()?;
        Ok(vec![Self { workload: workload.clone(), descriptors }])
    }

    fn workload(&self) -> &Workload {
        &self.workload
    }

    fn bytes((_, buffers): &Self::Tensor) -> &[u8] {
        &buffers[0]
    }

    fn sender(&self, sink: impl Write) -> Result<impl FnMut(Send) -> Result<()>> {
        // Only `finish` flushes, and a writer has no state, so each step gets one of its own.
        let mut sink = Blocking(sink);
        Ok(move |step| {
            let mut writer = StreamWriter::new(&mut sink);
            let Send::Tensor(index) = step else { return Ok(now(writer.finish()).map(drop)?) };
            let bytes = &self.workload.samples[index].bytes;
            Ok(now(writer.write_tensor(&self.descriptors[index], &[bytes]))?)
        })
    }

    fn receiver(
        &self,
        source: impl Read,
    ) -> Result<impl FnMut(Option<&mut [u8]>) -> Result<Received<Self::Tensor>>> {
        let mut reader = StreamReader::new(Blocking(source));
        Ok(move |_: Option<&mut [u8]>| {
            Ok(match now(reader.next_tensor())? {
                Some(tensor) => Received::Owned((tensor.descriptor, tensor.buffers)),
                None => Received::End,
            })
        })
    }

    /// Its readers always copy, so this decodes the descriptors where they lie.
    fn view(&self, wire: &Bytes, mut show: impl FnMut(&[u8])) -> Result<()> {
        let mut rest = &wire[..];
        while let Some(&[.., a, b, c, d]) = rest.first_chunk::<10>() {
            let (descriptor, after) = rest.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
            let len = TensorDescriptor::decode(descriptor)?.buffers[0].byte_size() as usize;
            show(after.get(..len).context("the payload is cut short")?);
            rest = &after[len..];
        }
        Ok(())
    }

    fn write_file(&self, path: &Path) -> Result<()> {
        let mut writer = now(FileWriter::new(Blocking(self.buffered_sink(File::create(path)?))))?;
        for (sample, descriptor) in self.workload.samples.iter().zip(&self.descriptors) {
            now(writer.write_tensor(&sample.name, descriptor, &[&sample.bytes]))?;
        }
        Ok(now(writer.finish(Vec::new()))?.0.flush()?)
    }

    /// Unbuffered, since it seeks before every read.
    fn read_file(&self, path: &Path) -> Result<Vec<Self::Tensor>> {
        let mut reader = now(FileReader::open(Blocking(File::open(path)?)))?;
        let tensors = self.workload.samples.iter().map(|sample| {
            let tensor = now(reader.read_tensor(&sample.name))?;
            Ok((tensor.descriptor, tensor.buffers))
        });
        tensors.collect()
    }
}

/// The result of a future whose I/O is all [`Blocking`].
#[inline]
fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("blocking I/O is always ready"),
    }
}

struct Blocking<T>(T);

impl<T> Unpin for Blocking<T> {}

type Ready<T> = Poll<io::Result<T>>;

impl<T: Read> AsyncRead for Blocking<T> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, room: &mut ReadBuf) -> Ready<()> {
        Poll::Ready(self.0.read(room.initialize_unfilled()).map(|len| room.advance(len)))
    }
}

impl<T: Write> AsyncWrite for Blocking<T> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Ready<usize> {
        Poll::Ready(self.0.write(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Ready<()> {
        Poll::Ready(self.0.flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Ready<()> {
        self.poll_flush(cx)
    }
}

impl<T: Seek> AsyncSeek for Blocking<T> {
    fn start_seek(mut self: Pin<&mut Self>, position: SeekFrom) -> io::Result<()> {
        self.0.seek(position).map(drop)
    }

    fn poll_complete(mut self: Pin<&mut Self>, _: &mut Context) -> Ready<u64> {
        Poll::Ready(self.0.stream_position())
    }
}
