//! A model's weights from some ranks to others, all on this machine.

#[cfg(feature = "mpi")]
mod by_hand;
#[cfg(feature = "mpi")]
pub(crate) mod meshes;
pub(crate) mod pair;

const ELEMENT_BYTES: usize = 2;

/// The tensors of SmolLM2-135M, each with the axis on which tensor parallelism cuts it.
fn model() -> impl Iterator<Item = (&'static [u64], Option<usize>)> {
    let layer: [(&[u64], _); 9] = [
        (&[576], None),
        (&[576, 576], Some(0)),
        (&[192, 576], Some(0)),
        (&[192, 576], Some(0)),
        (&[576, 576], Some(1)),
        (&[576], None),
        (&[1536, 576], Some(0)),
        (&[1536, 576], Some(0)),
        (&[576, 1536], Some(1)),
    ];
    let ends: [(&[u64], _); 2] = [(&[49152, 576], Some(0)), (&[576], None)];
    ends.into_iter().chain(std::iter::repeat_n(layer, 30).flatten())
}
