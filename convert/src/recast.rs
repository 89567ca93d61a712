//! `--dtype`: a source that passes on another's items with their floats cast.
//!
//! A tensor keeps its layout, and passes in pieces. A partition, an overlay or an extension layout
//! becomes row-major first: the sum of rounded members is not the rounded sum.

use tensorwire_codec::{
    Cast, DType, Flat, Head, ItemPath, Layout, Preamble, Summary, TensorSpec, check_headroom,
};

use crate::flat::{Held, densify};
use crate::walk::Walk;
use crate::{Error, Result, Source};

#[derive(Debug)]
pub(crate) struct Recast {
    walk: Walk,
    dtype: DType,
    /// The last head's payload, if it is cast.
    payload: Option<(Feed, Caster)>,
}

#[derive(Debug)]
enum Feed {
    Stored,
    /// Its dense form is made only when it is asked for, which a listing never does.
    Unread(Head),
    Dense(Held),
}

#[derive(Debug)]
struct Caster {
    cast: Cast,
    path: ItemPath,
    /// The bytes of indices that are still to come before the elements.
    indices: u64,
    /// The start of an element that the last piece cut.
    partial: Vec<u8>,
    piece: Vec<u8>,
}

impl Recast {
    pub(crate) fn new(walk: Walk, dtype: &DType) -> Result<Self> {
        Cast::new(dtype, dtype)?;
        Ok(Self { walk, dtype: dtype.clone(), payload: None })
    }

    fn start(&mut self, head: Head) -> Result<Head> {
        let Some(spec) = head.whole_spec().filter(|spec| spec.quantization().is_none()) else {
            return Ok(head);
        };
        let Some(cast) = Cast::for_model(spec.dtype(), &self.dtype)? else { return Ok(head) };
        let mut target = TensorSpec::new(self.dtype.clone(), spec.shape())?;
        let feed = match head.as_spec().map(TensorSpec::layout) {
            None | Some(Layout::Extension { .. }) => Feed::Unread(head.clone()),
            Some(layout) => {
                target = target.with_layout(layout.clone())?;
                Feed::Stored
            }
        };
        let indices = target.buffer_lens().iter().rev().skip(1).sum();
        let (path, partial, piece) = (self.walk.path(), Vec::new(), Vec::new());
        self.payload = Some((feed, Caster { cast, path, indices, partial, piece }));
        Ok(head.with_body(target))
    }
}

impl Caster {
    /// Casts as much of `stored` as is whole into `self.piece`.
    fn take(&mut self, stored: &[u8]) -> Result<()> {
        let (indices, mut elements) =
            stored.split_at(self.indices.min(stored.len() as u64) as usize);
        self.indices -= indices.len() as u64;
        let (from, to) = (self.cast.source_width(), self.cast.target_width());
        let joined;
        if !self.partial.is_empty() {
            check_headroom(elements.len() as u64)?;
            joined = [&self.partial, elements].concat();
            elements = &joined;
        }
        let (whole, partial) = elements.split_at(elements.len() / from * from);
        self.partial = partial.to_vec();

        let len = indices.len() + whole.len() / from * to;
        check_headroom(len.saturating_sub(self.piece.capacity()) as u64)?;
        self.piece.resize(len, 0);
        let (front, target) = self.piece.split_at_mut(indices.len());
        front.copy_from_slice(indices);
        self.cast.apply_in_range(whole, target).map_err(|error| {
            Error::from(error.with_path(self.path.clone())).with_hint("choose a wider --dtype")
        })
    }
}

impl Source for Recast {
    fn preamble(&self) -> &Preamble {
        self.walk.preamble()
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        if let Some((Feed::Unread(_), _)) = self.payload.take() {
            self.walk.skip_members()?;
        }
        match self.walk.next_head()? {
            Some(Flat::Head(head)) => Ok(Some(self.start(head)?.into())),
            other => Ok(other),
        }
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        let Some((feed, caster)) = &mut self.payload else { return self.walk.next_piece() };
        loop {
            let stored = match feed {
                Feed::Stored => self.walk.next_piece()?,
                Feed::Dense(held) => held.next_piece(),
                Feed::Unread(head) => {
                    let dense = densify(&mut self.walk, head);
                    *feed = Feed::Dense(Held::new(
                        dense.map_err(|e| e.with_path(caster.path.clone()))?,
                    ));
                    continue;
                }
            };
            let Some(stored) = stored else { return Ok(None) };
            caster.take(stored)?;
            if !caster.piece.is_empty() {
                return Ok(Some(&caster.piece));
            }
        }
    }

    fn summary(&self) -> Option<Summary> {
        self.walk.summary()
    }
}
