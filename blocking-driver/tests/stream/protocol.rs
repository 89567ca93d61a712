//! Composites, limits, control frames, callers' buffers, and mistakes in the order of calls.

use tensorwire_blocking_driver::*;

use crate::support::*;

#[test]
fn a_composite_without_members_closes_at_once() {
    let empty = Item::new(group(Rule::List, []));
    let wire = written(WriteOptions::default(), |writer| writer.write_head(&list(0)));
    assert_eq!(Reader::new(&wire[..]).read_item().unwrap(), Some(empty.clone()));
    assert_eq!(Assembler::default().push(list(0)).unwrap(), Some(empty));
}

#[test]
fn nesting_stops_at_the_limit() {
    let nest = |inner: Item| Composite::new(Rule::List, [inner]).map(Item::new);
    let deepest = (0..MAX_DEPTH).fold(null(), |inner, _| nest(inner).unwrap());
    let wire = encode(std::slice::from_ref(&deepest), WriteOptions::default().with_index(true));
    assert_eq!(decode(&wire[..]).unwrap(), std::slice::from_ref(&deepest));

    let mut lowered =
        Reader::with_limits(&wire[..], Limits::default().with_max_depth(MAX_DEPTH - 1));
    assert_eq!(kind(lowered.read_item()), ErrorKind::OverLimit);
    let (mut writer, mut assembler) = (Writer::new(Vec::new()), Assembler::default());
    writer.write_head(&list(1)).unwrap();
    assembler.push(list(1)).unwrap();
    assert_eq!(kind(writer.write_item(&deepest)), ErrorKind::OverLimit);
    assert_eq!(kind(assembler.push(deepest.clone())), ErrorKind::OverLimit);
    assert_eq!(kind(nest(deepest)), ErrorKind::OverLimit);
}

#[test]
fn a_torn_composite_names_the_innermost_head() {
    let steps: [Flat; 4] =
        [list(2).with_key(Key::from("outer")).into(), null().into(), list(3).into(), null().into()];
    let wire = written(WriteOptions::default(), |writer| {
        steps.iter().try_for_each(|step| writer.write_flat(step))?;
        assert_eq!(kind(writer.finish()), ErrorKind::TornComposite);
        Ok(())
    });
    let mut assembler = Assembler::default();
    steps.into_iter().for_each(|step| assert_eq!(assembler.push(step).unwrap(), None));
    for error in [decode(&wire[..]).unwrap_err(), assembler.finish().unwrap_err()] {
        assert_eq!(
            (error.kind(), error.path().unwrap().name()),
            (ErrorKind::TornComposite, "outer.1".into())
        );
        assert!(error.message().contains("3 members and 1 arrived"), "{error}");
    }
}

#[test]
fn a_writer_dropped_without_finish_leaves_a_cut_stream() {
    let mut wire = Vec::new();
    let mut writer = Writer::new(&mut wire);
    writer.write_item(&null()).and_then(|()| writer.flush()).unwrap();
    drop(writer);
    assert_eq!(kind(decode(&wire[..])), ErrorKind::Truncated);
}

#[test]
fn a_group_of_unknown_length_ends_with_a_close() {
    let wire = written(WriteOptions::default().with_index(true), |writer| {
        assert_eq!(kind(writer.close_group()), ErrorKind::Invalid);
        [list(1).into(), list(None).into(), null().into(), Flat::Close]
            .iter()
            .try_for_each(|step| writer.write_flat(step))?;
        writer.finish().map(drop)
    });
    assert_eq!(
        decode(&wire[..]).unwrap(),
        [Item::new(group(Rule::List, [Item::new(group(Rule::List, [null()]))]))]
    );
}

#[test]
fn a_cancelled_item_leaves_no_trace_in_the_result() {
    // Before the tensor's first frame, after it, and between two members.
    for (nested, sent) in [(false, 10), (false, BLOCK + 10), (true, BLOCK + 10), (true, 2 * BLOCK)]
    {
        let wire = written(small_frames().with_index(true), |writer| {
            if nested {
                writer.write_head(&list(2))?;
            }
            writer.write_head(&Head::new(spec(2 * BLOCK as u64)))?;
            writer.write_payload(&noise(sent, 0))?;
            writer.ping()?;
            writer.cancel()?;
            writer.write_item(&null())?;
            writer.finish().map(drop)
        });
        assert_eq!(decode(&wire[..]).unwrap(), [null()]);
        let mut reader = Reader::new(&wire[..]);
        let Some(Flat::Head(head)) = reader.read_head().unwrap() else { panic!("no head") };
        if sent > BLOCK {
            assert_eq!(kind(reader.read_rest(head)), ErrorKind::Cancelled);
            assert_eq!(reader.read_item().unwrap(), Some(null()));
        }
        assert_eq!(reader.path().name(), "0");
    }
}

#[test]
fn an_abort_carries_its_reason() {
    let wire = written(WriteOptions::default(), |writer| {
        writer.abort("disk on fire\x1b[2J")?;
        assert_eq!(kind(writer.finish()), ErrorKind::Misuse);
        Ok(())
    });
    let error = decode(&wire[..]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Aborted);
    assert!(error.message().contains("disk on fire") && !error.message().contains('\x1b'));
}

#[test]
fn a_refused_item_never_reaches_the_wire() {
    let packed = TensorSpec::new(DType::UInt4, [1]).unwrap();
    let wire =
        written(WriteOptions::default().with_index(true).with_max_descriptor_bytes(99), |writer| {
            assert_eq!(kind(writer.write_tensor("short", &spec(2), &[0])), ErrorKind::Mismatch);
            assert_eq!(kind(writer.write_payload(&[0])), ErrorKind::Misuse);
            assert_eq!(
                kind(writer.write_tensor("k".repeat(99), &spec(0), &[])),
                ErrorKind::OverLimit
            );
            assert_eq!(kind(writer.write_tensor("tail", &packed, &[0xf1])), ErrorKind::Invalid);
            assert_eq!(kind(writer.finish()), ErrorKind::Invalid);
            writer.cancel()?;
            writer.write_head(&list(1))?;
            assert_eq!(
                kind(writer.write_item(&Item::keyed("key", Value::Null))),
                ErrorKind::Invalid
            );
            writer.cancel()?;
            writer.write_item(&null())?;
            writer.finish().map(drop)
        });
    assert_eq!(decode(&wire[..]).unwrap(), [null()]);
}

#[test]
fn ties_are_numbered_in_order_of_first_use() {
    let wire = encode(&[9, 4, 9].map(|tie| null().with_tie(tie)), WriteOptions::default());
    assert_eq!(decode(&wire[..]).unwrap(), [0, 1, 0].map(|tie| null().with_tie(tie)));
}

#[test]
fn reading_into_a_buffer_checks_type_and_shape() {
    let len = 600_000;
    let wire = encode(
        &[0, 1].map(|seed| Item::keyed(seed, bytes(len, seed as u64))),
        WriteOptions::default(),
    );
    let (mut reader, mut buffer) = (Reader::new(&wire[..]), vec![0; len]);
    assert_eq!(kind(reader.read_into(&spec(1), &mut buffer)), ErrorKind::Mismatch);
    let error = reader
        .read_into(&TensorSpec::new(DType::Int8, [len as u64]).unwrap(), &mut buffer)
        .unwrap_err();
    assert_eq!((error.kind(), error.path().unwrap().name()), (ErrorKind::Mismatch, "0".into()));
    assert_eq!(
        reader.read_into(&spec(len as u64), &mut buffer).unwrap().unwrap().key(),
        Some(&1.into())
    );
    assert!(buffer == noise(len, 1));
    assert_eq!(reader.read_into(&spec(len as u64), &mut buffer).unwrap(), None);
}

#[test]
fn a_payload_cannot_be_paired_with_another_head() {
    let wire = encode(&[Item::new(bytes(4, 0))], WriteOptions::default());
    let mut reader = Reader::new(&wire[..]);
    reader.read_head().unwrap();
    assert_eq!(
        kind(reader.read_rest(Head::new(TensorSpec::new(DType::Int32, [1]).unwrap()))),
        ErrorKind::Misuse
    );
    assert_eq!(kind(reader.read_payload(&mut [0; 5])), ErrorKind::Misuse);
}

#[test]
fn the_size_limit_is_on_the_assembled_tree() {
    let wire = encode(
        &[Item::new(group(Rule::List, [1, 2, 3].map(|seed| Item::new(bytes(1000, seed)))))],
        small_frames(),
    );
    let reader = || Reader::with_limits(&wire[..], Limits::default().with_max_item_bytes(2000));
    let error = reader().read_item().unwrap_err();
    assert!(error.kind() == ErrorKind::OverLimit && error.message().contains("max_item_bytes"));
    let mut flat = reader();
    assert_eq!(std::iter::from_fn(|| flat.read_flat().unwrap()).count(), 4);
}

#[test]
fn a_refused_item_takes_no_tie_number() {
    let wire = written(WriteOptions::default().with_max_descriptor_bytes(99), |writer| {
        let refused = Item::keyed("k".repeat(99), Value::Null).with_tie(9);
        assert_eq!(kind(writer.write_item(&refused)), ErrorKind::OverLimit);
        writer.write_item(&null().with_tie(4))?;
        writer.finish().map(drop)
    });
    assert_eq!(decode(&wire[..]).unwrap(), [null().with_tie(0)]);
}

#[test]
fn keys_count_toward_the_size_of_a_tree() {
    let members = ["a", "b", "c"].map(|key| Item::keyed(key.repeat(1000), Value::Null));
    let wire = encode(&[Item::new(group(Rule::Map, members))], WriteOptions::default());
    let mut reader = Reader::with_limits(&wire[..], Limits::default().with_max_item_bytes(2000));
    assert_eq!(kind(reader.read_item()), ErrorKind::OverLimit);
}

#[test]
fn a_whole_item_is_not_sought_past_the_close_of_its_group() {
    let wire = written(WriteOptions::default(), |writer| {
        let steps = [list(None).into(), Flat::Close, null().into()];
        steps.iter().try_for_each(|step| writer.write_flat(step))
    });
    let mut reader = Reader::new(&wire[..]);
    reader.read_head().unwrap();
    assert_eq!(kind(reader.read_item()), ErrorKind::Mismatch);
    assert_eq!((reader.depth(), reader.read_item().unwrap()), (0, Some(null())));
}

#[test]
fn the_encoder_takes_only_a_long_strings_own_bytes() {
    let mut encoder = Encoder::new(WriteOptions::default()).unwrap();
    encoder.begin(&Head::new(Value::from("a".repeat(2000)))).unwrap();
    assert_eq!(kind(encoder.put(&[0xff; 2000])), ErrorKind::Misuse);
}

#[test]
fn a_cancel_cuts_the_file_before_whatever_is_written_next() {
    let (mut encoder, payload) =
        (Encoder::seekable(WriteOptions::default()).unwrap(), noise(1 << 20, 0));
    let mut write_some = |cancel| {
        encoder.begin(&Head::new(spec(1 << 20))).unwrap();
        let truncation = encoder.put(&payload).unwrap().truncation();
        if cancel {
            encoder.cancel().unwrap();
        }
        truncation
    };
    assert_eq!([write_some(true), write_some(false)], [None, Some(128)]);
}
