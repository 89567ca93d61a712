//! How many requests a source gets where they are dear, for a file with the tensors of SmolLM2-135M.

use std::io;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::large::{Synthetic, is_pattern};

const EMBEDDING: &str = "model.embed_tokens.weight";

fn smollm2(encoder: Result<Encoder>) -> Synthetic {
    let layer: [(&str, &[u64]); 9] = [
        ("input_layernorm", &[576]),
        ("mlp.down_proj", &[576, 1536]),
        ("mlp.gate_proj", &[1536, 576]),
        ("mlp.up_proj", &[1536, 576]),
        ("post_attention_layernorm", &[576]),
        ("self_attn.k_proj", &[192, 576]),
        ("self_attn.o_proj", &[576, 576]),
        ("self_attn.q_proj", &[576, 576]),
        ("self_attn.v_proj", &[192, 576]),
    ];
    let head = |name: &str, shape: &[u64]| {
        Head::keyed(name, TensorSpec::new(DType::BFloat16, shape).unwrap())
    };
    let layers = (0..30).flat_map(|i| {
        layer.map(|(name, shape)| head(&format!("model.layers.{i}.{name}.weight"), shape))
    });
    let heads = [head(EMBEDDING, &[49152, 576])].into_iter().chain(layers);
    Synthetic::new(encoder.unwrap(), heads.chain([head("model.norm.weight", &[576])]))
}

/// Opens the source, uses it, and returns the count of requests and of their bytes.
fn cost(
    source: &Synthetic,
    pace: Pace,
    using: impl FnOnce(&Archive<&Recorded<&Synthetic>>),
) -> (usize, u64) {
    let source = Recorded::new(source).with_pace(pace);
    using(&Archive::new(&source).unwrap());
    let reads = source.take();
    (reads.len(), reads.iter().map(|read| read.end - read.start).sum())
}

fn check_load(archive: &Archive<&Recorded<&Synthetic>>) {
    let items = archive.load().unwrap();
    assert!(items.len() == 272 && items.iter().all(|item| is_pattern(&item.buffers()[0], 0)));
}

#[test]
fn a_load_a_tensor_and_a_few_rows_take_few_requests() {
    let file = smollm2(Encoder::seekable(WriteOptions::default()));
    assert_eq!(file.byte_len().unwrap() / 1_000_000, 269);
    check_counts(&file);
}

/// The pattern does not shrink, so this is the most that a compressed stream takes.
#[test]
fn so_they_do_in_a_compressed_stream() {
    check_counts(&smollm2(Encoder::new(
        WriteOptions::default().with_compression(true).with_index(true),
    )));
}

fn check_counts(file: &Synthetic) {
    let len = file.byte_len().unwrap();
    for pace in [Pace::default(), Pace::REMOTE] {
        let load = cost(file, pace, check_load);
        let tensor = cost(file, pace, |archive| {
            let item = archive.read(&archive.entry_by_name(EMBEDDING).unwrap()).unwrap();
            assert!(is_pattern(&item.buffers()[0], 0));
        });
        let into = cost(file, pace, |archive| {
            let (entry, mut buffer) =
                (archive.entry_by_name(EMBEDDING).unwrap(), vec![0; 49152 * 1152]);
            archive.read_into(&entry, &mut buffer).unwrap();
            assert!(is_pattern(&buffer, 0));
        });
        let rows = cost(file, pace, |archive| {
            let entry = archive.entry_by_name(EMBEDDING).unwrap();
            let rows = archive.read_slice(&entry, &[(225..230).into()]).unwrap();
            assert!(is_pattern(rows.values(), 225 * 1152));
        });
        println!("{pace:?}: load {load:?}, tensor {tensor:?}, into {into:?}, rows {rows:?}");
        assert!(load.0 <= 48 && load.1 < len + (192 << 10), "{load:?}");
        for (requests, bytes) in [tensor, into] {
            assert!(requests <= 14 && bytes < 49152 * 1152 + (192 << 10), "{requests}, {bytes}");
        }
        assert!(rows.0 <= 8 && rows.1 < 640 << 10, "{rows:?}");
    }
}

#[test]
fn a_stream_that_was_written_forward_loads_in_as_few() {
    let stream = smollm2(Encoder::new(WriteOptions::default().with_index(true)));
    let (requests, bytes) = cost(&stream, Pace::REMOTE, check_load);
    assert!(
        requests <= 48 && bytes < stream.byte_len().unwrap() + (100 << 10),
        "{requests}, {bytes}"
    );
}

#[test]
fn neighbouring_ranges_share_their_requests() {
    let file = smollm2(Encoder::seekable(WriteOptions::default()));
    let (requests, _) = cost(&file, Pace::REMOTE, |archive| {
        let entries: Vec<_> = archive.entries().skip(1).take(9).map(Result::unwrap).collect();
        let mut buffers: Vec<_> = entries.iter().map(|e| vec![0; e.byte_len() as usize]).collect();
        archive.get_ref().take();
        archive
            .read_ranges(entries.iter().zip(&mut buffers).map(|(e, b)| (e, 0, &mut b[..])))
            .unwrap();
        assert!(buffers.iter().all(|buffer| is_pattern(buffer, 0)));
    });
    // Seven for the nine prefixes, and one for the layer's 7 MB.
    assert_eq!(requests, 8);
}

/// Holds each large read until as many are under way as the pace allows, or have been.
struct Gate {
    file: Synthetic,
    /// The reads under way, and the most that there were.
    counts: Mutex<(usize, usize)>,
    changed: Condvar,
}

impl ReadAt for Gate {
    fn byte_len(&self) -> io::Result<u64> {
        self.file.byte_len()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut counts = self.counts.lock().unwrap();
        *counts = (counts.0 + 1, counts.1.max(counts.0 + 1));
        self.changed.notify_all();
        let is_early = |counts: &mut (usize, usize)| buffer.len() > 1 << 20 && counts.1 < 4;
        drop(self.changed.wait_timeout_while(counts, Duration::from_secs(10), is_early));
        let read = self.file.read_exact_at(buffer, offset);
        self.counts.lock().unwrap().0 -= 1;
        read
    }

    fn pace(&self) -> Pace {
        Pace::REMOTE.with_in_flight(4)
    }
}

#[test]
fn as_many_requests_are_in_flight_as_the_pace_says() {
    let file = smollm2(Encoder::seekable(WriteOptions::default()));
    let archive =
        Archive::new(Gate { file, counts: Mutex::default(), changed: Condvar::new() }).unwrap();
    archive.read(&archive.entry_by_name(EMBEDDING).unwrap()).unwrap();
    assert_eq!(*archive.get_ref().counts.lock().unwrap(), (0, 4));
}
