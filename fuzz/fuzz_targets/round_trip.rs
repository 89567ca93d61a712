//! Runs [`tensorwire_fuzz::round_trip`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(round_trip);
