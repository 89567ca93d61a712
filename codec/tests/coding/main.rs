//! The block codings: the vectors, seeded properties, and what they save.

mod allocations;
mod data;
mod properties;
mod sizes;
mod vectors;
