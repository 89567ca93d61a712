//! Saves what is intact in a damaged stream.
//!
//! [`survey`] finds the items and verifies them, and [`plan`] arranges them as a valid stream.
//! Payloads are read again when that is replayed, so memory does not grow with their size.

mod plan;
mod survey;

use plan::{Part, Plan};
use survey::Survey;

use crate::archive::blocks::{BlockMap, Run};
use crate::archive::window::{Setting, Window};
use crate::archive::{delta, frames, task};
use crate::model::coded::Coded;
use crate::{
    Coding, DeltaBlock, Error, Head, ItemPath, Limits, Preamble, ReadAt, Result, WriteOptions,
};

/// What can be saved of a stream, and what cannot.
///
/// - An item is kept if its own frames are intact and follow each other along the chain.
/// - A group keeps its intact members. A lost one becomes null, unless its key is lost with it.
/// - A lost top-level item is left out, unless items count by position: then it becomes null too.
/// - A delta is kept only under its own path, where its base is found.
/// - Members without a parent, and those of a torn partition or overlay, go into a last top-level
///   map, `lost+found`, under their names. A parent whose name is lost is called `@` and its offset.
#[derive(Debug)]
pub struct Recovery<R> {
    source: R,
    setting: Setting,
    plan: Plan,
}

/// One step of the stream that a [`Recovery`] replays.
#[derive(Debug)]
pub enum Salvage<'a> {
    /// The start of an item.
    Head(Head),
    /// The next bytes of a tensor's payload, decompressed.
    Block(&'a [u8]),
    /// The start of a tensor that is stored as a delta.
    DeltaHead(Head),
    /// The next of its blocks.
    DeltaBlock(DeltaBlock),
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
    pub fn replay(&self, mut sink: impl FnMut(Salvage<'_>) -> Result<()>) -> Result<()> {
        task::run(&self.source, self.setting.pace, |port| async move {
            let window = &mut Window::new(port, self.setting.clone());
            for Part { described, offset } in &self.plan.parts {
                let (framing, coding) = (described.framing(), described.coding());
                let map = match *offset {
                    Some(offset) => {
                        let header = window.header(offset).await?;
                        frames::follow(window, header, framing, coding).await?.0
                    }
                    None => BlockMap::default(),
                };
                let (head, all) =
                    (frames::complete_head(window, &map, described.clone()).await?, 0..map.len());
                if coding == Some(Coding::Delta) {
                    sink(Salvage::DeltaHead(head))?;
                    let block = |run: &Run<'_>, stored: &[u8]| {
                        sink(Salvage::DeltaBlock(delta::block(run, stored, &ItemPath::default())?))
                    };
                    frames::each_stored(window, &map, all, block).await?;
                } else {
                    sink(Salvage::Head(head))?;
                    if described.head.as_spec().is_some() {
                        frames::each_block(window, &map, all, |block| sink(Salvage::Block(block)))
                            .await?;
                    }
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

    /// The most that the kept tensors use: a delta if any is one, or else compression if any has it.
    pub fn coding(&self) -> Option<Coding> {
        self.coded().map(|coded| coded.coding)
    }

    /// Options for the new stream: that preamble, and the codings that the kept tensors have.
    pub fn write_options(&self) -> WriteOptions {
        let options = WriteOptions::default().with_preamble(self.preamble().clone());
        match self.coded() {
            None => options,
            // A delta's blocks are passed on as they are, so their size must stay.
            Some(coded) => (options.with_block_bytes(coded.block_len() as u32))
                .with_compression(true)
                .with_delta(coded.coding == Coding::Delta),
        }
    }

    fn coded(&self) -> Option<Coded> {
        self.plan
            .parts
            .iter()
            .filter_map(|part| part.described.coded)
            .max_by_key(|coded| coded.coding)
    }
}
