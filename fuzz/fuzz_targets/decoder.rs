//! Runs [`tensorwire_fuzz::decoder`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(decoder);
