//! The archive's tasks, stepped by hand: each operation, at each pace and over each framing, with
//! replies in any order, and with each reply in turn spoilt.

use std::io;
use std::ops::Range;

use fastrand::Rng;
use tensorwire_codec::ranges::{Catalog, Progress, Request, Task};
use tensorwire_codec::*;

const ROW: u64 = 1000;
const PACES: [fn() -> Pace; 4] =
    [|| Pace::LOCAL, Pace::default, || Pace::REMOTE, || Pace::REMOTE.with_request_bytes(300_000)];

fn rows(count: u64) -> Tensor {
    let row = |number| (0..ROW).map(move |i| ((number + count) * 7 + i * i / 3) as u8 % 5 * 50);
    Tensor::copy_from(DType::UInt8, [count, ROW], &Vec::from_iter((0..count).flat_map(row)))
        .unwrap()
}

fn items() -> Vec<Item> {
    let members = [
        Item::keyed("small", rows(2)),
        Item::keyed("wide", rows(600)),
        Item::keyed("mid", rows(70)),
    ];
    let model = Composite::new(Rule::Map, members).unwrap();
    vec![
        Item::keyed("model", model),
        Item::keyed("note", Value::from("x".repeat(5000))),
        Item::keyed("last", rows(40)),
    ]
}

/// The same items under file framing, with unusual blocks, under stream framing, without an
/// index, and compressed with an index and without.
fn streams(items: &[Item]) -> Vec<Vec<u8>> {
    let (plain, small) =
        (WriteOptions::default, || WriteOptions::default().with_block_bytes(32 << 10));
    let framed = small().with_max_frame_bytes(64 << 10).with_index(true);
    let encoders = [
        Encoder::seekable(plain()),
        Encoder::seekable(small()),
        Encoder::new(framed),
        Encoder::new(plain()),
        Encoder::new(small().with_compression(true).with_index(true)),
        Encoder::new(plain().with_compression(true)),
    ];
    let write = |wire: &mut Vec<u8>, output: &Output<'_>| {
        output.slices().iter().for_each(|slice| wire.extend_from_slice(slice));
        if let Some((offset, bytes)) = output.patch() {
            wire[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    };
    let encode = |encoder: Result<Encoder>| {
        let (mut encoder, mut wire) = (encoder.unwrap(), Vec::new());
        for item in items.iter().flat_map(Item::walk) {
            for mut payload in encoder.begin_item(item).unwrap() {
                while !payload.is_empty() {
                    let output = encoder.put(payload).unwrap();
                    write(&mut wire, &output);
                    payload = &payload[output.consumed()..];
                }
            }
        }
        encoder.finish().unwrap();
        write(&mut wire, &encoder.flush());
        wire
    };
    encoders.map(encode).into()
}

#[derive(Clone, Copy, Debug)]
enum Spoil {
    Short,
    Long,
    Failed,
    Ended,
    Unanswered,
    Flipped,
}

/// Answers in a random order and a random way, and spoils one reply if asked to.
struct Driver<'a> {
    wire: &'a [u8],
    random: Rng,
    spoil: Option<(usize, Spoil)>,
    asked: Vec<Range<u64>>,
}

impl<'a> Driver<'a> {
    fn new(wire: &'a [u8], seed: u64) -> Self {
        Self { wire, random: Rng::with_seed(seed), spoil: None, asked: Vec::new() }
    }

    fn open(&mut self, pace: Pace) -> Result<Catalog> {
        self.run(Catalog::open(self.wire.len() as u64, pace, Limits::default()))
    }

    fn run<T>(&mut self, mut task: Task<'_, T>) -> Result<T> {
        loop {
            match task.step()? {
                Progress::Done(result) => return Ok(result),
                Progress::Wants(mut requests) => {
                    assert!(requests.is_sorted_by_key(|request| request.range().start));
                    self.random.shuffle(&mut requests);
                    requests.into_iter().for_each(|request| self.answer(request));
                }
            }
        }
    }

    fn answer(&mut self, mut request: Request<'_>) {
        let range = request.range();
        let mut reply = self.wire[range.start as usize..range.end as usize].to_vec();
        let spoil = self.spoil.filter(|&(at, _)| at == self.asked.len() && !range.is_empty());
        self.asked.extend(Some(range).filter(|range| !range.is_empty()));
        match spoil.map(|(_, how)| how) {
            Some(Spoil::Short) => return request.complete_with(&reply[1..]),
            Some(Spoil::Long) => return request.complete_with(&reply.repeat(2)),
            Some(Spoil::Failed) => return request.complete(Err(io::Error::other("refused"))),
            Some(Spoil::Ended) => {
                return request.complete(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            Some(Spoil::Unanswered) => return,
            Some(Spoil::Flipped) => {
                let at = self.random.usize(..reply.len());
                reply[at] ^= 1;
            }
            None => {}
        }
        if self.random.bool() {
            request.complete_with(&reply);
        } else {
            request.buffer().copy_from_slice(&reply);
            request.complete(Ok(()));
        }
    }
}

/// Does something with an archive of the items, and says whether it gave the right result.
type Operation = fn(&mut Driver<'_>, &Catalog, &[Item]) -> Result<bool>;

fn wide(items: &[Item]) -> &[u8] {
    items[0].as_composite().unwrap().members()[1].as_tensor().unwrap().values()
}

const OPERATIONS: [(&str, Operation); 8] = [
    ("load", |driver, catalog, items| Ok(driver.run(catalog.load())? == items)),
    ("list", |driver, catalog, _| {
        let page = driver.run(catalog.next_entries(&mut catalog.listing()))?;
        let names = ["model", "model.small", "model.wide", "model.mid", "note", "last"];
        Ok(names
            .map(String::from)
            .starts_with(&Vec::from_iter(page.iter().map(|e| e.path().name()))))
    }),
    ("tree", |driver, catalog, items| {
        let entry = driver.run(catalog.entry(&["model"].into()))?;
        Ok(driver.run(catalog.read(&entry))? == items[0])
    }),
    ("long value", |driver, catalog, items| {
        let entry = driver.run(catalog.entry_by_name("note"))?;
        Ok(driver.run(catalog.read(&entry))? == items[1])
    }),
    ("into", |driver, catalog, items| {
        let (entry, mut buffer) =
            (driver.run(catalog.entry_by_name("model.wide"))?, vec![0; 600_000]);
        driver.run(catalog.read_into(&entry, &mut buffer)).map(|()| buffer == wide(items))
    }),
    ("blocks", |driver, catalog, items| {
        let (entry, mut all) = (driver.run(catalog.entry_by_name("model.wide"))?, vec![0; 270_000]);
        let mut cursor = driver.run(catalog.payload(&entry))?;
        driver.run(catalog.read_payload(&mut cursor, &mut all))?;
        while let Some(block) = driver.run(catalog.read_block(&mut cursor))? {
            all.extend_from_slice(&block);
        }
        Ok(all == wide(items))
    }),
    ("ranges", |driver, catalog, items| {
        let (entry, mut buffers) =
            (driver.run(catalog.entry_by_name("model.wide"))?, [0; 3].map(|_| vec![0; 90_000]));
        // Backwards, and two of them overlap.
        let starts = [510_000, 250_000, 200_000];
        let ranges =
            starts.iter().zip(&mut buffers).map(|(&at, buffer)| (&entry, at, &mut buffer[..]));
        driver.run(catalog.read_ranges(ranges))?;
        Ok(starts
            .iter()
            .zip(buffers)
            .all(|(&at, buffer)| wide(items)[at as usize..].starts_with(&buffer)))
    }),
    ("slice", |driver, catalog, items| {
        let entry = driver.run(catalog.entry_by_name("model.wide"))?;
        let axes = [AxisSlice::from(5..).with_step(37), (990..).into()];
        let picked =
            wide(items).chunks(ROW as usize).skip(5).step_by(37).flat_map(|row| &row[990..]);
        Ok(picked.eq(driver.run(catalog.read_slice(&entry, &axes))?.values()))
    }),
];

fn each_case(mut check: impl FnMut(String, &[u8], &dyn Fn(&mut Driver<'_>) -> Result<bool>)) {
    let items = items();
    for (number, wire) in streams(&items).iter().enumerate() {
        for (pace, (name, operation)) in
            PACES.iter().flat_map(|pace| OPERATIONS.map(|o| (pace(), o)))
        {
            let run = |driver: &mut Driver<'_>| {
                let catalog = driver.open(pace)?;
                operation(driver, &catalog, &items)
            };
            check(format!("{name} of stream {number} at {pace:?}"), wire, &run);
        }
    }
}

#[test]
fn replies_come_in_any_order() {
    each_case(|case, wire, run| {
        for seed in 0..3 {
            assert!(run(&mut Driver::new(wire, seed)).unwrap(), "{case}");
        }
    });
}

#[test]
fn any_reply_that_is_spoilt_gives_its_error_and_never_a_wrong_byte() {
    use {ErrorKind::*, Spoil::*};
    let spoils = [
        (Short, Truncated),
        (Long, Misuse),
        (Failed, Io),
        (Ended, Truncated),
        (Unanswered, Misuse),
        (Flipped, Damaged),
    ];
    let (mut turn, mut noticed) = (0, 0);
    each_case(|case, wire, run| {
        let mut sound = Driver::new(wire, 1);
        run(&mut sound).unwrap();
        for at in 0..sound.asked.len() {
            turn += 1;
            let (how, kind) = spoils[turn % spoils.len()];
            let outcome = run(&mut Driver { spoil: Some((at, how)), ..Driver::new(wire, 1) });
            match (how, outcome.map_err(|error| error.kind())) {
                // The flip may hit a byte that was read ahead and not used, or the signature.
                (Flipped, Ok(true) | Err(NotAStream)) => {}
                (_, outcome) => {
                    assert_eq!(outcome, Err(kind), "{case}: reply {at} is {how:?}");
                    noticed += usize::from(kind == Damaged);
                }
            }
        }
    });
    assert!(noticed > 50, "{noticed} flips were noticed");
}

#[test]
fn the_first_fault_is_reported_whatever_the_order() {
    let items = items();
    let mut wire = streams(&items).swap_remove(0);
    let start = wire.windows(64).position(|bytes| bytes == &wide(&items)[..64]).unwrap();
    let second = start + (256 << 10);
    for at in [second + 5, second + (256 << 10), start + 650_000] {
        wire[at] ^= 1;
    }
    for (pace, seed) in PACES.iter().flat_map(|pace| (0..8).map(|seed| (pace(), seed))) {
        let mut driver = Driver::new(&wire, seed);
        let catalog = driver.open(pace).unwrap();
        let error = driver.run(catalog.load()).unwrap_err();
        let expected = (ErrorKind::Damaged, Some(second as u64), Some(&["model", "wide"].into()));
        assert_eq!((error.kind(), error.offset(), error.path()), expected, "{pace:?}");
    }
}

#[test]
fn bytes_land_in_the_callers_memory_and_a_failure_spares_the_later_requests() {
    let (wire, mut buffer) = (streams(&items()).swap_remove(0), vec![0; 600_000]);
    let (mut driver, memory) = (Driver::new(&wire, 0), buffer.as_ptr_range());
    let catalog = driver.open(Pace::LOCAL).unwrap();
    let entry = driver.run(catalog.entry_by_name("model.wide")).unwrap();
    let mut cursor = driver.run(catalog.payload(&entry)).unwrap();
    let mut task = catalog.read_payload(&mut cursor, &mut buffer);
    let Ok(Progress::Wants(mut requests)) = task.step() else { panic!("nothing was asked for") };
    let lens = requests
        .iter_mut()
        .map(|request| request.buffer())
        .inspect(|part| assert!(memory.contains(&part.as_ptr())));
    assert_eq!(Vec::from_iter(lens.map(|part| part.len())), [256 << 10, 256 << 10, 75_712]);
    requests.remove(1).complete(Err(io::Error::other("refused")));
    assert_eq!(Vec::from_iter(requests.iter().map(|r| r.range().is_empty())), [false, true]);
    requests.into_iter().for_each(|request| driver.answer(request));
    assert_eq!(task.step().unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(task.step().unwrap_err().kind(), ErrorKind::Misuse);
    drop(task);
    assert_eq!(driver.run(catalog.read_block(&mut cursor)).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_dropped_task_leaves_a_cursor_in_place_or_fails_it() {
    let items = items();
    let wire = streams(&items).swap_remove(0);
    let mut driver = Driver::new(&wire, 0);
    let catalog = driver.open(Pace::LOCAL).unwrap();
    let entry = driver.run(catalog.entry_by_name("model.wide")).unwrap();
    let mut cursor = driver.run(catalog.payload(&entry)).unwrap();
    assert!(matches!(catalog.read_block(&mut cursor).step(), Ok(Progress::Wants(_))));
    let block = driver.run(catalog.read_block(&mut cursor)).unwrap().unwrap();
    assert!(block == wide(&items)[..256 << 10]);
    assert!(matches!(
        catalog.read_payload(&mut cursor, &mut [0; 9]).step(),
        Ok(Progress::Wants(_))
    ));
    assert_eq!(driver.run(catalog.read_block(&mut cursor)).unwrap_err().kind(), ErrorKind::Misuse);
}
