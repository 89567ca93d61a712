//! Routes between two threads. Each trial has a new connection, made before the timer starts.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::{Consumer, into_fresh_memory, reusable_buffer};
use crate::machine;
use crate::measure::{Case, Check, timed};
use crate::systems::{self, System};

pub(super) fn loopback() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (near, far) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    Ok((near, far))
}

pub(super) fn bare_pipe() -> Result<(PipeReader, PipeWriter)> {
    Ok(io::pipe()?)
}

/// A pipe that is as large as tensorwire makes a bare one, and is written in the same way.
pub(super) fn tuned_pipe() -> Result<(PipeReader, impl Write + Send)> {
    let (source, sink) = io::pipe()?;
    #[cfg(unix)]
    let sink = tensorwire_blocking_driver::PipeSink::new(sink);
    Ok((source, sink))
}

/// Times `near` while `far` runs on another thread. Each owns its end, so a failure frees the other.
///
/// Each has a core of its own: left to the scheduler, a lucky placement would decide the best time.
pub(super) fn both_ends<T>(
    near: impl FnOnce() -> Result<T>,
    far: impl FnOnce() -> Result<()> + Send,
) -> Result<(T, Duration)> {
    let start = Barrier::new(2);
    thread::scope(|scope| {
        let far = scope.spawn(|| {
            machine::on_core(1, || {
                start.wait();
                far()
            })
        });
        // The barrier is inside the timer, or the far end could get a head start.
        let near = machine::on_core(0, || {
            timed(|| {
                start.wait();
                near()
            })
        });
        let far = far.join().expect("the far end does not panic");
        near.and_then(|near| far.map(|()| near))
    })
}

fn stream<S: System>(
    system: &S,
    (source, sink): (impl Read, impl Write + Send),
    buffer: Option<&mut [u8]>,
    check: Check,
) -> Result<Duration> {
    let mut consumer = Consumer::new(system, buffer, check);
    let (source, sink) = (system.buffered_source(source), system.buffered_sink(sink));
    let ((), time) = both_ends(|| consumer.take_all(source), || system.send_all(sink))?;
    consumer.check_last().map(|()| time)
}

pub(super) fn reusing<S: System, R: Read + 'static, W: Write + Send + 'static>(
    system: S,
    connect: fn() -> Result<(R, W)>,
) -> Result<Case> {
    let mut buffer = reusable_buffer(system.workload())?;
    Ok(Case::new(S::NAME, move |check| stream(&system, connect()?, Some(&mut buffer), check)))
}

pub(super) fn on_one_core<S: System>(system: S) -> Result<Case> {
    let mut buffer = reusable_buffer(system.workload())?;
    Ok(Case::new(S::NAME, move |check| {
        machine::on_core(0, || stream(&system, loopback()?, Some(&mut buffer), check))
    }))
}

pub(super) fn owned<S: System>(system: S) -> Case {
    Case::new(S::NAME, move |check| stream(&system, loopback()?, None, check))
}

pub(super) fn keeping<S: System>(system: S) -> Case {
    Case::new(S::NAME, move |_| {
        let (source, sink) = loopback()?;
        let (source, sink) = (system.buffered_source(source), system.buffered_sink(sink));
        into_fresh_memory(&system, || {
            both_ends(|| system.keep_all(source), || system.send_all(sink))
        })
    })
}

pub(super) fn round_trip<S: System>(system: S) -> Result<Case> {
    let mut replies = reusable_buffer(system.workload())?;
    let mut requests = reusable_buffer(system.workload())?;
    Ok(Case::new(S::NAME, move |check| {
        let (near, far) = loopback()?;
        let mut client = Consumer::new(&system, Some(&mut replies), check);
        let serve = || {
            let mut server = Consumer::new(&system, Some(&mut requests), check);
            converse(&mut server, far, false).and_then(|()| server.check_last())
        };
        let ((), time) = both_ends(|| converse(&mut client, near, true), serve)?;
        client.check_last().map(|()| time)
    }))
}

/// Sends and receives each tensor in turn, or with `asks` false the other way round.
fn converse<S: System>(consumer: &mut Consumer<S>, socket: TcpStream, asks: bool) -> Result<()> {
    use systems::Send::{Flush, Tensor};
    let system = consumer.system;
    let mut send = system.sender(system.buffered_sink(&socket))?;
    // A receiver may wait for the start of the other's stream.
    send(Flush)?;
    let mut receive = system.receiver(system.buffered_source(&socket))?;
    for index in system.workload().order() {
        if !asks {
            consumer.take(index, &mut receive)?;
        }
        send(Tensor(index))?;
        send(Flush)?;
        if asks {
            consumer.take(index, &mut receive)?;
        }
    }
    Ok(())
}
