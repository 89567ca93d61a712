//! Payloads that are written to shared memory and read from it in one pass.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tensorwire_blocking_driver::*;

use crate::support::{kind, noise, spec, written};

const FRAME: usize = 256 << 10;

/// Either end of a stream that lies whole in shared memory.
#[derive(Default)]
struct Memory {
    bytes: Vec<AtomicU8>,
    at: usize,
    reach: usize,
    /// How many bytes have gone neither through `read` nor through `write`.
    passed: usize,
}

impl Memory {
    fn new(bytes: &[u8], reach: usize) -> Self {
        Self { bytes: bytes.iter().map(|&byte| byte.into()).collect(), reach, ..Self::default() }
    }

    fn next(&self, len: usize) -> io::Result<&[AtomicU8]> {
        self.bytes[self.at..].get(..len).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Read for Memory {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.bytes.len() - self.at).min(1000);
        buffer.iter_mut().zip(self.next(len)?).for_each(|(to, from)| *to = from.load(Relaxed));
        self.at += len;
        Ok(len)
    }
}

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.next(bytes.len())?.iter().zip(bytes).for_each(|(to, &byte)| to.store(byte, Relaxed));
        self.at += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SharedMemory for Memory {
    fn reach(&self) -> usize {
        self.reach
    }

    fn with_next(
        &mut self,
        len: usize,
        copy: &mut dyn FnMut(&[AtomicU8], Stores),
    ) -> io::Result<()> {
        copy(self.next(len)?, Stores::Streaming);
        (self.at, self.passed) = (self.at + len, self.passed + len);
        Ok(())
    }
}

fn stream_of(options: WriteOptions, payload: &[u8]) -> Vec<u8> {
    written(options, |writer| {
        writer.write_tensor("w", &spec(payload.len() as u64), payload)?;
        writer.finish().map(drop)
    })
}

/// The payload, and how many bytes came in one pass.
fn read(memory: Memory, len: usize, stores: Stores) -> Result<(Vec<u8>, usize)> {
    let (mut reader, mut payload) = (Reader::new(memory), vec![0; len]);
    reader.read_head()?;
    let outcome = reader.read_shared(&mut payload, stores);
    let kinds = [reader.read_head().err(), outcome.clone().err()].map(|it| it.map(|it| it.kind()));
    assert_eq!(kinds[0], kinds[1], "an error is sticky");
    outcome.map(|()| (payload, reader.get_ref().passed))
}

#[test]
fn the_stream_is_the_usual_one_and_only_large_plain_frames_take_the_shortcut() {
    let usual = WriteOptions::default;
    for (options, len, reach, is_taken) in [
        (usual(), 2 * FRAME + 40_001, 2 * FRAME, true),
        (usual().with_index(true), FRAME + 5, 2 * FRAME, true),
        (usual().with_block_bytes(64 << 10), FRAME + 70_000, 2 * FRAME, true),
        (usual().with_compression(true), FRAME, 2 * FRAME, false),
        (usual(), 9_000, 2 * FRAME, false),
        (usual(), FRAME, 0, false),
    ] {
        let payload = noise(len, 1);
        let wire = stream_of(options.clone(), &payload);
        let room = Memory::new(&vec![0xff; wire.len()], reach);
        let mut writer = Writer::with_options(room, options).unwrap();
        writer.write_head(&Head::keyed("w", spec(len as u64))).unwrap();
        let rest = writer.write_shared(&payload).unwrap();
        writer.write_payload(rest).and_then(|()| writer.finish()).unwrap();
        assert_eq!(rest.len() < 32 << 10 && writer.get_ref().passed > 0, is_taken, "{len}");
        assert!(writer.get_ref().bytes.iter().map(|it| it.load(Relaxed)).eq(wire.iter().copied()));

        for stores in [Stores::Cached, Stores::Streaming] {
            let (copy, passed) = read(Memory::new(&wire, reach), len, stores).unwrap();
            assert!(copy == payload && (passed > len / 2) == is_taken, "{len}");
        }
    }
}

#[test]
fn a_flipped_bit_or_a_cut_anywhere_in_a_block_is_found() {
    const LEN: usize = 40_000;
    let payload = noise(LEN, 2);
    let wire = stream_of(WriteOptions::default(), &payload);
    let start = wire.windows(64).position(|bytes| bytes == &payload[..64]).unwrap();
    for at in (0..LEN).step_by(499).chain(LEN - 130..LEN).map(|at| start + at) {
        let mut damaged = wire.clone();
        damaged[at] ^= 1 << (at % 8);
        for (wire, fault) in
            [(&damaged[..], ErrorKind::Damaged), (&wire[..at], ErrorKind::Truncated)]
        {
            assert_eq!(kind(read(Memory::new(wire, FRAME), LEN, Stores::Streaming)), fault, "{at}");
        }
    }
}
