//! Follows a source down and up its tree, so that each head has a path and each error a place.

use tensorwire_codec::{
    Coding, DeltaBlock, ErrorKind, Flat, Head, ItemPath, Key, Limits, Numbers, Outline, Preamble,
    Rule, Summary, TensorSpec, Value, WriteOptions, check_headroom,
};

use crate::context::Context;
use crate::limits::check_name_bytes;
use crate::memory::{Grow, attribute_bytes, head_bytes};
use crate::stream::Cut;
use crate::{Result, Source};

/// One pass over an input.
///
/// An error of kind `Cancelled` withdraws the current top-level item, and the walk goes on.
#[derive(Debug)]
pub(crate) struct Walk {
    source: Box<dyn Source>,
    place: Place,
    context: Context,
    /// The bytes of the last payload that progress has not counted yet.
    unread: u64,
    /// What the names so far come to, past the usual length of each.
    name_bytes: u64,
    /// The packed list that is being given member by member, and the next position in it.
    unpacked: Option<(Numbers, usize)>,
}

#[derive(Debug, Default)]
struct Place {
    /// The path of the last head.
    keys: Vec<Key>,
    /// The composites that still take members.
    open: Vec<Level>,
    top_level: u64,
    heads: usize,
}

#[derive(Debug)]
struct Level {
    declared: Option<u64>,
    seen: u64,
}

impl Walk {
    pub(crate) fn new(source: Box<dyn Source>, context: Context) -> Self {
        if let Some(progress) = context.shown() {
            progress.start(source.total_bytes());
        }
        Self { source, place: Place::default(), context, unread: 0, name_bytes: 0, unpacked: None }
    }

    /// A walk over a source that is made from this one, which goes on reporting progress and errors.
    pub(crate) fn through<S: Source + 'static>(
        self,
        adapt: impl FnOnce(Self) -> Result<S>,
    ) -> Result<Self> {
        check_headroom(2 * attribute_bytes(self.preamble().metadata()))?;
        let context = Context { name: None, progress: None, ..self.context.clone() };
        Ok(Self::new(Box::new(adapt(self)?), context))
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// The options under which a tensorwire stream takes all that this walk can give.
    pub(crate) fn write_options(&self) -> WriteOptions {
        let limit = self.context.limits.max_descriptor_bytes();
        let limit = limit.max(Limits::default().max_descriptor_bytes());
        WriteOptions::default()
            .with_preamble(self.preamble().clone())
            .with_max_descriptor_bytes(limit)
    }

    /// The path of the last head.
    pub(crate) fn path(&self) -> ItemPath {
        self.place.keys.iter().collect()
    }

    /// That path, for a caller that will spell out its name.
    ///
    /// A group's key is stored once but is part of every name below it, so a small input could
    /// otherwise stand for terabytes of names.
    pub(crate) fn path_to_name(&mut self) -> Result<ItemPath> {
        const USUAL_BYTES: usize = 1024;
        let len: usize = self.place.keys.iter().filter_map(Key::as_str).map(str::len).sum();
        self.name_bytes += len.saturating_sub(USUAL_BYTES) as u64;
        let room = check_name_bytes(&self.context.limits, self.name_bytes)
            .and_then(|()| Ok(check_headroom(2 * len as u64)?));
        room.map_err(|error| self.context.locate(error.with_path(self.path())))?;
        Ok(self.path())
    }

    /// Turns the last head, if it is a packed list, into that of a list whose members follow.
    pub(crate) fn unpack(&mut self, head: Head) -> Head {
        let Some(numbers) = packed(&head) else { return head };
        let declared = Some(numbers.len() as u64);
        if !numbers.is_empty() {
            self.place.open.push(Level { declared, seen: 0 });
            self.unpacked = Some((numbers.clone(), 0));
        }
        let rule = if numbers.is_tuple() { Rule::Tuple } else { Rule::List };
        head.with_body(Outline::Composite(rule, declared))
    }

    /// The last step of that path: the head's key, or its position.
    pub(crate) fn step(&self) -> Option<Key> {
        self.place.keys.last().cloned()
    }

    /// How many composites lie around the last head.
    pub(crate) fn depth(&self) -> usize {
        self.place.keys.len().saturating_sub(1)
    }

    /// How many composites still take members. An item at some depth is over when this is back there.
    pub(crate) fn open_depth(&self) -> usize {
        self.place.open.len()
    }

    /// How many heads have come from the source.
    pub(crate) fn head_count(&self) -> usize {
        self.place.heads
    }

    /// Skips the members of the last head, and gives the bytes that their payloads come to.
    pub(crate) fn skip_members(&mut self) -> Result<u64> {
        let (depth, mut bytes) = (self.depth(), 0u64);
        while self.open_depth() > depth && self.next_head()?.is_some() {
            bytes = bytes.saturating_add(self.unread);
        }
        Ok(bytes)
    }

    /// Makes the head with this number the next one, as if it stood at the top level.
    pub(crate) fn jump(&mut self, head: usize) -> Result<bool> {
        let moved = self.source.seek(head).map_err(|error| self.context.locate(error))?;
        if moved {
            (self.place, self.unread) = (Place { heads: head, ..Place::default() }, 0);
            self.unpacked = None;
        }
        Ok(moved)
    }

    pub(crate) fn into_source(self) -> Box<dyn Source> {
        self.source
    }

    fn advance(&mut self) -> Result<Option<Flat>> {
        if let Some((numbers, position)) = self.unpacked.take()
            && let Some(number) = numbers.get(position)
        {
            self.unpacked = Some((numbers, position + 1));
            return Ok(Some(Head::new(number).into()));
        }
        let flat = self.source.next_head()?;
        if let Some(Flat::Head(head)) = &flat {
            self.place.heads += 1;
            // Room for a copy of the head and of its path, which most operations make.
            check_headroom(head_bytes(head) + size_of_val(&self.place.keys[..]) as u64)?;
        }
        Ok(flat)
    }
}

impl Source for Walk {
    fn preamble(&self) -> &Preamble {
        self.source.preamble()
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        self.context.go_on()?;
        if let Some(progress) = self.context.shown().filter(|_| self.unread > 0) {
            progress.advance(self.unread);
        }
        self.unread = 0;
        let flat = self.advance().map_err(|error| self.place.fail(error, &self.context))?;
        match &flat {
            Some(Flat::Head(head)) => {
                self.unread = head.as_spec().map_or(0, TensorSpec::byte_len);
                self.place.enter(head);
            }
            Some(_) => drop(self.place.open.pop()),
            None => {}
        }
        while self.place.open.pop_if(|level| level.declared == Some(level.seen)).is_some() {}
        Ok(flat)
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        self.context.go_on()?;
        let piece = self.source.next_piece().map_err(|error| {
            self.place.fail(error.with_path(self.place.keys.iter().collect()), &self.context)
        })?;
        let len = piece.map_or(0, |piece| piece.len() as u64);
        self.unread = self.unread.saturating_sub(len);
        if let Some(progress) = self.context.shown() {
            progress.advance(len);
        }
        Ok(piece)
    }

    fn summary(&self) -> Option<Summary> {
        self.source.summary()
    }

    fn verify_ahead(&mut self) -> Result<()> {
        self.source.verify_ahead().map_err(|error| self.context.locate(error))
    }

    fn total_bytes(&self) -> Option<u64> {
        self.source.total_bytes()
    }

    fn coding(&self) -> Option<Coding> {
        self.source.coding()
    }

    fn stored_len(&self) -> Option<u64> {
        self.source.stored_len()
    }

    fn next_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        self.context.go_on()?;
        self.source.next_delta_block().map_err(|error| self.place.fail(error, &self.context))
    }

    fn rank_count(&self) -> Option<usize> {
        self.source.rank_count()
    }

    fn cut(&self) -> Result<Option<Cut>> {
        self.source.cut().map_err(|error| self.context.locate(error))
    }

    fn is_checksummed(&self) -> bool {
        self.source.is_checksummed()
    }
}

impl Place {
    fn enter(&mut self, head: &Head) {
        self.keys.truncate(self.open.len());
        let seen = self.open.last_mut().map_or(&mut self.top_level, |level| &mut level.seen);
        self.keys.push(head.key().cloned().unwrap_or(Key::from(seen.cast_signed())));
        *seen += 1;
        if let Outline::Composite(_, declared) = *head.body() {
            self.open.push(Level { declared, seen: 0 });
        }
    }

    fn fail(&mut self, error: crate::Error, context: &Context) -> crate::Error {
        if error.kind() == ErrorKind::Cancelled {
            // The next item takes the cancelled one's position.
            self.open.clear();
            self.top_level = self.top_level.saturating_sub(1);
        }
        context.locate(error)
    }
}

/// Whether an attribute only records what Python made of an item, which no other format would miss.
pub(crate) fn is_python_type(attribute: &str) -> bool {
    attribute.strip_prefix("root.").unwrap_or(attribute).starts_with("py.")
}

/// The numbers of a packed list.
pub(crate) fn packed(head: &Head) -> Option<&Numbers> {
    match head.body() {
        Outline::Value(Value::Numbers(numbers)) => Some(numbers),
        _ => None,
    }
}

/// Maps each head of `walk` to at most one result, and forgets the results of cancelled items.
pub(crate) fn collect<T>(
    walk: &mut Walk,
    mut visit: impl FnMut(&mut Walk, Head) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let (mut results, mut settled) = (Vec::new(), 0);
    loop {
        let result = match walk.next_head() {
            Ok(None) => return Ok(results),
            Ok(Some(Flat::Head(head))) => {
                if walk.depth() == 0 {
                    settled = results.len();
                }
                visit(walk, head)
            }
            other => other.map(|_| None),
        };
        match result {
            Ok(None) => {}
            Ok(Some(result)) => results.grow(0).map_err(|e| walk.context.locate(e))?.push(result),
            Err(error) if error.kind() == ErrorKind::Cancelled => results.truncate(settled),
            Err(error) => return Err(error),
        }
    }
}
