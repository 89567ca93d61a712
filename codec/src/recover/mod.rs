//! Saves what is intact in a damaged stream.
//!
//! [`survey`] finds the items and verifies them, and [`plan`] arranges them as a valid stream.
//! Payloads are read again when that is replayed, so memory does not grow with their size.

mod plan;
mod survey;

use plan::{Part, Plan};
use survey::Survey;

use crate::archive::blocks::BlockMap;
use crate::archive::window::{Setting, Window};
use crate::archive::{frames, task};
use crate::{Error, Event, Limits, Preamble, ReadAt, Result};

/// What can be saved of a stream, and what cannot.
///
/// - An item is kept if its own frames are intact and follow each other along the chain.
/// - A group keeps its intact members. A lost one becomes null, unless its key is lost with it.
/// - A lost top-level item is left out, unless items count by position: then it becomes null too.
/// - Members without a parent, and those of a torn partition or overlay, go into a last top-level
///   map, `lost+found`, under their names. A parent whose name is lost is called `@` and its offset.
#[derive(Debug)]
pub struct Recovery<R> {
    source: R,
    setting: Setting,
    plan: Plan,
}

impl<R: ReadAt> Recovery<R> {
    /// Examines every byte of `source`. Fails only if it cannot be read, holds no frame at all, or
    /// needs a newer reader.
    pub fn new(source: R) -> Result<Self> {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits. An item that passes them is lost.
    pub fn with_limits(source: R, limits: Limits) -> Result<Self> {
        let setting = Setting::of(&source, limits)?;
        let survey = task::run(&source, setting.pace, |port| {
            Survey::of(Window::new(port, setting.clone()))
        })?;
        Ok(Self { source, plan: Plan::new(survey, setting.len)?, setting })
    }

    /// Gives `sink` the heads and blocks of a valid stream that holds all that is kept.
    pub fn replay(&self, mut sink: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
        task::run(&self.source, self.setting.pace, |port| async move {
            let window = &mut Window::new(port, self.setting.clone());
            for Part { described, offset } in &self.plan.parts {
                let mut map = BlockMap::default();
                if let Some(offset) = *offset {
                    let header = window.header(offset).await?;
                    map.push(&window.prefix(header).await?)?;
                    frames::follow(window, &mut map, header, described.buffer_lens()).await?;
                }
                sink(Event::Head(frames::complete_head(window, &map, described.clone()).await?))?;
                if described.head.as_spec().is_some() {
                    frames::each_block(window, &map, 0..map.len(), |block| {
                        sink(Event::Block(block))
                    })
                    .await?;
                }
            }
            Ok(())
        })
    }
}

impl<R> Recovery<R> {
    /// Whether the stream is complete and valid, so that any reader accepts it.
    pub fn is_sound(&self) -> bool {
        self.plan.faults.is_empty()
    }

    /// What is wrong with the stream, by offset: damaged ranges, broken chains, a missing end.
    pub fn faults(&self) -> &[Error] {
        &self.plan.faults
    }

    /// What was lost and why. Each has the item's path; where its key is lost and no index has it,
    /// the path is its parent's. Items that left no trace, as after a cut, cannot be listed.
    pub fn lost(&self) -> &[Error] {
        &self.plan.lost
    }

    /// How many tensors and values are kept.
    pub fn kept_count(&self) -> u64 {
        self.plan.kept_count
    }

    /// How many items go into `lost+found`.
    pub fn orphan_count(&self) -> u64 {
        self.plan.orphan_count
    }

    /// The preamble for the new stream: the old one, or an empty one if that was lost.
    pub fn preamble(&self) -> &Preamble {
        &self.plan.preamble
    }
}
