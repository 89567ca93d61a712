//! Runs [`tensorwire_fuzz::numpy`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(numpy);
