//! The rules of the data model that span items or depend on a payload's bytes.
//!
//! The encoder, the decoder, the assembler and the constructors all call this one implementation.

pub(crate) mod content;
mod cover;
pub(crate) mod members;
pub(crate) mod nesting;
