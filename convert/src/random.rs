//! What a format implements so that its items can be read in any order, from any thread.

use std::fmt::Debug;

use tensorwire_codec::strided::{Sink, Source, Tile};
use tensorwire_codec::{Buffer, Item, Limits, Tensor};
use tensorwire_mesh::{Region, Span};

use crate::Result;

/// Items by the numbers of their heads, counted from 0 in wire order.
///
/// The caller has checked that a region lies within a tensor that is not quantized, and that a sink
/// has room for just its elements, which are whole bytes.
pub trait Random: Debug + Send + Sync {
    /// The whole item, with all that is below it.
    fn read(&self, number: usize, limits: &Limits) -> Result<Item>;

    /// The elements of `region`, row-major.
    fn read_slice(&self, number: usize, region: &Region, limits: &Limits) -> Result<Tensor>;

    /// Likewise, into the caller's memory.
    fn read_into(
        &self,
        number: usize,
        region: &Region,
        sink: &mut Sink<'_>,
        limits: &Limits,
    ) -> Result<()> {
        sink.write(self.read_slice(number, region, limits)?.values());
        Ok(())
    }
}

/// The elements of `region`, which is not empty, where only solid boxes can be read.
pub(crate) fn slice_solid(
    region: &Region,
    limits: &Limits,
    read_box: impl FnOnce(&Region) -> Result<Tensor>,
) -> Result<Tensor> {
    let spans = region.spans().iter();
    let shape: Vec<_> = spans.clone().map(|span| (span.len() - 1) * span.step() + 1).collect();
    let hull = read_box(&Region::new(&region.offset(), &shape)?)?;
    let steps = spans.map(|span| Span::new(.., span.step())).collect::<Result<Vec<_>, _>>()?;
    slice_whole(&Item::new(hull), &Region::whole(&shape)?.slice(&steps)?, limits)
}

/// Cuts `region`, which is not empty, out of a tensor that could only be read whole.
pub(crate) fn slice_whole(item: &Item, region: &Region, limits: &Limits) -> Result<Tensor> {
    let dense = item.to_dense(limits)?;
    if region.shape() == dense.shape() {
        return Ok(dense);
    }
    let (elements, width) = (dense.to_unpacked()?, dense.dtype().bits().div_ceil(8) as usize);
    let mut picked = Buffer::for_overwrite(region.len() * width as u64)?;
    let piece = Tile::new(&elements).place(dense.shape(), width)?.piece(region);
    Sink::from_iter([(&mut picked[..]).into()]).fill_from(&mut Source::from_iter([piece]));
    Ok(Tensor::from_unpacked(dense.dtype().clone(), region.shape(), &picked)?)
}
