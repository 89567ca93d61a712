//! Short, failed and abandoned writes.

use std::io;

use tensorwire_async_driver::*;
use tensorwire_blocking_driver as blocking;

use crate::samples::{bytes, decode, encode, sample, small_frames};
use crate::support::{Halting, complete, poll_once, with_large};

async fn write_all(writer: &mut Writer<Halting>, items: &[Item]) -> Result<Summary> {
    for item in items {
        writer.write_item(item).await?;
    }
    writer.finish().await
}

#[test]
fn short_writes_give_the_bytes_of_the_blocking_driver() {
    let items = with_large();
    for options in [WriteOptions::default(), small_frames().with_index(true)] {
        for step in [1, 63, 4099, usize::MAX] {
            let sink = Halting::new(&[], step).interrupted();
            let mut writer = Writer::with_options(sink, options.clone()).unwrap();
            complete(write_all(&mut writer, &items)).unwrap();
            assert!(writer.get_ref().wire == encode(&items, options.clone()), "steps of {step}");
            assert!(!writer.get_ref().shut_down);
        }
    }
}

/// Makes every kind of call, on either driver's writer.
macro_rules! script {
    ($writer:ident, $wait:expr) => {{
        let tensor = bytes(10_000, 1);
        let head = Head::new(Outline::Tensor(tensor.spec().clone()));
        $wait($writer.write_head(&head)).unwrap();
        $wait($writer.write_payload(&tensor.values()[..5000])).unwrap();
        $wait($writer.cancel()).unwrap();
        let list = Head::new(Outline::Composite(Rule::List, None));
        $wait($writer.write_flat(&Flat::Head(list))).unwrap();
        $wait($writer.write_head(&head)).unwrap();
        for piece in tensor.values().chunks(777) {
            $wait($writer.write_payload(piece)).unwrap();
            $wait($writer.ping()).unwrap();
        }
        $wait($writer.close_group()).unwrap();
        $wait($writer.write_tensor("w", tensor.spec(), tensor.values())).unwrap();
        $wait($writer.flush()).unwrap();
        $wait($writer.abort("out of disk")).unwrap();
        $writer.into_inner()
    }};
}

#[test]
fn every_call_writes_what_the_blocking_one_does() {
    let mut ours = Writer::with_options(Halting::new(&[], 100), small_frames()).unwrap();
    let mut theirs = blocking::Writer::with_options(Vec::new(), small_frames()).unwrap();
    let wire = script!(ours, complete).wire;
    assert_eq!(wire, script!(theirs, std::convert::identity));

    let mut reader = Reader::new(&wire[..]);
    assert!(complete(reader.read_item()).unwrap().unwrap().as_composite().is_some());
    assert_eq!(complete(reader.read_item()).unwrap(), Some(Item::keyed("w", bytes(10_000, 1))));
    assert_eq!(complete(reader.read_item()).unwrap_err().kind(), ErrorKind::Aborted);
}

#[test]
fn a_write_abandoned_at_any_await_poisons_the_writer() {
    let items = with_large();
    let whole = encode(&items, WriteOptions::default());
    for polls in 1.. {
        let mut writer = Writer::new(Halting::new(&[], 20_000));
        let mut write = Box::pin(write_all(&mut writer, &items));
        if (0..polls).any(|_| poll_once(&mut write).is_ready()) {
            return assert!(polls > 15);
        }
        drop(write);
        let written = writer.get_ref().wire.len();
        let errors = [
            complete(writer.write_item(&items[0])),
            complete(writer.write_payload(&[])),
            complete(writer.cancel()),
            complete(writer.flush()),
            complete(writer.finish()).map(drop),
        ];
        assert_eq!(errors.map(|error| error.unwrap_err().kind()), [ErrorKind::Misuse; 5]);
        assert!(writer.get_ref().wire == whole[..written]);
    }
}

#[test]
fn a_write_that_was_never_polled_does_nothing() {
    let (mut writer, items) = (Writer::new(Halting::new(&[], 100)), sample(1));
    drop(writer.write_item(&items[1]));
    complete(write_all(&mut writer, &items)).unwrap();
    assert_eq!(decode(&writer.get_ref().wire[..]).unwrap(), items);
}

#[test]
fn a_failure_of_the_sink_is_repeated() {
    let broken = Halting::new(&[], 100).failing(150, io::ErrorKind::BrokenPipe);
    let full = Halting::new(&[], 0);
    for (sink, kind) in [(broken, io::ErrorKind::BrokenPipe), (full, io::ErrorKind::WriteZero)] {
        let mut writer = Writer::new(sink);
        for _ in 0..2 {
            let error = complete(write_all(&mut writer, &sample(1))).unwrap_err();
            assert_eq!(error.io_error().unwrap().kind(), kind);
        }
    }
}

#[test]
fn a_writer_dropped_without_finish_leaves_a_cut_stream() {
    let mut wire = Vec::new();
    let mut writer = Writer::new(&mut wire);
    complete(writer.write_item(&sample(1)[1])).unwrap();
    complete(writer.flush()).unwrap();
    drop(writer);
    let mut reader = Reader::new(&wire[..]);
    assert_eq!(complete(reader.read_item()).unwrap().unwrap(), sample(1)[1]);
    assert_eq!(complete(reader.read_item()).unwrap_err().kind(), ErrorKind::Truncated);
}
