//! Runs [`tensorwire_fuzz::messages`].
#![cfg_attr(fuzzing, no_main)]

tensorwire_fuzz::target!(messages);
