//! Runs [`tensorwire_fuzz::compress_delta_stream`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(compress_delta_stream);
