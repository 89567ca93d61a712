//! What `tensorwire.distributed` is built on: the exchange crate in terms of Python buffers.
//!
//! Every call that waits releases the GIL. `distributed/_core.pyi` describes the module.

mod checkpoint;
mod deadline;
mod device;
mod exchanges;
mod fault;
mod group;
mod job;
mod live;
mod reshard;
mod save;
mod tiles;
mod unsharded;

pub(crate) use fault::Result;
use pyo3::prelude::*;

#[pymodule(name = "ranks", submodule)]
pub(crate) mod module {
    #[pymodule_export]
    use super::checkpoint::Checkpoint;
    #[pymodule_export]
    use super::deadline::Deadline;
    #[pymodule_export]
    use super::device::Frozen;
    #[pymodule_export]
    use super::exchanges::{HaloExchange, NeighborExchange, SparseExchange};
    #[pymodule_export]
    use super::group::{Group, copy_of};
    #[pymodule_export]
    use super::job::{Job, Options};
    #[pymodule_export]
    use super::live::{Options as LiveOptions, Publisher, Staged, Subscriber};
    #[pymodule_export]
    use super::reshard::{Reshard, Sharded};
    #[pymodule_export]
    use super::save::{Checkpointer, Manner, PendingSave, Saving, save, write_shard};
    #[pymodule_export]
    use super::tiles::Loan;
    #[pymodule_export]
    use super::unsharded::Unsharded;
}
