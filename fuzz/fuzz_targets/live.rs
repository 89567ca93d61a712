//! Runs [`tensorwire_fuzz::live`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(live);
