//! The tensorwire data model and codec.

mod dense;
mod error;
mod limits;
mod memory;
mod model;
mod validate;

pub use dense::pages::{PageGather, PageGeometry, PageScatter, PageTable};
pub use dense::strided::{StridedView, copy_strided};
pub use error::{Error, ErrorKind, Result};
pub use limits::{Limits, MAX_DEPTH, MAX_RANK};
pub use memory::{ALIGNMENT, Buffer};
pub use model::composite::{Combine, Composite, Rule};
pub use model::dtype::{DType, ExtensionType};
pub use model::item::{Body, Flat, Head, Item, Outline};
pub use model::key::{ItemPath, Key};
pub use model::layout::{IndexType, Layout};
pub use model::preamble::{Preamble, Root, Summary};
pub use model::quantization::{Granularity, Quantization, Scheme};
pub use model::tensor::{Tensor, TensorSpec};
pub use model::value::{Attributes, Integer, Value};
