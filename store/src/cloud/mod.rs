//! Buckets and web servers, through `object_store`. Only this module names a cloud crate.

mod bucket;
mod location;
mod named;
mod object;
mod patience;
mod process;
mod service;
mod upload;

pub(crate) use bucket::Bucket;
pub(crate) use location::Location;
pub(crate) use process::abort_uploads;
