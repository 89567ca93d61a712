//! Finds every frame that is left of a stream, and verifies the items that they start.
//!
//! A frame is known by its sync word, its checksum and its own offset. Those of a stream that is
//! stored as a payload state offsets short of where they lie, so they are passed over.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::archive::frames::{self, check_skippable};
use crate::archive::index::Index;
use crate::archive::scan::Scan;
use crate::archive::task::damage;
use crate::archive::window::Window;
use crate::error::error;
use crate::validate::nesting::Place;
use crate::wire::frame::{CHAIN_SEED, HEADER_LEN, Header, SIGNATURE, kind};
use crate::wire::index::NO_PARENT;
use crate::wire::parse::{self, Described};
use crate::{ALIGNMENT, Error, ErrorKind, Event, Limit, Outline, Preamble, Result, check_headroom};

/// About what is noted of a frame, a head or an error, besides its text and its path.
pub(super) const NOTE_MEMORY: u64 = 1 << 10;

/// An item of which the descriptor is known, from its frame or from the index.
pub(super) struct Found {
    pub(super) place: Place,
    pub(super) described: Described,
    /// The most that a copy of that takes.
    pub(super) memory: u64,
    /// The chain value of its last own frame, or why it is lost.
    pub(super) state: Result<u64>,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) preamble: Preamble,
    /// By the offsets of their first frames.
    pub(super) items: BTreeMap<u64, Found>,
    /// Member counts from close frames by the group's offset, and from the end frame at 0.
    pub(super) counts: HashMap<u64, u64>,
    /// The offsets of intact frames that do not follow the one before them.
    pub(super) breaks: Vec<u64>,
    pub(super) faults: Vec<Error>,
    /// The ranges where no intact prefix starts, in order.
    gaps: Vec<Range<u64>>,
    index: Option<Header>,
    /// The offset and position of the last top-level item.
    top: Option<(u64, u64)>,
    /// A streaming reader accepts all that comes before this offset.
    sound_until: u64,
}

impl Survey {
    pub(super) async fn of(mut window: Window<'_>) -> Result<Self> {
        let mut scan = Scan::new(window.fork());
        let verdict = loop {
            match damage(scan.step().await)? {
                Ok(Some(Event::End(_))) => break None,
                Ok(_) => {}
                Err(error) => break Some(error),
            }
        };
        let mut survey = Self { sound_until: scan.decoder.offset(), ..Self::default() };
        if !survey.walk(&mut window).await? {
            return Err(verdict.expect("a stream without a frame was refused"));
        }
        survey.consult_index(&mut window).await?;
        if let Some(first) = verdict {
            survey.faults.retain(|fault| fault.offset() != first.offset());
            survey.faults.push(first);
            survey.faults.sort_by_key(Error::offset);
        }
        Ok(survey)
    }

    /// Goes from frame to frame, and returns whether there was any.
    async fn walk(&mut self, window: &mut Window<'_>) -> Result<bool> {
        let (mut offset, mut chain, mut any) = (0, Some(CHAIN_SEED), false);
        let limits = window.setting.limits;
        while let Some(header) = next_header(window, offset).await? {
            if header.offset > offset {
                self.add_gap(offset..header.offset);
                chain = None;
            }
            any = true;
            check_headroom(NOTE_MEMORY)?;
            // Past a frame that claims more than the input has, those of another stream may lie.
            let prefix_end = header.offset + header.prefix_len() as u64;
            let ends = [header.end(), prefix_end, header.offset + ALIGNMENT as u64];
            offset = ends
                .into_iter()
                .find(|&end| end <= window.setting.len)
                .unwrap_or(window.setting.len);
            let previous = chain.replace(header.chain);
            let Ok(prefix) = damage(window.prefix(header).await)? else {
                self.add_gap(header.offset..offset);
                continue;
            };
            if let Some(Err(error)) = previous.map(|chain| prefix.check_chain(chain)) {
                self.breaks.push(header.offset);
                self.faults.push(error.with_offset(header.offset));
            }
            check_skippable(&prefix)?;
            let Place { owner, position, .. } = header.place;
            match header.kind {
                kind::PREAMBLE if header.offset == 0 => {
                    match damage(parse::preamble_within(prefix.descriptor, &limits))? {
                        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
                        parsed => self.preamble = parsed.unwrap_or_default().0,
                    }
                }
                // As an owner, offset 0 means the top level, so no item can lie there.
                kind::ITEM if header.offset > 0 => self.add_item(window, header).await?,
                kind::CLOSE if owner > 0 => _ = self.counts.insert(owner, position),
                kind::CANCEL => self.cancel(owner),
                kind::INDEX => self.index = Some(header),
                kind::END => {
                    self.reach_position(position);
                    self.counts.insert(0, position);
                    return Ok(true);
                }
                _ => {}
            }
        }
        self.gaps.push(offset..u64::MAX);
        let cut = error!(Truncated, "the stream has no end frame: more items may have followed");
        self.faults.push(cut.with_offset(window.setting.len));
        Ok(any)
    }

    fn add_gap(&mut self, gap: Range<u64>) {
        let error = error!(Damaged, "no intact frame starts in {} bytes", gap.end - gap.start);
        self.faults.push(error.with_offset(gap.start));
        self.gaps.push(gap);
    }

    async fn add_item(&mut self, window: &mut Window<'_>, header: Header) -> Result<()> {
        if header.place.depth == 0 {
            self.reach_position(header.place.position);
            self.top = Some((header.offset, header.place.position));
        }
        let limits = window.setting.limits;
        let prefix = window.prefix(header).await?;
        match damage(parse::item_within(prefix.descriptor, &limits))? {
            Ok(described) => {
                let state = damage(self.verify(window, &header, &described).await)?;
                let memory = parsed_memory(header.descriptor_len as usize);
                let state = state.map_err(|error| error.with_offset(header.offset));
                self.items
                    .insert(header.offset, Found { place: header.place, described, memory, state });
            }
            // The item is intact, and a newer reader would keep it.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Err(error.with_offset(header.offset));
            }
            Err(error) => self.faults.push(error.with_offset(header.offset)),
        }
        Ok(())
    }

    async fn verify(
        &self,
        window: &mut Window<'_>,
        header: &Header,
        described: &Described,
    ) -> Result<u64> {
        let is_composite = matches!(described.head.body(), Outline::Composite(..));
        let limit = window.setting.limits.max_depth();
        if usize::from(header.place.depth) + usize::from(is_composite) > limit {
            return Err(error!(
                OverLimit,
                "composites nest past the limit of {limit} levels (max_depth)"
            )
            .with_limit(Limit::Depth));
        }
        let (map, trail) =
            frames::follow(window, *header, described.framing(), described.coding()).await?;
        window.setting.limits.check_item_bytes("an item", map.len())?;
        match described.head.as_spec() {
            _ if trail.offset <= self.sound_until => {}
            Some(spec) => frames::check_tensor(window, &map, spec).await?,
            None => _ = frames::complete_head(window, &map, described.clone()).await?,
        }
        Ok(trail.chain)
    }

    /// Notes the position of the next top-level item. If it takes that of the last one, the damage
    /// between the two hides a cancel frame.
    fn reach_position(&mut self, position: u64) {
        if let (Some((offset, last)), Some(gap)) = (self.top, self.gaps.last())
            && last == position
            && gap.start > offset
            && self.is_unfinished(offset)
        {
            self.cancel(offset);
        }
    }

    fn is_unfinished(&self, offset: u64) -> bool {
        self.items.get(&offset).is_none_or(|found| {
            found.state.is_err() || matches!(found.described.head.body(), Outline::Composite(..))
        })
    }

    fn cancel(&mut self, offset: u64) {
        // Whatever the frame claims, it can withdraw only the current top-level item.
        let current = self.top.take().map_or(0, |(offset, _)| offset);
        self.items.split_off(&offset.max(current));
    }

    /// Names the items whose frames are gone, from as much of the index as can be read.
    async fn consult_index(&mut self, window: &mut Window<'_>) -> Result<()> {
        let Some(header) = self.index else { return Ok(()) };
        let Ok((index, _)) = damage(Index::at(window, header).await)? else { return Ok(()) };
        let (mut records, mut at, mut foreign) = (index.records_in_order(), 0, None);
        // The place of a composite's members, by where its record starts.
        let mut parents = HashMap::from([(NO_PARENT, Place::default())]);
        while let Ok(Some(record)) = damage(records.record(window, at).await)? {
            let (offset, position) = (record.offset, record.position);
            let (Some(&place), Ok(described)) = (
                parents.get(&record.parent),
                damage(parse::item_within(&record.descriptor, &window.setting.limits))?,
            ) else {
                break;
            };
            if matches!(described.head.body(), Outline::Composite(..))
                && usize::from(place.depth) < window.setting.limits.max_depth()
            {
                parents.insert(at, Place { depth: place.depth + 1, owner: offset, position: 0 });
            }
            at = record.end();
            let gap = self.gaps.get(self.gaps.partition_point(|gap| gap.end <= offset));
            if gap.is_some_and(|gap| gap.contains(&offset)) && (1..header.offset).contains(&offset)
            {
                let state = Err(error!(Damaged, "its frame is damaged").with_offset(offset));
                let (place, memory) =
                    (Place { position, ..place }, parsed_memory(record.descriptor.len()));
                self.items.entry(offset).or_insert(Found { place, described, memory, state });
            } else if let Some(Found { state: Ok(chain), .. }) = self.items.get(&offset)
                && *chain != record.chain
            {
                foreign.get_or_insert(offset);
            }
        }
        // Damage can hide the place where two streams were joined, but not from the index.
        if let (Some(offset), []) = (foreign, &self.breaks[..]) {
            let error = error!(OutOfSequence, "broken chain: the index belongs to another stream");
            self.faults.push(error.with_offset(offset));
        }
        Ok(())
    }
}

/// The first header at or after `offset` that was written where it lies.
async fn next_header(window: &mut Window<'_>, mut offset: u64) -> Result<Option<Header>> {
    while offset + HEADER_LEN as u64 <= window.setting.len {
        if window.at_least(offset, HEADER_LEN as u64).await?.starts_with(&SIGNATURE)
            && let Ok(header) = damage(window.header(offset).await)?
        {
            return Ok(Some(header));
        }
        offset += ALIGNMENT as u64;
    }
    Ok(None)
}

/// A descriptor of many short attributes takes some tens of times its length once it is parsed.
fn parsed_memory(descriptor_len: usize) -> u64 {
    32 * descriptor_len as u64
}
