//! Arrow IPC, uncompressed, with one batch for each tensor.
//!
//! A batch is one row of name, shape and bytes. As a binary value, the payload needs no validity
//! bitmap. Arrow has no way to read into a caller's buffer.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, LargeBinaryArray, ListArray, RecordBatch, StringArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_ipc::reader::{FileReader, StreamDecoder, StreamReader};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use bytes::Bytes;

use super::{Received, Send, System};
use crate::workload::{Sample, Workload};

pub(crate) struct Arrow {
    workload: Arc<Workload>,
    batches: Vec<RecordBatch>,
}

fn batch(sample: &Sample) -> Result<RecordBatch> {
    let extents = sample.shape.iter().copied().map(Some);
    let shape = ListArray::from_iter_primitive::<UInt64Type, _, _>([Some(extents)]);
    let offsets = OffsetBuffer::from_lengths([sample.bytes.len()]);
    let bytes = LargeBinaryArray::try_new(offsets, sample.bytes.clone().into(), None)?;
    Ok(RecordBatch::try_from_iter([
        ("name", Arc::new(StringArray::from(vec![&sample.name[..]])) as ArrayRef),
        ("shape", Arc::new(shape)),
        ("bytes", Arc::new(bytes)),
    ])?)
}

impl System for Arrow {
    const NAME: &'static str = "arrow";
    type Tensor = RecordBatch;

    fn prepare(workload: &Arc<Workload>) -> Result<Vec<Self>> {
        let batches = workload.samples.iter().map(batch).collect::<Result<_>>()?;
        Ok(vec![Self { workload: workload.clone(), batches }])
    }

    fn workload(&self) -> &Workload {
        &self.workload
    }

    fn bytes(batch: &RecordBatch) -> &[u8] {
        batch.column(2).as_binary::<i64>().value(0)
    }

    fn sender(&self, sink: impl Write) -> Result<impl FnMut(Send) -> Result<()>> {
        let mut writer = StreamWriter::try_new(sink, self.batches[0].schema_ref())?;
        Ok(move |step| {
            Ok(match step {
                Send::Tensor(index) => writer.write(&self.batches[index]),
                Send::Flush => writer.flush(),
                Send::Finish => writer.finish().and_then(|()| writer.flush()),
            }?)
        })
    }

    fn receiver(
        &self,
        source: impl Read,
    ) -> Result<impl FnMut(Option<&mut [u8]>) -> Result<Received<RecordBatch>>> {
        let mut reader = StreamReader::try_new(source, None)?;
        Ok(move |_: Option<&mut [u8]>| {
            Ok(reader.next().transpose()?.map_or(Received::End, Received::Owned))
        })
    }

    fn view(&self, wire: &Bytes, mut show: impl FnMut(&[u8])) -> Result<()> {
        let (mut rest, mut decoder) = (Buffer::from(wire.clone()), StreamDecoder::new());
        while let Some(batch) = decoder.decode(&mut rest)? {
            show(Self::bytes(&batch));
        }
        Ok(decoder.finish()?)
    }

    fn write_file(&self, path: &Path) -> Result<()> {
        let sink = self.buffered_sink(File::create(path)?);
        let mut writer = FileWriter::try_new(sink, self.batches[0].schema_ref())?;
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(writer.into_inner()?.flush()?)
    }

    /// Unbuffered, since it seeks before every read.
    fn read_file(&self, path: &Path) -> Result<Vec<RecordBatch>> {
        Ok(FileReader::try_new(File::open(path)?, None)?.collect::<Result<_, _>>()?)
    }
}
