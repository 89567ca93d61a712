//! Runs [`tensorwire_fuzz::block_delta`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(block_delta);
