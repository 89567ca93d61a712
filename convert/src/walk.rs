//! Follows a source down and up its tree, so that each head has a path and each error a place.

use tensorwire_codec::{
    ErrorKind, Flat, Head, ItemPath, Key, Limits, Outline, Preamble, Summary, TensorSpec,
    WriteOptions,
};

use crate::context::Context;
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
        if let Some(progress) = &context.progress {
            progress.start(source.total_bytes());
        }
        Self { source, place: Place::default(), context, unread: 0 }
    }

    /// A walk over a source that is made from this one, which goes on reporting progress and errors.
    pub(crate) fn through<S: Source + 'static>(
        self,
        adapt: impl FnOnce(Self) -> Result<S>,
    ) -> Result<Self> {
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

    /// How many heads have come.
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
        }
        Ok(moved)
    }
}

impl Source for Walk {
    fn preamble(&self) -> &Preamble {
        self.source.preamble()
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        if let Some(progress) = self.context.progress.as_ref().filter(|_| self.unread > 0) {
            progress.advance(self.unread);
        }
        self.unread = 0;
        let flat =
            self.source.next_head().map_err(|error| self.place.fail(error, &self.context))?;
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
        let piece = self.source.next_piece().map_err(|error| {
            // A checkpoint's errors come as text that may name the item already.
            let path: ItemPath = self.place.keys.iter().collect();
            let is_named = error.cause().message().contains(&format!("(in '{path}'"));
            self.place.fail(if is_named { error } else { error.with_path(path) }, &self.context)
        })?;
        let len = piece.map_or(0, |piece| piece.len() as u64);
        self.unread = self.unread.saturating_sub(len);
        if let Some(progress) = &self.context.progress {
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
        self.heads += 1;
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

/// Whether `head` starts a list, a tuple or a map. A partition or overlay is a tensor instead.
pub(crate) fn is_group(head: &Head) -> bool {
    matches!(head.body(), Outline::Composite(rule, _) if rule.spec().is_none())
}

/// The spec of a tensor, or of the tensor that a partition or overlay stands for.
pub(crate) fn stored_spec(head: &Head) -> Option<&TensorSpec> {
    match head.body() {
        Outline::Composite(rule, _) => rule.spec(),
        _ => head.as_spec(),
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
            Ok(result) => results.extend(result),
            Err(error) if error.kind() == ErrorKind::Cancelled => results.truncate(settled),
            Err(error) => return Err(error),
        }
    }
}
