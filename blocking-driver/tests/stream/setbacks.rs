//! What a reader or writer does next, after a time-out, a cancel or a cut.

use std::io::{self, Read, Write};

use tensorwire_blocking_driver::*;

use crate::support::*;

/// Times out once.
struct Stall(bool);

impl Read for Stall {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.0) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(0) }
    }
}

impl Write for Stall {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.read(&mut []).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn stalling(wire: &[u8], at: usize) -> Reader<impl Read> {
    Reader::new(wire[..at].chain(Stall(true)).chain(&wire[at..]))
}

/// A null, then an item that is cancelled within a tensor, which is a list's last member if `nested`.
fn cancelled(nested: bool, len: u64) -> Vec<u8> {
    written(small_frames(), |writer| {
        writer.write_item(&null())?;
        if nested {
            writer.write_head(&list(1))?;
        }
        writer.write_head(&Head::new(spec(len)))?;
        writer.write_payload(&noise(BLOCK, 0))?;
        writer.cancel()?;
        writer.finish().map(drop)
    })
}

#[test]
fn a_read_that_timed_out_resumes_unless_it_was_filling_the_callers_buffer() {
    for (len, at) in [(100_000, 50_000), (1000, 500), (1000, 256)] {
        let items = [1, 2].map(|seed| Item::new(bytes(len, seed)));
        let wire = encode(&items, WriteOptions::default());
        let mut reader = stalling(&wire, at);
        assert_eq!(kind(reader.read_item()), ErrorKind::TimedOut);
        assert!(reader.read_item().unwrap().as_ref() == Some(&items[0]));

        // Going on would pass over the first tensor without a word.
        let mut reader = stalling(&wire, at);
        let mut read_into = || kind(reader.read_into(&spec(len as u64), &mut vec![0; len]));
        assert_eq!([read_into(), read_into()], [ErrorKind::TimedOut; 2]);
        assert_eq!(kind(reader.read_payload(&mut [0])), ErrorKind::TimedOut);
        assert_eq!(kind(reader.read_item()), ErrorKind::TimedOut);
    }
}

#[test]
fn a_half_read_tree_never_comes_out_as_a_flat_item() {
    let tree = Item::new(group(Rule::List, [Item::new(bytes(1000, 0))]));
    let wire = encode(std::slice::from_ref(&tree), WriteOptions::default());
    let mut reader = stalling(&wire, 500);
    assert_eq!(kind(reader.read_item()), ErrorKind::TimedOut);
    assert_eq!(kind(reader.read_flat()), ErrorKind::Misuse);
    assert_eq!(reader.read_item().unwrap(), Some(tree));
}

#[test]
fn a_cut_inside_an_item_is_sticky_in_every_view() {
    let wire = encode(&[Item::new(bytes(1000, 0))], WriteOptions::default());
    let mut reader = Reader::new(&wire[..500]);
    let kinds = [kind(reader.read_item()), kind(reader.read_head()), kind(reader.read_block())];
    assert_eq!(kinds, [ErrorKind::Truncated; 3]);
}

#[test]
fn a_cancel_is_told_to_a_caller_who_skips_the_last_member() {
    let wire = cancelled(true, 2 * BLOCK as u64);
    let mut reader = Reader::new(&wire[..]);
    (0..3).for_each(|_| assert!(reader.read_head().unwrap().is_some()));
    assert_eq!(kind(reader.read_item()), ErrorKind::Cancelled);
    assert_eq!(reader.read_item().unwrap(), None);
}

/// A caller who heard of it would drop the item before.
#[test]
fn a_cancel_is_not_told_to_a_caller_who_saw_none_of_the_item() {
    let wire = cancelled(false, 1 << 20);
    let of_file = Limits::default().with_input_len(wire.len() as u64);
    let mut heads = Reader::with_limits(&wire[..], of_file);
    assert_eq!(std::iter::from_fn(|| heads.read_head().unwrap()).count(), 1);
    let mut flats = Reader::new(&wire[..]);
    assert_eq!(std::iter::from_fn(|| flats.read_flat().unwrap()).count(), 1);
}

#[test]
fn a_file_that_grew_after_it_was_opened_loses_no_tensor_silently() {
    let wire = encode(&[Item::new(bytes(4 * BLOCK, 0))], small_frames());
    let when_opened = Limits::default().with_input_len(2 * BLOCK as u64);
    assert_eq!(kind(Reader::with_limits(&wire[..], when_opened).read_item()), ErrorKind::Truncated);
}

/// Ends as TLS does when the connection is cut.
struct Unannounced;

impl Read for Unannounced {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

#[test]
fn the_end_frame_decides_whether_an_abrupt_end_lost_anything() {
    let wire = encode(&[null()], WriteOptions::default());
    assert_eq!(decode(wire.chain(Unannounced)).unwrap(), [null()]);
    assert_eq!(kind(decode(wire[..wire.len() - 1].chain(Unannounced))), ErrorKind::Truncated);
}

#[test]
fn a_failed_write_poisons_the_writer() {
    let mut writer = Writer::new(Stall(true));
    let kinds = [
        kind(writer.write_item(&Item::new(bytes(600_000, 0)))),
        kind(writer.write_item(&null())),
        kind(writer.write_head(&list(0))),
        kind(writer.write_tensor("t", &spec(1), &[0])),
        kind(writer.close_group()),
        kind(writer.flush()),
        kind(writer.finish()),
    ];
    assert_eq!(kinds, [ErrorKind::TimedOut; 7]);
}

#[test]
fn an_error_keeps_its_meaning_as_an_io_error_and_back() {
    for (ours, theirs) in [
        (ErrorKind::Damaged, io::ErrorKind::InvalidData),
        (ErrorKind::Truncated, io::ErrorKind::UnexpectedEof),
        (ErrorKind::TimedOut, io::ErrorKind::TimedOut),
        (ErrorKind::OutOfMemory, io::ErrorKind::OutOfMemory),
        (ErrorKind::Misuse, io::ErrorKind::InvalidInput),
    ] {
        let converted = io::Error::from(Error::new(ours, "cause"));
        assert_eq!((converted.kind(), Error::from(converted).kind()), (theirs, ours));
    }
}

#[test]
fn a_file_that_cannot_be_opened_is_named() {
    let error = Reader::open("no such file.twr").unwrap_err();
    assert!(error.message().contains("no such file.twr"), "{error}");
    assert_eq!(error.io_error().unwrap().kind(), io::ErrorKind::NotFound);
}
