//! Runs [`tensorwire_fuzz::archive`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(archive);
