//! The data model: what a stream can say, apart from how it is framed.
//!
//! Constructors validate, so every tensor and composite that exists is one the format can hold.

pub(crate) mod coded;
pub(crate) mod composite;
pub(crate) mod dtype;
pub(crate) mod item;
pub(crate) mod key;
pub(crate) mod layout;
pub(crate) mod numbers;
pub(crate) mod preamble;
pub(crate) mod quantization;
pub(crate) mod tensor;
pub(crate) mod value;
