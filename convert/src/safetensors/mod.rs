//! safetensors: a length, a JSON header, then every tensor's bytes end to end.
//!
//! The `safetensors` crate wants a whole file in memory, loses the order of metadata and lets a
//! repeated name pass, so the header is read and written here.

pub(crate) mod folder;
mod json;
pub(crate) mod pretrained;
mod read;
mod rules;
pub(crate) mod stage;
mod upload;
mod write;

pub(crate) use read::{open, recognise};
pub(crate) use write::write;
