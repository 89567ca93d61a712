//! The threads and connections of this process, and the wait that turns a request into a call.
//!
//! A forked child has its parent's runtime but none of its threads, so it starts one of its own and
//! never touches the other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use object_store::{MultipartUpload, ObjectStore};
use tensorwire_blocking_driver::{Owner, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{timeout, timeout_at};

use super::service::Service;
use crate::interrupt::{self, PULSE};
use crate::store::error;

/// How long a failure or an exit waits for a server to drop an upload's parts.
const ABORT_TIME: Duration = Duration::from_secs(5);
const PARTS_IN_FLIGHT: usize = 8;
/// Each signed URL has a client of its own.
const KEPT_CLIENTS: usize = 32;

/// An upload in parts, until it is completed or aborted.
pub(super) type Parts = Mutex<Option<Box<dyn MultipartUpload>>>;

pub(super) struct Process {
    owner: Owner,
    runtime: Runtime,
    clients: Mutex<HashMap<Service, Arc<dyn ObjectStore>>>,
    uploads: Mutex<Vec<Weak<Parts>>>,
    /// Shared by all uploads, so that their memory in flight is bounded together.
    pub(super) part_permits: Semaphore,
    child: OnceLock<Box<Process>>,
}

static FIRST: OnceLock<Box<Process>> = OnceLock::new();

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Aborts every upload that this process has begun and not completed.
pub(crate) fn abort_uploads() {
    if let Ok(process) = Process::find() {
        let uploads = std::mem::take(&mut *lock(&process.uploads));
        process.abort(uploads.iter().filter_map(Weak::upgrade));
    }
}

impl Process {
    pub(super) fn current() -> Result<&'static Self> {
        let vacant = match Self::find() {
            Ok(process) => return Ok(process),
            Err(vacant) => vacant,
        };
        let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(workers).thread_name("tensorwire-io").enable_all().build()?;
        let (clients, uploads, child) = Default::default();
        let (owner, part_permits) = (Owner::current(), Semaphore::new(PARTS_IN_FLIGHT));
        let made = Self { owner, runtime, clients, uploads, part_permits, child };
        if let Err(spare) = vacant.set(Box::new(made)) {
            spare.runtime.shutdown_background();
        }
        Self::current()
    }

    /// This process's, or else the place for it. It takes no lock, which a child might find held.
    fn find() -> Result<&'static Self, &'static OnceLock<Box<Self>>> {
        match std::iter::successors(FIRST.get(), |process| process.child.get()).last() {
            Some(last) if !last.owner.is_inherited() => Ok(last),
            last => Err(last.map_or(&FIRST, |last| &last.child)),
        }
    }

    pub(super) fn client(&self, service: &Service) -> Result<Arc<dyn ObjectStore>> {
        let mut clients = lock(&self.clients);
        if let Some(client) = clients.get(service) {
            return Ok(client.clone());
        }
        if clients.len() >= KEPT_CLIENTS {
            clients.clear();
        }
        let client = service.connect()?;
        clients.insert(service.clone(), client.clone());
        Ok(client)
    }

    pub(super) fn spawn<T: Send + 'static>(
        &'static self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task { process: self, handle: Some(self.runtime.spawn(work)) }
    }

    pub(super) fn track(&self, upload: &Arc<Parts>) {
        let mut uploads = lock(&self.uploads);
        uploads.retain(|upload| upload.strong_count() > 0);
        uploads.push(Arc::downgrade(upload));
    }

    /// A server that cannot be reached keeps the parts, and nothing more can be done about that.
    pub(super) fn abort(&self, uploads: impl IntoIterator<Item = Arc<Parts>>) {
        let (done, all_done) = std::sync::mpsc::channel::<()>();
        for mut upload in uploads.into_iter().filter_map(|upload| lock(&upload).take()) {
            let done = done.clone();
            self.runtime.spawn(async move {
                (timeout(ABORT_TIME, upload.abort()).await.is_ok(), drop(done))
            });
        }
        drop(done);
        _ = all_done.recv();
    }
}

/// Work on the runtime's threads, which stops if this is dropped.
pub(super) struct Task<T> {
    process: &'static Process,
    handle: Option<JoinHandle<Result<T>>>,
}

impl<T> Task<T> {
    pub(super) fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Gives it until `deadline` to end, whatever its outcome.
    pub(super) fn settle(mut self, deadline: Instant) {
        if let Some(handle) = self.handle.as_mut().filter(|_| !self.process.owner.is_inherited()) {
            _ = self.process.runtime.block_on(async { timeout_at(deadline.into(), handle).await });
        }
    }

    pub(super) fn wait(mut self) -> Result<T> {
        let Process { runtime, owner, .. } = self.process;
        owner.check("request")?;
        let (handle, before) =
            (self.handle.as_mut().expect("it is taken only by drop"), interrupt::count());
        let start = Instant::now();
        loop {
            interrupt::check()?;
            if let Ok(outcome) = runtime.block_on(async { timeout(PULSE, &mut *handle).await }) {
                return outcome.map_err(|cause| error!(Io, "a request failed: {cause}"))?;
            }
            if interrupt::count() != before || interrupt::is_hopeless(start) {
                return Err(error!(Io, "the request was interrupted"));
            }
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        match self.handle.take() {
            Some(handle) if !self.process.owner.is_inherited() => handle.abort(),
            inherited => std::mem::forget(inherited),
        }
    }
}
