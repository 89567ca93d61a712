//! One operation on an archive, as a state machine that asks for ranges.
//!
//! Operations are written as `async` code, so that the compiler makes their states. There is no
//! runtime and no waker. The only thing that they ever wait for is [`Port::fetch`], which hands a
//! batch to [`Task::step`] and takes it back at the next step.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use super::request::{Batch, Read, Request};
use super::source::{Pace, ReadAt};
use crate::error::error;
use crate::{ErrorKind, Result};

/// An operation that is under way, and will give a `T`. It may be dropped at any step.
#[must_use = "a task does nothing until it is stepped"]
pub struct Task<'a, T> {
    /// `None` once it has given its result.
    work: Option<Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>>,
    relay: Relay<'a>,
}

/// The outcome of one [`Task::step`].
#[derive(Debug)]
pub enum Progress<'a, T> {
    /// Answer each of these, in any order and on any threads, and then step again. They come by
    /// rising offsets, with neighbours joined as the [`Pace`] allows.
    Wants(Vec<Request<'a>>),
    /// The result, all of which has been verified.
    Done(T),
}

impl<'a, T> Task<'a, T> {
    pub(super) fn new<F>(pace: Pace, work: impl FnOnce(Port<'a>) -> F) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'a,
    {
        let relay = Relay::new(pace);
        Self { work: Some(Box::pin(work(relay.port.clone()))), relay }
    }

    /// Goes on until the task needs bytes or has its result. After a result or an error, it is over.
    pub fn step(&mut self) -> Result<Progress<'_, T>> {
        let mut work = self.work.take().ok_or_else(|| error!(Misuse, "the task is over"))?;
        let progress = self.relay.step(work.as_mut())?;
        self.work = matches!(progress, Progress::Wants(_)).then_some(work);
        Ok(progress)
    }
}

impl<T> fmt::Debug for Task<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("is_over", &self.work.is_none()).finish_non_exhaustive()
    }
}

/// Tells a fault of the stream, which some operations work around, from a failure of the source, of
/// the driver or of this process.
pub(crate) fn damage<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error)
            if error.io_error().is_some()
                || matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Misuse) =>
        {
            Err(error)
        }
        result => Ok(result),
    }
}

/// Runs work that need not be `Send`, answering one request at a time.
pub(crate) fn run<'a, T, F: Future<Output = Result<T>>>(
    source: &impl ReadAt,
    pace: Pace,
    work: impl FnOnce(Port<'a>) -> F,
) -> Result<T> {
    let mut relay = Relay::new(pace);
    let mut work = pin!(work(relay.port.clone()));
    loop {
        match relay.step(work.as_mut())? {
            Progress::Wants(requests) => requests.into_iter().for_each(|r| r.read_from(source)),
            Progress::Done(result) => return Ok(result),
        }
    }
}

/// Where a batch lies while it passes between an operation and its task.
#[derive(Clone, Default)]
pub(crate) struct Port<'a>(Arc<Mutex<Option<Batch<'a>>>>);

impl<'a> Port<'a> {
    /// Gives back the reads once their memory is filled.
    pub(super) async fn fetch(&self, reads: Vec<Read<'a>>) -> Result<Vec<Read<'a>>> {
        let mut batch = Some(Batch::new(reads));
        let answered = poll_fn(|_| self.swap(batch.take()).map_or(Poll::Pending, Poll::Ready));
        answered.await.finish()
    }

    fn swap(&self, batch: Option<Batch<'a>>) -> Option<Batch<'a>> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), batch)
    }
}

/// The driver's end of a port. It holds the batch that the driver's requests borrow from.
struct Relay<'a> {
    port: Port<'a>,
    batch: Option<Batch<'a>>,
    pace: Pace,
}

impl Relay<'_> {
    fn new(pace: Pace) -> Self {
        Self { port: Port::default(), batch: None, pace }
    }

    fn step<T>(
        &mut self,
        work: Pin<&mut (impl Future<Output = Result<T>> + ?Sized)>,
    ) -> Result<Progress<'_, T>> {
        self.port.swap(self.batch.take());
        if let Poll::Ready(result) = work.poll(&mut Context::from_waker(Waker::noop())) {
            return result.map(Progress::Done);
        }
        let batch = self.port.swap(None).expect("an operation waits only for its port");
        self.batch.insert(batch).requests(&self.pace).map(Progress::Wants)
    }
}
