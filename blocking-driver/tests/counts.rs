//! Counts what speed depends on, so that the gains stay: allocations, copies and calls.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::ops::Range;

use tensorwire_blocking_driver::*;

const NAME: &str = "model.layers.000000.mlp.weight";

/// A sink and source that counts calls, and notes where in memory their bytes were.
#[derive(Default)]
struct Watched {
    wire: Vec<u8>,
    read: usize,
    calls: usize,
    spans: Vec<Range<usize>>,
}

impl Watched {
    fn note(&mut self, bytes: &[u8]) {
        self.spans.push(bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len());
    }

    /// The bytes of `memory` that did not go straight to or from the wire.
    fn copied(&self, memory: &[u8]) -> usize {
        let inside = memory.as_ptr().addr()..memory.as_ptr().addr() + memory.len();
        let direct = self.spans.iter().filter(|span| inside.contains(&span.start));
        memory.len() - direct.map(Range::len).sum::<usize>()
    }

    fn rewound(self) -> Self {
        Self { wire: self.wire, ..Self::default() }
    }
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.calls += 1;
        slices.iter().for_each(|slice| self.note(slice));
        self.wire.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let start = self.read;
        self.calls += 1;
        for buffer in buffers {
            let len = (&self.wire[self.read..]).read(buffer)?;
            self.note(&buffer[..len]);
            self.read += len;
        }
        Ok(self.read - start)
    }
}

fn spec(len: usize) -> TensorSpec {
    TensorSpec::new(DType::UInt8, [len as u64 / 16, 16]).unwrap()
}

fn write<W: Write>(sink: W, payload: &[u8], count: usize) -> W {
    let (mut writer, spec) = (Writer::new(sink), spec(payload.len()));
    (0..count).for_each(|_| writer.write_tensor(NAME, &spec, payload).unwrap());
    writer.finish().unwrap();
    writer.into_inner()
}

#[test]
fn a_small_tensor_costs_no_allocation_to_write_and_two_to_read() {
    let count = 10_000;
    let writing = allocation_counter::measure(|| _ = write(io::sink(), &[7; 256], count));
    assert!(writing.count_total < 40, "{writing:?}");

    let wire = write(Vec::new(), &[7; 256], count);
    let reading = allocation_counter::measure(|| assert_eq!(Reader::new(&wire[..]).count(), count));
    assert!(reading.count_total < 2 * count as u64 + 100, "{reading:?}");
}

#[test]
fn small_tensors_share_their_calls() {
    for (len, count) in [(256, 10_000), (64 << 10, 64)] {
        let sink = write(Watched::default(), &vec![7; len], count);
        assert!(sink.calls <= sink.wire.len() / (512 << 10) + 1, "{} writes", sink.calls);
    }
    let mut source = write(Watched::default(), &[7; 256], 10_000).rewound();
    assert_eq!(Reader::new(&mut source).count(), 10_000);
    assert!(source.calls <= source.wire.len() / (256 << 10) + 8, "{} reads", source.calls);
}

#[test]
fn a_large_tensor_is_not_copied_and_takes_few_calls() {
    let (payload, mut buffer) = (vec![7; 16 << 20], vec![0; 16 << 20]);
    let sink = write(Watched::default(), &payload, 1);
    assert_eq!((sink.copied(&payload), sink.calls), (0, 64 / 4 + 1));

    let mut source = sink.rewound();
    Reader::new(&mut source).read_into(&spec(buffer.len()), &mut buffer).unwrap().unwrap();
    assert!(buffer == payload);
    assert!(
        source.copied(&buffer) < buffer.len() / 500 && source.calls == 64 + 1,
        "{} reads",
        source.calls
    );

    let mut source = source.rewound();
    let item = Reader::new(&mut source).read_item().unwrap().unwrap();
    assert!(source.copied(item.as_tensor().unwrap().values()) < buffer.len() / 500);
}

#[test]
fn no_tree_takes_twice_the_limit_to_read_or_to_refuse() {
    const LIMIT: u64 = 1 << 20;
    const WINDOW: u64 = 256 << 10;
    let tensor = || Item::new(Tensor::zeroed(DType::UInt8, [1]).unwrap());
    let attributes = (0..20).map(|name| (name.to_string(), Value::Null)).collect();
    let attributes = Attributes::from_entries(attributes).unwrap();
    for (name, member) in [
        ("nulls", Item::new(Value::Null)),
        ("tensors", tensor()),
        ("empty lists", Item::new(Composite::new(Rule::List, []).unwrap())),
        ("attributes", tensor().with_attributes(attributes)),
        ("strings", Item::new(Value::from("s".repeat(2000)))),
    ] {
        let mut writer = Writer::new(Vec::new());
        writer.write_head(&Head::new(Outline::Composite(Rule::Map, None))).unwrap();
        for key in 0..6000 {
            writer.write_item(&member.clone().with_key(Key::from(key))).unwrap();
        }
        writer.flush().unwrap();
        let limits = Limits::default().with_max_item_bytes(LIMIT);
        let mut reader = Reader::with_limits(&writer.get_ref()[..], limits);
        // A probe for headroom allocates much and touches nothing. This one puts off the next.
        tensorwire_codec::check_headroom(8 << 20).unwrap();
        let held = allocation_counter::measure(|| {
            assert_eq!(reader.read_item().unwrap_err().limit(), Some(Limit::ItemBytes), "{name}");
        });
        assert!((LIMIT / 3..2 * LIMIT + WINDOW).contains(&held.bytes_max), "{name}: {held:?}");
    }
}
