//! Runs [`tensorwire_fuzz::hurray`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(hurray);
