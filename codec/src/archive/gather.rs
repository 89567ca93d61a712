//! Gathers whole items. The trees are built on the way through the frames, with the tensors' buffers
//! left out. Those are then filled in one batch, which a driver can spread over threads or overlap.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::blocks::BlockMap;
use super::frames;
use super::request::{Content, Memory, Read, byte_len};
use super::window::Window;
use crate::memory::reserve;
use crate::strided::runs::Runs;
use crate::validate::content::ContentCheck;
use crate::{Assembler, Body, Buffer, Flat, Head, Item, ItemPath, Result, TensorSpec};

/// A smaller buffer is read on the way, since its bytes come with its neighbours' headers.
pub(super) const LARGE: u64 = 32 << 10;

pub(super) struct Gathering<'a> {
    assembler: Assembler,
    items: Vec<Item>,
    /// A read for each buffer that the trees lack, in order.
    reads: Vec<Read<'a>>,
    /// How many of those belong to complete top-level items.
    settled: usize,
    /// The content rules of the tensors that have any, and the numbers of their reads.
    checks: Vec<(Range<usize>, Box<ContentCheck>)>,
}

impl<'a> Gathering<'a> {
    pub(super) fn new(window: &Window<'_>) -> Self {
        let assembler = Assembler::trusting(window.setting.limits);
        Self { assembler, items: Vec::new(), reads: Vec::new(), settled: 0, checks: Vec::new() }
    }

    /// How many composites still await members.
    pub(super) fn depth(&self) -> usize {
        self.assembler.depth()
    }

    /// Adds a step that needs no more bytes.
    pub(super) fn push(&mut self, flat: impl Into<Flat>) -> Result<()> {
        let whole = self.assembler.push(flat)?;
        self.keep(whole)
    }

    fn keep(&mut self, whole: Option<Item>) -> Result<()> {
        if let Some(item) = whole {
            reserve(&mut self.items, 1)?;
            self.items.push(item);
            self.settled = self.reads.len();
        }
        Ok(())
    }

    /// Adds a tensor whose payload lies where `map` says.
    pub(super) async fn push_tensor(
        &mut self,
        window: &mut Window<'_>,
        head: Head,
        map: BlockMap,
        path: &ItemPath,
    ) -> Result<()> {
        map.check_standalone()?;
        self.assembler.announce(&head)?;
        let (map, mut position, first) = (Arc::new(map), 0, self.reads.len());
        for &len in head.as_spec().map_or(&[][..], TensorSpec::buffer_lens) {
            let (buffer, content) = place(window, &map, position..position + len).await?;
            reserve(&mut self.reads, 1)?;
            self.reads.push(Read {
                memory: Memory::Owned(buffer),
                content,
                path: Some(path.clone()),
            });
            position += len;
        }
        if let Some(check) = head.as_spec().and_then(ContentCheck::for_spec) {
            reserve(&mut self.checks, 1)?;
            self.checks.push((first..self.reads.len(), check));
        }
        let whole = self.assembler.add(head.with_buffers(SmallVec::new()))?;
        self.keep(whole)
    }

    /// Drops the top-level item under way. What came of it is held to the same rules as in any
    /// other reader.
    pub(super) async fn cancel(&mut self, window: &Window<'a>) -> Result<()> {
        self.assembler.cancel();
        self.fill_from(window, self.settled).await.map(drop)
    }

    /// The top-level items.
    pub(super) async fn finish(mut self, window: &Window<'a>) -> Result<Vec<Item>> {
        if !self.reads.is_empty() {
            let reads = self.fill_from(window, 0).await?;
            let mut buffers = reads.into_iter().map(|read| read.memory.into_buffer());
            self.items.iter_mut().for_each(|item| complete(item, &mut buffers));
        }
        Ok(self.items)
    }

    /// Takes the reads from number `first` on, and gives them back filled and checked.
    async fn fill_from(&mut self, window: &Window<'a>, first: usize) -> Result<Vec<Read<'a>>> {
        let reads =
            if first == 0 { std::mem::take(&mut self.reads) } else { self.reads.split_off(first) };
        let reads = window.fetch(reads).await?;
        let earlier = self.checks.partition_point(|(numbers, _)| numbers.start < first);
        for (numbers, mut check) in self.checks.drain(earlier..) {
            for Read { memory, path, .. } in &reads[numbers.start - first..numbers.end - first] {
                let checked = check.feed(memory.bytes());
                checked.map_err(|error| error.with_path(path.clone().unwrap_or_default()))?;
            }
        }
        Ok(reads)
    }
}

/// Memory for the buffer at `positions`, and what is left to do for it.
async fn place(
    window: &mut Window<'_>,
    map: &Arc<BlockMap>,
    positions: Range<u64>,
) -> Result<(Buffer, Content)> {
    let (start, len) = (positions.start, byte_len(&positions));
    if let Some(offsets) = map.verbatim(&positions)
        && let Some(buffer) = window.adopt(offsets).await?
    {
        if len >= LARGE {
            return Ok((buffer, Content::Unchecked(map.clone(), start)));
        }
        map.run(start, len).verify(&buffer)?;
        return Ok((buffer, Content::Ready));
    }
    if map.coding.is_some()
        && len > 0
        && let Some(buffer) = window.stock.take_decoded(map, &positions)
    {
        return Ok((buffer, Content::Ready));
    }
    let mut buffer = Buffer::for_overwrite(len)?;
    if len >= LARGE && !window.has_in_stock(map.extent(&positions)).await? {
        return Ok((buffer, Content::Picked(map.clone(), Runs::solid(start, len))));
    }
    let mut rest = &mut buffer[..];
    let append = |block: &[u8]| {
        rest.split_off_mut(..block.len()).expect("whole blocks").copy_from_slice(block);
        Ok(())
    };
    frames::each_block(window, map, positions, append).await?;
    Ok((buffer, Content::Ready))
}

/// Gives the tensors in `item` the buffers that they lack.
fn complete(item: &mut Item, buffers: &mut impl Iterator<Item = Buffer>) {
    match &mut item.parts.body {
        Body::Tensor(tensor) if tensor.buffers.is_empty() => {
            tensor.buffers.extend(buffers.take(tensor.spec.buffer_lens().len()));
        }
        Body::Composite(composite) => {
            composite.members_mut().iter_mut().for_each(|member| complete(member, buffers));
        }
        _ => {}
    }
}
