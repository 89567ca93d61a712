//! Small inputs, and short ways to run an operation on them.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use tempfile::TempDir;
use tensorwire_blocking_driver::*;
use tensorwire_convert::{ConvertOptions, Converted, Input};

pub(crate) type Outcome<T> = tensorwire_convert::Result<T>;

pub(crate) fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/cases").join(name)
}

/// A temporary folder.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub(crate) fn twr(&self, name: &str, items: &[Item]) -> PathBuf {
        self.twr_with(name, Preamble::default(), items)
    }

    pub(crate) fn twr_with(&self, name: &str, preamble: Preamble, items: &[Item]) -> PathBuf {
        let options = WriteOptions::default().with_preamble(preamble);
        let mut writer = Writer::create_with(self.path(name), options, unsynced()).unwrap();
        items.iter().for_each(|item| writer.write_item(item).unwrap());
        writer.finish().unwrap();
        self.path(name)
    }

    pub(crate) fn is_empty(&self) -> bool {
        fs::read_dir(self.0.path()).unwrap().next().is_none()
    }
}

fn unsynced() -> FileOptions {
    FileOptions::default().with_sync(false)
}

pub(crate) fn options() -> ConvertOptions {
    ConvertOptions::default().with_file_options(unsynced())
}

pub(crate) fn convert(from: &Path, to: &Path) -> Outcome<Converted> {
    tensorwire_convert::convert(Input::new(from), to, &options())
}

/// The file's bytes as an input that can be read only once.
pub(crate) fn piped(path: &Path) -> Input {
    Input::pipe("the pipe", Cursor::new(fs::read(path).unwrap()))
}

pub(crate) fn digests(input: Input) -> Outcome<Json> {
    let mut json = Vec::new();
    tensorwire_convert::digest(input)?.write_json(&mut json)?;
    Ok(serde_json::from_slice(&json).unwrap())
}

pub(crate) fn listing(input: Input) -> Outcome<Json> {
    let mut json = Vec::new();
    tensorwire_convert::list(input)?.write_json(&mut json)?;
    Ok(serde_json::from_slice(&json).unwrap())
}

/// The names of the tensors, in stored order.
pub(crate) fn names(path: &Path) -> Vec<String> {
    let listing = listing(Input::new(path)).unwrap();
    let tensors = listing["tensors"].as_array().unwrap();
    tensors.iter().map(|tensor| tensor["name"].as_str().unwrap().into()).collect()
}

pub(crate) fn read(path: &Path) -> (Preamble, Vec<Item>) {
    let mut reader = Reader::open(path).unwrap();
    (reader.preamble().unwrap().clone(), reader.map(Result::unwrap).collect())
}

pub(crate) fn bytes(shape: &[u64], values: &[u8]) -> Tensor {
    Tensor::copy_from(DType::UInt8, shape, values).unwrap()
}

pub(crate) fn tensor(spec: TensorSpec, buffers: &[&[u8]]) -> Tensor {
    Tensor::new(spec, buffers.iter().map(|bytes| Buffer::copy_from(bytes).unwrap())).unwrap()
}

pub(crate) fn laid_out(dtype: DType, shape: &[u64], layout: Layout, buffers: &[&[u8]]) -> Tensor {
    tensor(TensorSpec::new(dtype, shape).unwrap().with_layout(layout).unwrap(), buffers)
}

/// Two `int8` elements with one scale.
pub(crate) fn quantized(scale: f32) -> Tensor {
    let quantization = Quantization::affine(Granularity::Tensor, DType::Float32, None);
    let spec = TensorSpec::new(DType::Int8, [2]).unwrap().with_quantization(quantization).unwrap();
    tensor(spec, &[&scale.to_le_bytes(), &[1, 2]])
}

/// A keyed tensor of one byte.
pub(crate) fn leaf(key: impl Into<Key>, value: u8) -> Item {
    Item::keyed(key, bytes(&[1], &[value]))
}

pub(crate) fn group(key: &str, rule: Rule, members: impl IntoIterator<Item = Item>) -> Item {
    let keyed = rule == Rule::Map || rule.spec().is_some();
    let members = members.into_iter().map(|item| if keyed { item } else { item.with_key(None) });
    Item::keyed(key, Composite::new(rule, members).unwrap())
}

pub(crate) fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// Asserts that `outcome` is an error of one line that has each of `words`.
#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(outcome: Outcome<T>, words: &[&str]) {
    let message = outcome.expect_err(&words.join(" ")).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// A tensor of `float64` with the key `key`.
pub(crate) fn doubles(key: &str, numbers: &[f64]) -> Item {
    let bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    Item::keyed(key, Tensor::copy_from(DType::Float64, [numbers.len() as u64], &bytes).unwrap())
}

pub(crate) fn singles(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}
