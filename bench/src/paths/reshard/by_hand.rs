//! A reshard as an MPI programmer would write it: one `MPI_Isend` or `MPI_Irecv` for each piece.
//! Everything that can be is prepared beforehand, and contiguous pieces are never copied. It
//! ends in a barrier, as an update does, since a send that has completed may still lie in MPI.

#![allow(unsafe_code)]

use std::ffi::c_int;

use anyhow::{Result, ensure};
use mpi::datatype::UserDatatype;
use mpi::ffi::{self, MPI_Datatype, MPI_Request};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, CommunicatorCollectives, Equivalence};
use tensorwire_blocking_driver::Buffer;
use tensorwire_mesh::{Part, Plan};

use super::ELEMENT_BYTES;

/// The pieces of a rank that only sends or only receives.
pub(super) struct ByHand {
    world: SimpleCommunicator,
    pieces: Vec<Piece>,
}

/// `count` runs of `run` bytes, `stride` apart, from `start` in one tile.
struct Piece {
    is_send: bool,
    peer: c_int,
    tile: usize,
    start: usize,
    run: usize,
    stride: usize,
    count: usize,
    datatype: UserDatatype,
    /// Empty if the piece is contiguous.
    packed: Buffer,
}

impl ByHand {
    pub(super) fn new(world: SimpleCommunicator, plans: &[Plan], rank: usize) -> Result<Self> {
        let mut pieces = Vec::new();
        for (tile, plan) in plans.iter().enumerate() {
            let transfers = plan.for_rank(rank);
            for send in transfers.sends() {
                pieces.push(Piece::new(true, send.receiver(), tile, send.source())?);
            }
            for receive in transfers.receives() {
                pieces.push(Piece::new(false, receive.sender(), tile, receive.destination())?);
            }
        }
        Ok(Self { world, pieces })
    }

    /// MPI gathers and scatters strided pieces itself.
    pub(super) fn with_datatypes(&self, tiles: &mut [Buffer]) {
        let post = |piece: &Piece| {
            let first = piece.first_byte(tiles);
            // SAFETY: the datatype spans the piece, and the tiles are borrowed until the wait is over.
            unsafe { piece.post(&self.world, first, 1, piece.datatype.as_raw()) }
        };
        wait_all(self.pieces.iter().map(post).collect(), |_| ());
        self.world.barrier();
    }

    /// A strided piece is packed just before it is sent, and unpacked as soon as it has come.
    pub(super) fn packed(&mut self, tiles: &mut [Buffer]) {
        let post = |piece: &mut Piece| {
            if piece.is_send {
                let runs = tiles[piece.tile][piece.start..].chunks(piece.stride);
                for (to, from) in piece.packed.chunks_mut(piece.run).zip(runs) {
                    to.copy_from_slice(&from[..piece.run]);
                }
            }
            let first =
                if piece.count == 1 { piece.first_byte(tiles) } else { piece.packed.as_mut_ptr() };
            let (len, byte) = (piece.count * piece.run, u8::equivalent_datatype().as_raw());
            // SAFETY: `len` bytes lie there, and are left alone until the request has completed.
            unsafe { piece.post(&self.world, first, len, byte) }
        };
        wait_all(self.pieces.iter_mut().map(post).collect(), |index| {
            let piece = &self.pieces[index];
            if !piece.is_send {
                let runs = tiles[piece.tile][piece.start..].chunks_mut(piece.stride);
                for (from, to) in piece.packed.chunks(piece.run).zip(runs) {
                    to[..piece.run].copy_from_slice(from);
                }
            }
        });
        self.world.barrier();
    }
}

impl Piece {
    fn new(is_send: bool, peer: usize, tile: usize, part: &Part) -> Result<Self> {
        ensure!(part.tile_shape().len() <= 2, "only a matrix has evenly spaced runs");
        let bytes = |elements: u64| elements as usize * ELEMENT_BYTES;
        let runs: Vec<_> = part.runs().collect();
        let (start, run, count) =
            (bytes(runs[0].start), bytes(runs[0].end - runs[0].start), runs.len());
        let stride = runs.get(1).map_or(run, |second| bytes(second.start) - start);
        let byte = u8::equivalent_datatype();
        let datatype = UserDatatype::vector(count as c_int, run as c_int, stride as c_int, &byte);
        let packed = Buffer::zeroed(if count == 1 { 0 } else { (count * run) as u64 })?;
        Ok(Self { is_send, peer: peer as c_int, tile, start, run, stride, count, datatype, packed })
    }

    fn first_byte(&self, tiles: &mut [Buffer]) -> *mut u8 {
        tiles[self.tile][self.start..][..(self.count - 1) * self.stride + self.run].as_mut_ptr()
    }

    /// # Safety
    /// `count` of `datatype` at `first` must stay valid until the request has completed.
    unsafe fn post(
        &self,
        world: &SimpleCommunicator,
        first: *mut u8,
        count: usize,
        datatype: MPI_Datatype,
    ) -> MPI_Request {
        let (first, count, peer, world) = (first.cast(), count as c_int, self.peer, world.as_raw());
        // SAFETY: the caller vouches for the memory, and the handles are live.
        unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            if self.is_send {
                ffi::MPI_Isend(first, count, datatype, peer, 0, world, &mut request);
            } else {
                ffi::MPI_Irecv(first, count, datatype, peer, 0, world, &mut request);
            }
            request
        }
    }
}

/// Calls `done` with the index of each request as it completes.
fn wait_all(mut requests: Vec<MPI_Request>, mut done: impl FnMut(usize)) {
    let (len, mut indices, mut left) =
        (requests.len() as c_int, vec![0; requests.len()], requests.len());
    while left > 0 {
        let mut count = 0;
        // SAFETY: both arrays have `len` entries, and each request is live or null.
        unsafe {
            let ignored = ffi::RSMPI_STATUSES_IGNORE;
            ffi::MPI_Waitsome(
                len,
                requests.as_mut_ptr(),
                &mut count,
                indices.as_mut_ptr(),
                ignored,
            );
        }
        indices[..count as usize].iter().for_each(|&index| done(index as usize));
        left -= count as usize;
    }
}
