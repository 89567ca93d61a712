//! Writes an object in parts, which appears only when all of them are there.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, iter, mem};

use object_store::ObjectStoreExt;
use tensorwire_blocking_driver::{Error, Owner, Result};

use super::location::Location;
use super::process::{Parts, Process, Task, lock};
use crate::remote::NewObject;
use crate::store::error;

/// How long an abort waits for the parts in flight.
const SETTLE_TIME: Duration = Duration::from_secs(5);

/// S3 takes 10,000 parts, each but the last of 5 MiB to 5 GiB. These come to 8 TB.
fn part_bytes(number: usize) -> usize {
    (8 << 20) << (number / 1000).min(9)
}

pub(super) struct Upload {
    location: Location,
    owner: Owner,
    part: Vec<u8>,
    part_count: usize,
    /// `None` until there is more than one part.
    parts: Option<Arc<Parts>>,
    in_flight: VecDeque<Task<()>>,
    state: State,
}

enum State {
    Open,
    Prepared,
    Committed,
    Failed(Error),
}

impl Upload {
    pub(super) fn new(location: Location) -> Result<Self> {
        location.check_writable()?;
        if location.key.as_ref().is_empty() {
            return Err(
                location.locate(error!(Misuse, "the URL names a bucket, and no object in it"))
            );
        }
        let (part, parts, in_flight) = Default::default();
        Ok(Self {
            location,
            owner: Owner::current(),
            part,
            part_count: 0,
            parts,
            in_flight,
            state: State::Open,
        })
    }

    /// A part may have been lost, so nothing can follow a failure.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.owner.check("upload")?;
        if let State::Failed(error) = &self.state {
            return Err(error.clone());
        }
        action(self).inspect_err(|error| {
            self.abort();
            self.state = State::Failed(error.clone());
        })
    }

    fn send_part(&mut self) -> Result<()> {
        let process = Process::current()?;
        let parts = match &self.parts {
            Some(parts) => parts,
            None => {
                let begun = self
                    .location
                    .call(|client, key| async move { client.put_multipart(&key).await })?;
                let parts = self.parts.insert(Arc::new(Mutex::new(Some(begun))));
                process.track(parts);
                parts
            }
        };
        let permit = process.spawn(async { Ok(process.part_permits.acquire().await) }).wait()?;
        let sending =
            lock(parts).as_mut().ok_or_else(aborted)?.put_part(mem::take(&mut self.part).into());
        self.part_count += 1;
        self.in_flight.push_back(self.location.start(|_, _| async move {
            let _permit = permit;
            sending.await
        })?);
        while let Some(task) = self.in_flight.pop_front_if(|task| task.is_finished()) {
            task.wait()?;
        }
        Ok(())
    }

    fn send_rest(&mut self) -> Result<()> {
        if !self.part.is_empty() || self.part_count == 0 {
            self.send_part()?;
        }
        iter::from_fn(|| self.in_flight.pop_front()).try_for_each(Task::wait)
    }

    fn complete(&mut self) -> Result<()> {
        let Some(parts) = self.parts.clone() else {
            let bytes = mem::take(&mut self.part).into();
            return self
                .location
                .call(|client, key| async move { client.put(&key, bytes).await.map(drop) });
        };
        self.send_rest()?;
        let mut upload = lock(&parts).take().ok_or_else(aborted)?;
        self.location.call(|_, _| async move {
            upload.complete().await.map(drop).inspect_err(|_| *lock(&parts) = Some(upload))
        })
    }

    fn abort(&mut self) {
        // A part that is still on its way may be stored after the abort.
        let deadline = Instant::now() + SETTLE_TIME;
        self.in_flight.drain(..).for_each(|part| part.settle(deadline));
        match (self.parts.take(), self.owner.is_inherited()) {
            (Some(parts), false) => _ = Process::current().map(|process| process.abort([parts])),
            (inherited, _) => mem::forget(inherited),
        }
    }
}

fn aborted() -> Error {
    error!(Io, "the upload has been aborted")
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.attempt(|upload| {
            if !matches!(upload.state, State::Open) {
                return Err(error!(Misuse, "the upload is complete"));
            }
            if upload.part.len() == part_bytes(upload.part_count) {
                upload.send_part()?;
            }
            let (room, len) = (part_bytes(upload.part_count), upload.part.len());
            let bytes = &bytes[..bytes.len().min(room - len)];
            // Most small objects are far smaller than a part.
            let more = if len + bytes.len() > 1 << 20 { room - len } else { bytes.len() };
            upload.part.try_reserve(more).map_err(io::Error::from)?;
            upload.part.extend_from_slice(bytes);
            Ok(bytes.len())
        })?)
    }

    /// Nothing can be seen before the commit, and parts have a least size.
    fn flush(&mut self) -> io::Result<()> {
        Ok(self.attempt(|_| Ok(()))?)
    }
}

impl NewObject for Upload {
    fn prepare(&mut self) -> Result<()> {
        self.attempt(|upload| match upload.state {
            State::Open => upload.send_rest().map(|()| upload.state = State::Prepared),
            _ => Ok(()),
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.attempt(|upload| match upload.state {
            State::Committed => Ok(()),
            _ => upload.complete().map(|()| upload.state = State::Committed),
        })
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.abort();
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.shown("").fmt(f)
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    #[test]
    fn the_parts_keep_to_the_limits_of_s3_and_hold_five_terabytes() {
        let sizes = (0..10_000).map(super::part_bytes);
        assert!(sizes.clone().all(|bytes| (5 << 20..=5 << 30).contains(&bytes)));
        assert!(sizes.sum::<usize>() >= 5 << 40);
    }
}
