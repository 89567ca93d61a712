//! The heat equation on a plate that is cut over a grid of ranks, with a halo exchange before each
//! step. Rank 0 then gathers the plate, and checks that it equals the serial result bit for bit.
//!
//! ```sh
//! cargo build --release -p tensorwire-exchange --example heat
//! mpirun -n 4 -x TENSORWIRE_FOLDER=/tmp/heat target/release/examples/heat
//! ```

use bytemuck::{cast_slice, cast_slice_mut};
use tensorwire_exchange::driver::DType;
use tensorwire_exchange::mesh::{Cart, DistArray, Halo, Region, dims_create};
use tensorwire_exchange::{
    Error, ErrorKind, Group, HaloExchange, JoinOptions, Result, Tile, TileMut,
};

const PLATE: [u64; 2] = [61, 47];
const STEPS: usize = 100;

fn main() -> Result<()> {
    let job = JoinOptions::from_env()?.join()?;
    run(&job)?;
    job.leave()
}

pub(crate) fn run(group: &Group) -> Result<()> {
    // The plate wraps from top to bottom. Left and right, ghost cells stay at 0 degrees.
    let cart = Cart::new(&dims_create(group.size() as i64, &[0, 0])?, &[true, false])?;
    let halo = Halo::new(&cart, &PLATE, &[1, 1])?.with_corners(false);
    let exchange = HaloExchange::new(group, &halo, &DType::Float64)?;

    let own = halo.interior(group.rank())?.global().clone();
    let mut patch = Patch::new(&own);
    for _ in 0..STEPS {
        exchange.run(TileMut::new(cast_slice_mut(&mut patch.cells)))?;
        patch.step();
    }

    let everything = Region::whole(&PLATE)?;
    let spread = DistArray::from_boxes(&PLATE, [(group.rank(), vec![own])])?;
    let gathered = DistArray::from_boxes(&PLATE, [(0, vec![everything.clone()])])?;
    let mut plate = (group.rank() == 0).then(|| Patch::new(&everything));
    let mut target = Vec::from_iter(plate.as_mut().map(Patch::interior_mut));
    group.assign(&DType::Float64, (&spread, &[patch.interior()]), (&gathered, &mut target))?;
    group.agree(plate.map_or(Ok(()), |plate| check(&plate, &everything, &cart)))
}

fn check(plate: &Patch, everything: &Region, cart: &Cart) -> Result<()> {
    let mut serial = Patch::new(everything);
    let (width, last) = (serial.width, PLATE[0] as usize * serial.width);
    for _ in 0..STEPS {
        serial.cells.copy_within(last..last + width, 0);
        serial.cells.copy_within(width..2 * width, last + width);
        serial.step();
    }
    if plate.cells[width..last + width] != serial.cells[width..last + width] {
        return Err(Error::new(ErrorKind::Mismatch, "the result differs from the serial one"));
    }
    println!("{STEPS} steps on a {:?} grid equal the serial result", cart.dims());
    Ok(())
}

/// Temperatures in row-major order, with a border of ghost cells.
struct Patch {
    cells: Vec<f64>,
    width: usize,
}

impl Patch {
    fn new(region: &Region) -> Self {
        let (offset, shape) = (region.offset(), region.shape());
        let (height, width) = (shape[0] as usize + 2, shape[1] as usize + 2);
        let mut patch = Self { cells: vec![0.0; height * width], width };
        for at in patch.inner_cells() {
            let (y, x) = (offset[0] as usize + at / width - 1, offset[1] as usize + at % width - 1);
            patch.cells[at] = ((7 * y + 13 * x) % 100) as f64;
        }
        patch
    }

    fn step(&mut self) {
        let (old, width) = (self.cells.clone(), self.width);
        for at in self.inner_cells() {
            let around = old[at - width] + old[at + width] + old[at - 1] + old[at + 1];
            self.cells[at] += 0.2 * (around - 4.0 * old[at]);
        }
    }

    fn inner_cells(&self) -> impl Iterator<Item = usize> + use<> {
        let width = self.width;
        (width..self.cells.len() - width).filter(move |at| (1..width - 1).contains(&(at % width)))
    }

    /// The offset and strides, in bytes, of the cells inside the border.
    fn interior_layout(&self) -> (usize, [isize; 2]) {
        (8 * (self.width + 1), [8 * self.width as isize, 8])
    }

    fn interior(&self) -> Tile<'_> {
        let (offset, strides) = self.interior_layout();
        Tile::new(cast_slice(&self.cells)).with_strides(offset, &strides)
    }

    fn interior_mut(&mut self) -> TileMut<'_> {
        let (offset, strides) = self.interior_layout();
        TileMut::new(cast_slice_mut(&mut self.cells)).with_strides(offset, &strides)
    }
}
