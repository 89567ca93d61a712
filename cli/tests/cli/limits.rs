//! Small inputs with valid checksums that declare enormous things.

use tensorwire_blocking_driver::{
    Buffer, DType, IndexType, Item, Layout, Preamble, Tensor, TensorSpec, WriteOptions, Writer,
};

use crate::support::{Sandbox, stream};

const BOUNDED: &str = "ulimit -v 400000; timeout 20 tensorwire";

/// Frames that no writer would make, built from `spec/frames.md`.
struct Forgery {
    bytes: Vec<u8>,
    chain: u64,
}

impl Forgery {
    const SEED: u64 = 0x9e37_79b9_7f4a_7c15;

    fn new() -> Self {
        let mut forgery = Self { bytes: Vec::new(), chain: Self::SEED };
        forgery.frame([1, 1, 0, 0], 0, 0, &[1, 0, 0, 0, 0]);
        forgery
    }

    /// Adds a frame, but no block table or payload. `start` is its kind, flags, depth and block size.
    fn frame(&mut self, start: [u8; 4], owner: u64, payload_len: u64, descriptor: &[u8]) -> u64 {
        let (offset, crc) = (self.bytes.len() as u64, crc32fast::hash(descriptor));
        let packed = u64::from(u32::from_le_bytes(start)) | (descriptor.len() as u64) << 32;
        for word in [packed, offset, owner, 0, payload_len, crc.into()] {
            let product = (self.chain ^ word).wrapping_mul(Self::SEED);
            self.chain = product ^ product >> 32;
        }
        let words = [offset, owner, 0, payload_len, self.chain].map(u64::to_le_bytes);
        let lengths = [descriptor.len() as u32, crc].map(u32::to_le_bytes);
        let header = [b"\x89TWR", &start, words.as_flattened(), lengths.as_flattened()].concat();
        let header_crc = crc32fast::hash(&header).to_le_bytes();
        for part in [&header, &header_crc[..], descriptor] {
            self.bytes.extend_from_slice(part);
        }
        self.bytes.extend_from_slice(&[0; 64][..self.bytes.len().wrapping_neg() % 64]);
        offset
    }
}

/// A list that declares one member less than the varint `count`.
fn list(count: &[u8]) -> Vec<u8> {
    [&[0, 5], count].concat()
}

fn nested(levels: u32) -> Vec<u8> {
    let (mut forgery, mut parent, descriptor) = (Forgery::new(), 0, list(&[2]));
    for depth in 0..levels {
        parent = forgery.frame([2, 1, depth.min(255) as u8, 0], parent, 0, &descriptor);
    }
    forgery.bytes
}

fn one_frame(block_log2: u8, payload_len: u64, descriptor: &[u8]) -> Vec<u8> {
    let mut forgery = Forgery::new();
    forgery.frame([2, 1, 0, block_log2], 0, payload_len, descriptor);
    forgery.bytes
}

/// The first of the many frames of a 1 TiB tensor.
fn first_frame() -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    writer
        .write_head(&Item::keyed("huge", TensorSpec::new(DType::UInt8, [1 << 40]).unwrap()))
        .unwrap();
    writer.write_payload(&vec![0; 256 << 10]).unwrap();
    writer.flush().unwrap();
    writer.into_inner()
}

/// A whole stream with one square matrix of zeros.
fn matrix(side: u64, layout: Layout) -> Vec<u8> {
    let spec = TensorSpec::new(DType::Float32, [side, side]).unwrap().with_layout(layout).unwrap();
    let buffers: Vec<_> =
        spec.buffer_lens().iter().map(|&len| Buffer::zeroed(len).unwrap()).collect();
    stream([Item::keyed("matrix", Tensor::new(spec, buffers).unwrap())])
}

fn small_layouts() -> [Layout; 2] {
    [
        Layout::Coo { index_type: IndexType::Int64, entries: 1, sparse_rank: 2 },
        Layout::Strided { strides: vec![0, 0], offset: 0, stored: 1 },
    ]
}

/// Runs each command on `bytes`, from a file and from a pipe.
#[track_caller]
fn assert_refused(bytes: Vec<u8>, commands: &[&str], words: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write("in.twr", bytes);
    for command in commands {
        for input in ["in.twr", "- < <(cat in.twr 2>&-)"] {
            sandbox.run(&format!("{BOUNDED} {}", command.replace("IN", input))).fails(1, words);
        }
    }
    assert_eq!(sandbox.names(), ["in.twr"]);
}

const READERS: &[&str] =
    &["verify IN", "ls IN", "digest IN", "convert IN o.twr", "convert IN o.npz"];
const DENSIFIERS: &[&str] =
    &["digest IN", "convert IN o.safetensors", "convert IN o.npy", "diff IN in.twr"];
const ITEM_LIMIT: &[&str] = &["68719476736", "max_item_bytes", "--max-item-bytes"];

#[test]
fn a_tebibyte() {
    assert_refused(one_frame(18, 1 << 40, &[]), READERS, ITEM_LIMIT);
    assert_refused(first_frame(), READERS, ITEM_LIMIT);
}

#[test]
fn four_billion_members() {
    assert_refused(one_frame(0, 0, &list(&[0x81, 0x80, 0x80, 0x80, 0x10])), READERS, ITEM_LIMIT);
}

#[test]
fn a_million_levels() {
    assert_refused(nested(1_000_000), READERS, &["limit", "64"]);
}

#[test]
fn a_small_tensor_with_an_enormous_dense_form() {
    for layout in small_layouts() {
        assert_refused(matrix(1 << 20, layout), DENSIFIERS, ITEM_LIMIT);
    }
}

#[test]
fn flags_move_the_limits() {
    let sandbox = Sandbox::new();
    for layout in small_layouts() {
        sandbox.write("in.twr", matrix(1024, layout));
        sandbox.run("tensorwire digest in.twr --max-item-bytes 4194303").fails(1, &["4194303"]);
        sandbox.run("tensorwire digest in.twr --max-item-bytes 4MiB").ok();
    }

    sandbox.write("in.twr", first_frame());
    sandbox.run("cat in.twr | tensorwire verify - --max-item-bytes 2TiB").fails(1, &["truncated"]);

    let preamble = Preamble::default().with_entry("notes", "x".repeat(17 << 20));
    let options =
        WriteOptions::default().with_preamble(preamble).with_max_descriptor_bytes(18 << 20);
    let mut writer = Writer::with_options(Vec::new(), options).unwrap();
    writer.finish().unwrap();
    sandbox.write("in.twr", writer.into_inner());
    sandbox.run("tensorwire convert in.twr out.twr").fails(1, &["--max-descriptor-bytes"]);
    sandbox.run("tensorwire convert in.twr out.twr --max-descriptor-bytes 18MiB").ok();
}
