//! Compressed streams and deltas, against the blocking driver and with every await cancelled.

use futures_util::{SinkExt, StreamExt};
use tensorwire_async_driver::*;
use tokio_util::codec::{FramedRead, FramedWrite};

use crate::samples::{encode, noise, sample, small_frames, spec, written};
use crate::support::{Halting, complete, poll_once, retry};

#[test]
fn the_reader_the_writer_and_the_adapter_compress_as_the_blocking_driver_does() {
    let (items, options) = (sample(1), small_frames().with_compression(true));
    let wire = encode(&items, options.clone());
    let mut writer = Writer::with_options(Vec::new(), options.clone()).unwrap();
    items.iter().for_each(|item| complete(writer.write_item(item)).unwrap());
    complete(writer.finish()).unwrap();
    assert!(writer.into_inner() == wire);

    let messages = Vec::from_iter(items.iter().cloned().map(Message::Item).chain([Message::End]));
    let mut framed = FramedWrite::new(Vec::new(), ItemCodec::default().with_options(options));
    messages.iter().for_each(|message| complete(framed.send(message.clone())).unwrap());
    assert!(*framed.get_ref() == wire);

    for step in [1, 100, usize::MAX] {
        let mut reader = Reader::new(Halting::new(&wire, step));
        let next = || retry(|| poll_once(reader.read_item())).unwrap();
        assert_eq!(Vec::from_iter(std::iter::from_fn(next)), items);
        let mut framed = FramedRead::new(Halting::new(&wire, step), ItemCodec::default());
        let next = || retry(|| poll_once(framed.next())).map(Result::unwrap);
        assert_eq!(Vec::from_iter(std::iter::from_fn(next)), messages);
    }
}

#[test]
fn a_delta_is_written_and_read_as_the_blocking_driver_does() {
    let (mut base, spec, options) = (noise(9000, 1), spec(9000), small_frames().with_delta(true));
    let mut new = base.clone();
    new[5000] ^= 1;
    let wire = written(options.clone(), |writer| writer.write_delta("w", &spec, &base, &new));
    let mut writer = Writer::with_options(Vec::new(), options).unwrap();
    complete(writer.write_delta("w", &spec, &base, &new)).unwrap();
    complete(writer.flush()).unwrap();
    assert!(writer.into_inner() == wire);

    let mut reader = Reader::new(Halting::new(&wire, 1));
    retry(|| poll_once(reader.read_head())).unwrap();
    assert_eq!(reader.coding(), Some(Coding::Delta));
    let next = || retry(|| poll_once(reader.read_delta_block())).unwrap();
    Delta::from_iter(std::iter::from_fn(next)).apply(&mut base).unwrap();
    assert!(base == new);
}
