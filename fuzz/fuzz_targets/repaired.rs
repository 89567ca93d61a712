//! Runs [`tensorwire_fuzz::repaired`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(repaired);
