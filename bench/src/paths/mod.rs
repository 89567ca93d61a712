//! What is timed. A [`Route`] is written once, for any system, so that all do the same work.

mod files;
mod in_memory;
mod links;
mod on_tokio;
pub(crate) mod reshard;
pub(crate) mod structure;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tensorwire_blocking_driver::Buffer;

use crate::machine;
use crate::measure::{Case, Check};
use crate::systems::{Arrow, Hurray, Raw, Received, Safetensors, System, Tensorwire};
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    /// Loopback, into one buffer where the system can.
    Tcp,
    /// The same, with both ends pinned to one core.
    TcpOneCore,
    /// The same, on tokio where the system can; raw stays blocking.
    TcpAsync,
    /// Loopback, with each tensor owned and then dropped.
    TcpOwned,
    /// Loopback, with each tensor kept in fresh memory.
    TcpKeep,
    Pipe,
    RoundTrip,
    FileWrite,
    FileKeep,
    View,
    Decode,
    Encode,
}

impl Route {
    /// The cases of every system.
    pub(crate) fn cases(self, workload: Workload) -> Result<Vec<Case>> {
        let workload = Arc::new(workload);
        let mut raw = Raw::prepare(&workload)?;
        match self {
            Self::FileWrite => raw = Raw::for_files(raw),
            // The variants differ in how they write, which these do not time.
            Self::FileKeep | Self::View | Self::Decode => raw.truncate(1),
            _ => {}
        }
        let mut cases = self.cases_of(raw)?;
        if self == Self::TcpAsync {
            cases.extend(on_tokio::cases(&workload)?);
            return Ok(cases);
        }
        cases.extend(self.cases_of(Tensorwire::prepare(&workload)?)?);
        cases.extend(self.cases_of(Hurray::prepare(&workload)?)?);
        cases.extend(self.cases_of(Arrow::prepare(&workload)?)?);
        cases.extend(self.cases_of(Safetensors::prepare(&workload)?)?);
        Ok(cases)
    }

    pub(crate) fn cases_of<S: System>(self, variants: Vec<S>) -> Result<Vec<Case>> {
        let cases = variants.into_iter().map(|system| match self {
            Self::Tcp | Self::TcpAsync => links::reusing(system, links::loopback),
            Self::TcpOneCore => links::on_one_core(system),
            Self::TcpOwned => Ok(links::owned(system)),
            Self::TcpKeep => Ok(links::keeping(system)),
            Self::Pipe if S::TUNES_PIPES => links::reusing(system, links::bare_pipe),
            Self::Pipe => links::reusing(system, links::tuned_pipe),
            Self::RoundTrip => links::round_trip(system),
            Self::FileWrite => files::write(system),
            Self::FileKeep => files::keep(system),
            Self::View => in_memory::view(system),
            Self::Decode => in_memory::decode(system),
            Self::Encode => Ok(in_memory::encode(system)),
        });
        cases.collect()
    }
}

/// Takes tensors one after another, and holds on to the last so that it can be checked afterwards.
pub(crate) struct Consumer<'a, S: System> {
    system: &'a S,
    /// The buffer to offer, if it is to be reused.
    buffer: Option<&'a mut [u8]>,
    check: Check,
    last: Option<(usize, Received<S::Tensor>)>,
}

impl<'a, S: System> Consumer<'a, S> {
    pub(crate) fn new(system: &'a S, mut buffer: Option<&'a mut [u8]>, check: Check) -> Self {
        // What the last trial left must not pass for this one's.
        buffer.iter_mut().for_each(|buffer| buffer.fill(0));
        Self { system, buffer, check, last: None }
    }

    #[inline]
    fn take(
        &mut self,
        index: usize,
        receive: &mut impl FnMut(Option<&mut [u8]>) -> Result<Received<S::Tensor>>,
    ) -> Result<()> {
        // Dropped first, so that an allocator can hand the same memory out again.
        self.last = None;
        self.last = Some((index, receive(self.buffer.as_deref_mut())?));
        if self.check == Check::Everything { self.check_last() } else { Ok(()) }
    }

    /// Takes a whole stream, with its end.
    pub(crate) fn take_all(&mut self, source: impl Read) -> Result<()> {
        self.drain(self.system.receiver(source)?)
    }

    fn drain(
        &mut self,
        mut receive: impl FnMut(Option<&mut [u8]>) -> Result<Received<S::Tensor>>,
    ) -> Result<()> {
        self.system.workload().order().try_for_each(|index| self.take(index, &mut receive))?;
        ensure!(matches!(receive(None)?, Received::End), "more tensors arrived than were sent");
        Ok(())
    }

    fn check_last(&self) -> Result<()> {
        let workload = self.system.workload();
        match (&self.last, &self.buffer) {
            (Some((index, Received::Owned(tensor))), _) => workload.check(*index, S::bytes(tensor)),
            (Some((index, Received::InPlace(range))), Some(buffer)) => {
                workload.check(*index, &buffer[range.clone()])
            }
            _ => bail!("fewer tensors arrived than were sent"),
        }
    }
}

/// A buffer that holds any tensor of the workload, and a header before it.
fn reusable_buffer(workload: &Workload) -> Result<Buffer> {
    Ok(Buffer::zeroed(workload.largest() as u64 + 4096)?)
}

/// Runs a trial that keeps every tensor, and checks them all.
///
/// A program that loads a model has no memory to recycle, so no system may reuse the last trial's.
fn into_fresh_memory<S: System>(
    system: &S,
    trial: impl FnOnce() -> Result<(Vec<S::Tensor>, Duration)>,
) -> Result<Duration> {
    machine::release_free_memory();
    // Two trials' worth of tensorwire's pooled buffers are held out of reach.
    let lens = system.workload().payloads().flat_map(|bytes| [bytes.len() as u64; 2]);
    let _pooled = lens.map(Buffer::for_overwrite).collect::<Result<Vec<_>, _>>()?;
    let (kept, time) = trial()?;
    system.workload().check_all(kept.iter().map(S::bytes))?;
    Ok(time)
}

#[cfg(test)]
mod tests {
    use super::Route::*;
    use super::*;
    use crate::measure::{Against, Row};
    use crate::workload::Uniform;

    const FEW: Uniform = Uniform { name: "few", bytes: 100 << 10, count: 5 };

    #[test]
    fn every_system_delivers_on_every_route() {
        let links = [Tcp, TcpAsync, TcpOwned, TcpKeep, Pipe, RoundTrip];
        let pinned = cfg!(target_os = "linux").then_some(TcpOneCore);
        for route in
            links.into_iter().chain(pinned).chain([FileWrite, FileKeep, View, Decode, Encode])
        {
            let row = Row::new("few", "", Against::BestPeer, move || route.cases(FEW.make()?));
            let outcome = row.measure(Duration::ZERO, &[]).expect("the data arrives");
            assert_eq!(outcome.timings.len(), if route == TcpAsync { 3 } else { 5 }, "{route:?}");
        }
    }

    #[test]
    fn wrong_data_fails_a_trial() {
        let raw = Raw::prepare(&Arc::new(FEW.make().unwrap())).unwrap().remove(0);
        let mut wire = Vec::new();
        raw.send_all(&mut wire).unwrap();
        for (at, check) in [(0, Check::Everything), (wire.len() - 1, Check::Afterwards)] {
            let (mut wire, mut consumer) = (wire.clone(), Consumer::new(&raw, None, check));
            wire[at] ^= 1;
            assert!(consumer.take_all(&wire[..]).and_then(|()| consumer.check_last()).is_err());
        }
    }
}
