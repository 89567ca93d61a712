//! Runs [`tensorwire_fuzz::block_compress`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(block_compress);
