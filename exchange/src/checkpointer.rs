//! Saves that go on while the program does, and the steps that they leave.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tensorwire_checkpoint::{Snapshot, State};
use tensorwire_store::{SaveOptions, Series};

use crate::checkpoint::{save, while_job_stands};
use crate::error::{Error, Result, error};
use crate::group::Group;
use crate::node::{self, Node};

/// Saves a run's steps in the background, each as a checkpoint in `ROOT/step-N`.
///
/// One save is in flight at a time. Its failure is given by its [`Saving`], and once more by the
/// next `save`, `locate` or `wait`. Dropping this waits too, but cannot report one.
///
/// ```
/// use tensorwire_exchange::checkpoint::{Checkpoint, State};
/// use tensorwire_exchange::driver::{Item, Value};
/// use tensorwire_exchange::{Checkpointer, JoinOptions};
///
/// let (job, root) = (JoinOptions::new(0, 1).join()?, tempfile::tempdir()?);
/// let mut checkpoints = Checkpointer::new(&job, &root)?.with_keep(2);
/// for step in [4, 8, 12] {
///     checkpoints.save(step, &[State::common(Item::keyed("step", Value::from(step)))])?;
/// }
/// checkpoints.wait()?;
/// assert_eq!(checkpoints.steps()?, [8, 12]);
/// Checkpoint::open_together(&job, checkpoints.locate(None)?)?.verify()?;
/// # Ok::<(), tensorwire_exchange::Error>(())
/// ```
#[derive(Debug)]
pub struct Checkpointer {
    group: Group,
    /// The same ranks, for the saves' own calls. The first save makes it.
    background: Option<Group>,
    series: Series,
    /// How many steps stay below the one that was saved last.
    others: usize,
    /// The last save's memory, which the next one reuses.
    spare: Snapshot,
    flight: Option<(Saving, JoinHandle<Snapshot>)>,
}

/// A save that is under way or over. Clones are the same save.
#[derive(Clone, Debug)]
pub struct Saving {
    group: Group,
    outcome: Arc<OnceLock<Result<()>>>,
}

impl Checkpointer {
    /// Keeps every step under `root`, which all members of `group` see.
    pub fn new(group: &Group, root: impl AsRef<Path>) -> Result<Self> {
        Ok(Self {
            group: group.clone(),
            background: None,
            series: Series::new(root)?,
            others: usize::MAX,
            spare: Snapshot::default(),
            flight: None,
        })
    }

    /// Once a step is committed, removes those below it until `count` are left, that one included
    /// whatever the count. Higher steps, as from before a run was wound back, stay.
    #[must_use]
    pub fn with_keep(mut self, count: usize) -> Self {
        self.others = count.saturating_sub(1);
        self
    }

    /// The steps that are committed at this moment, in rising order. It is not collective.
    pub fn steps(&self) -> Result<Vec<u64>> {
        Ok(self.series.steps()?)
    }

    /// Waits for the save in flight, and gives every member the folder of `step`, or for `None` of
    /// the highest that is committed. It is collective.
    pub fn locate(&mut self, step: Option<u64>) -> Result<PathBuf> {
        self.wait_together()?;
        let find = || match step {
            None => self.series.latest()?.ok_or_else(|| error!(NotFound, "no step has been saved")),
            Some(step) => match self.steps()? {
                steps if steps.contains(&step) => Ok(step),
                steps => Err(error!(NotFound, "step {step} is not among those saved: {steps:?}")),
            },
        };
        let own = (self.group.rank() == 0).then(find).transpose();
        let own = own.map_err(|error| error.with_file(self.series.shown()));
        let call = step.map_or("finding the latest step".into(), |n| format!("finding step {n}"));
        let found = self.group.all_reduce(&call, own, |ours, theirs| Ok(ours.or(theirs)))?;
        Ok(self.series.folder(found.ok_or_else(crate::protocol::broken)?))
    }

    /// Waits for the save in flight, copies `state`, and returns: the state may change at once.
    /// All members must call it with the same step, but none waits here for another to.
    pub fn save(&mut self, step: u64, state: &[State<'_>]) -> Result<Saving> {
        self.save_with(step, state, &SaveOptions::default(), || Ok(()))
    }

    /// As [`save`](Self::save), with other options. `check` runs after the copy, and if it fails on
    /// any member, so does the save.
    pub fn save_with(
        &mut self,
        step: u64,
        state: &[State<'_>],
        options: &SaveOptions,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Saving> {
        self.wait_together()?;
        let group = match &self.background {
            Some(group) => group.clone(),
            None => {
                let name = format!("checkpoints {}", self.group.plan_number());
                self.background.insert(self.group.duplicate(&name)?).clone()
            }
        };
        let mut snapshot = std::mem::take(&mut self.spare);
        let taken = snapshot.take(group.rank(), state).map_err(Error::from).and_then(|()| check());

        let saving = Saving { group, outcome: Arc::default() };
        let Saving { group, outcome } = saving.clone();
        let (series, others) = (self.series.clone(), self.others);
        let options = options.clone().with_changing_memory(false);
        let work = move || {
            node::ignore_interrupts();
            let save = || {
                let call = &format!("saving step {step}");
                group.agree_in(call, taken)?;
                save(&group, series.folder(step), &snapshot.state(), &options)?;
                if group.rank() == 0 {
                    while_job_stands(&group, || series.prune(step, others, &options));
                }
                group.agree_in(call, Ok(()))
            };
            let saved = panic::catch_unwind(AssertUnwindSafe(|| series.with_storage(save)));
            snapshot.clear();
            _ = outcome.set(
                saved.unwrap_or_else(|_| Err(group.node.give_up(error!(Aborted, "panicked")))),
            );
            group.node.notify();
            snapshot
        };
        let thread = thread::Builder::new().name("tw-save".into()).spawn(work);
        self.flight = Some((saving.clone(), thread.map_err(|e| self.node().give_up(e.into()))?));
        Ok(saving)
    }

    /// Waits for the save in flight, if there is one, and gives its outcome. After a time-out or an
    /// interrupt it is still in flight.
    pub fn wait(&mut self) -> Result<()> {
        self.node().owner.check("checkpointer")?;
        let Some((saving, _)) = &self.flight else { return Ok(()) };
        let outcome = saving.finish()?;
        if let Some((_, thread)) = self.flight.take() {
            self.spare = thread.join().unwrap_or_default();
        }
        outcome
    }

    /// As [`wait`](Self::wait), as a step of a call that all members make, such as a save. A time-out
    /// or an interrupt fails the job, since this member would be out of step.
    pub fn wait_together(&mut self) -> Result<()> {
        self.wait().map_err(|error| match self.flight {
            Some(_) => self.node().give_up(error),
            None => error,
        })?;
        self.node().check()
    }

    fn node(&self) -> &Node {
        &self.group.node
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        match self.flight.take() {
            Some(flight) if self.node().owner.is_inherited() => std::mem::forget(flight),
            flight => _ = flight.map(|(_, thread)| thread.join()),
        }
    }
}

impl Saving {
    /// Waits until the step is committed on all ranks and older ones are removed, or the save fails.
    pub fn wait(&self) -> Result<()> {
        self.finish()?
    }

    /// The outer error is the wait's own.
    fn finish(&self) -> Result<Result<()>> {
        self.group.node.wait_for_own("the save", || self.outcome.get().cloned())
    }
}
