//! Runs [`tensorwire_fuzz::safetensors`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(safetensors);
