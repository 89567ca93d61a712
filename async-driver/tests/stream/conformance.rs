//! The conformance suite through the async reader.

use futures_util::TryStreamExt;
use tensorwire_async_driver::*;

use crate::suite::{all_cases, conforms};
use crate::support::{Halting, complete};

#[test]
fn the_reader_conforms_whole_and_byte_by_byte() {
    let cases = all_cases();
    for step in [usize::MAX, 1] {
        conforms(&cases, |case| {
            let mut reader = Reader::new(Halting::new(&case.wire, step)).expecting_eof();
            Ok((complete(reader.preamble())?.clone(), complete(reader.try_collect())?))
        });
    }
}
