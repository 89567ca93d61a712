//! The `Stream`, the `Sink` and the tokio-util codec.

use std::pin::Pin;

use futures_util::{Sink, SinkExt, StreamExt, TryStreamExt};
use tensorwire_async_driver::*;
use tokio_util::codec::{FramedRead, FramedWrite};

use crate::samples::{decode, encode, group, sample, small_frames};
use crate::support::{Halting, complete, poll_once, retry, with_large};

fn messages(items: Vec<Item>) -> Vec<Message> {
    items.into_iter().map(Message::Item).chain([Message::End]).collect()
}

fn read_framed(source: Halting) -> Result<Vec<Message>> {
    let mut framed = FramedRead::new(source, ItemCodec::default());
    std::iter::from_fn(|| retry(|| poll_once(framed.next()))).collect()
}

/// An item that the encoder refuses only after its first frames: the last has tail bits set.
fn refused() -> Item {
    let mut bits = Tensor::zeroed(DType::Bit, [3]).unwrap();
    bits.values_mut()[0] = 0xff;
    Item::new(group(Rule::List, [Item::new(Value::from(1)), Item::new(bits)]))
}

#[test]
fn every_split_and_cut_reaches_both_adapters() {
    let (items, wire) = (sample(1), encode(&sample(1), small_frames()));
    for at in 0..wire.len() {
        assert_eq!(read_framed(Halting::split(&wire, at)).unwrap(), messages(items.clone()));
        let mut stream = Reader::new(Halting::split(&wire, at));
        let next = || retry(|| poll_once(stream.try_next())).unwrap();
        assert_eq!(std::iter::from_fn(next).collect::<Vec<_>>(), items);

        let expected = decode(&wire[..at]).unwrap_err().to_string();
        let framed = read_framed(Halting::new(&wire[..at], 5000));
        assert_eq!(framed.unwrap_err().to_string(), expected);
        let mut outcomes: Vec<_> = complete(Reader::new(&wire[..at]).take(9).collect());
        assert_eq!(outcomes.pop().unwrap().unwrap_err().to_string(), expected);
        assert!(outcomes.iter().all(Result::is_ok), "the stream ends at its first error");
    }
}

#[test]
fn the_sink_survives_a_cancellation_at_every_await_and_finishes_on_close() {
    let items = with_large();
    let mut sink = ItemSink::new(Writer::new(Halting::new(&[], 1000)));
    for (index, item) in items.iter().enumerate() {
        retry(|| poll_once(sink.feed(item.clone()))).unwrap();
        if index % 3 == 0 {
            let _ = poll_once(sink.flush());
        }
    }
    retry(|| poll_once(sink.close())).unwrap();
    complete(sink.flush()).unwrap();
    complete(sink.close()).unwrap();
    assert_eq!(complete(sink.send(items[0].clone())).unwrap_err().kind(), ErrorKind::Misuse);
    let connection = sink.into_writer().unwrap().into_inner();
    assert!(connection.shut_down && connection.wire == encode(&items, WriteOptions::default()));
}

#[test]
fn a_sink_that_is_dropped_or_has_refused_an_item_does_not_finish() {
    for refuses in [false, true] {
        let mut wire = Vec::new();
        let mut sink = ItemSink::new(Writer::new(&mut wire));
        complete(sink.send(sample(1).remove(0))).unwrap();
        if refuses {
            complete(sink.feed(refused())).unwrap();
            let early = Pin::new(&mut sink).start_send(refused());
            assert_eq!(early.unwrap_err().kind(), ErrorKind::Misuse);
            for _ in 0..2 {
                assert_eq!(complete(sink.close()).unwrap_err().kind(), ErrorKind::Invalid);
            }
        }
        drop(sink);
        assert_eq!(decode(&wire[..]).unwrap_err().kind(), ErrorKind::Truncated);
    }
}

#[test]
fn the_codec_carries_one_stream_after_another() {
    let sent = [messages(with_large()), messages(vec![]), messages(sample(2))].concat();
    let codec = ItemCodec::default().with_options(WriteOptions::default().with_index(true));
    let mut framed = FramedWrite::new(Halting::new(&[], 5000), codec);
    sent.iter().for_each(|message| complete(framed.send(message.clone())).unwrap());

    let streams = [with_large(), vec![], sample(2)];
    let wire =
        streams.map(|items| encode(&items, WriteOptions::default().with_index(true))).concat();
    assert!(framed.get_ref().wire == wire);
    for step in [7, 5000, usize::MAX] {
        assert!(read_framed(Halting::new(&wire, step)).unwrap() == sent);
    }
    let cut_in_the_last = read_framed(Halting::new(&wire[..wire.len() - 1], 5000));
    assert_eq!(cut_in_the_last.unwrap_err().kind(), ErrorKind::Truncated);
}

#[test]
fn the_codec_gives_back_what_follows_the_end() {
    let wire = [encode(&[], WriteOptions::default()), b"tail".into()].concat();
    let mut framed = FramedRead::new(&wire[..], ItemCodec::default());
    assert_eq!(complete(framed.try_next()).unwrap(), Some(Message::End));
    assert_eq!(framed.decoder().summary().unwrap().item_count(), 0);
    assert_eq!(&framed.read_buffer()[..], b"tail");
    assert_eq!(complete(framed.try_next()).unwrap_err().kind(), ErrorKind::NotAStream);
}

#[test]
fn the_codec_withdraws_a_refused_item_and_ends_only_when_told() {
    let mut framed = FramedWrite::new(Vec::new(), ItemCodec::default());
    let error = complete(framed.send(Message::Item(refused()))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    complete(framed.send(Message::Item(sample(1).remove(0)))).unwrap();
    complete(framed.close()).unwrap();
    assert_eq!(decode(&framed.get_ref()[..]).unwrap_err().kind(), ErrorKind::Truncated);
    complete(framed.send(Message::End)).unwrap();
    assert_eq!(decode(&framed.get_ref()[..]).unwrap(), sample(1)[..1]);
}

#[test]
fn the_codec_keeps_to_its_limits() {
    let wire = encode(&sample(1), small_frames());
    let codec = ItemCodec::default().with_limits(Limits::default().with_max_depth(1));
    let outcome: Result<Vec<_>> = complete(FramedRead::new(&wire[..], codec).try_collect());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OverLimit);
}
