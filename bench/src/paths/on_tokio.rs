//! Loopback for the two systems that have a tokio API. Each end has a thread and a runtime of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hurray_io::stream::{StreamReader, StreamWriter};
use tensorwire_async_driver::{Buffer, Item, Reader, Tensor, Writer};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use super::links::{both_ends, loopback};
use crate::measure::{Case, Check};
use crate::systems::{Hurray, System, Tensorwire};
use crate::workload::Workload;

pub(super) fn cases(workload: &Arc<Workload>) -> Result<[Case; 2]> {
    let (ours, theirs) =
        (Tensorwire::prepare(workload)?.remove(0), Hurray::prepare(workload)?.remove(0));
    Ok([
        Case::new(Tensorwire::NAME, move |check| tensorwire(&ours, check)),
        Case::new(Hurray::NAME, move |check| hurray(&theirs, check)),
    ])
}

fn tensorwire(system: &Tensorwire, check: Check) -> Result<Duration> {
    let (workload, spec) = (system.workload(), &system.specs[0]);
    let mut tensor = Tensor::new(spec.clone(), [Buffer::for_overwrite(spec.byte_len())?])?;
    tensor.values_mut().fill(0);
    let receive = async |socket| {
        let mut reader = Reader::new(socket);
        for index in workload.order() {
            let item = reader.read_into(tensor).await?;
            tensor = item.and_then(Item::into_tensor).context("a tensor is missing")?;
            if check == Check::Everything {
                workload.check(index, tensor.values())?;
            }
        }
        ensure!(reader.read_item().await?.is_none(), "the stream does not end");
        Ok(tensor)
    };
    let send = async |socket| {
        let mut writer = Writer::new(socket);
        for sample in workload.order().map(|index| &workload.samples[index]) {
            writer.write_tensor(&sample.name, spec, &sample.bytes).await?;
        }
        Ok(writer.finish().await.map(drop)?)
    };
    let (last, time) = between_runtimes(receive, send)?;
    workload.check(workload.order().last().unwrap_or(0), last.values()).map(|()| time)
}

fn hurray(system: &Hurray, check: Check) -> Result<Duration> {
    let workload = system.workload();
    let receive = async |socket| {
        let (mut reader, mut last) = (StreamReader::new(socket), None);
        for index in workload.order() {
            drop(last.take());
            let tensor = reader.next_tensor().await?.context("a tensor is missing")?;
            if check == Check::Everything {
                workload.check(index, &tensor.buffers[0])?;
            }
            last = Some((index, tensor));
        }
        last.context("nothing was sent")
    };
    let send = async |socket| {
        let mut writer = StreamWriter::new(socket);
        for (index, bytes) in workload.order().zip(workload.payloads()) {
            writer.write_tensor(&system.descriptors[index], &[bytes]).await?;
        }
        Ok(writer.finish().await.map(drop)?)
    };
    let ((index, last), time) = between_runtimes(receive, send)?;
    workload.check(index, &last.buffers[0]).map(|()| time)
}

fn between_runtimes<T>(
    receive: impl AsyncFnOnce(TcpStream) -> Result<T>,
    send: impl AsyncFnOnce(TcpStream) -> Result<()> + Send,
) -> Result<(T, Duration)> {
    let (near, far) = loopback()?;
    let ((here, near), (there, far)) = (register(near)?, register(far)?);
    both_ends(|| here.block_on(receive(near)), || there.block_on(send(far)))
}

fn register(socket: std::net::TcpStream) -> Result<(Runtime, TcpStream)> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    socket.set_nonblocking(true)?;
    let socket = runtime.block_on(async { TcpStream::from_std(socket) })?;
    Ok((runtime, socket))
}
