//! Hurray streams and files, with hurray-io and pyhurray as the judges.

mod commands;
mod damage;
mod export;
mod fixtures;
mod meaning;
mod round_trip;
mod support;
