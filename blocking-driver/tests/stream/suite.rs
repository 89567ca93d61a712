//! The cases of testdata/conformance, and items in the words of its statements.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use tensorwire_blocking_driver::*;

/// All that a valid stream says.
pub(crate) type Contents = (Preamble, Vec<Item>);

pub(crate) struct Case {
    pub(crate) path: PathBuf,
    pub(crate) wire: Vec<u8>,
    pub(crate) statement: Json,
}

/// The cases in `valid` or `invalid`.
pub(crate) fn cases(folder: &str) -> Vec<Case> {
    let cases = cases_in(&format!("conformance/{folder}"));
    assert!(cases.len() >= 60, "the suite is incomplete");
    cases
}

/// The streams in a folder of testdata, with their statements.
pub(crate) fn cases_in(folder: &str) -> Vec<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata").join(folder);
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "twr"));
    paths.sort();
    let load = |path: PathBuf| Case {
        wire: fs::read(&path).unwrap(),
        statement: parse(&fs::read(path.with_extension("json")).unwrap()),
        path,
    };
    paths.into_iter().map(load).collect()
}

/// Asserts that `read` makes of each case what its statement says, and lists all that differ.
#[track_caller]
pub(crate) fn conforms(cases: &[Case], mut read: impl FnMut(&Case) -> Result<Contents>) {
    let mut differences = String::new();
    for case in cases {
        let outcome = read(case);
        let found = match &outcome {
            Ok(contents) => meaning(contents),
            Err(error) => json!({"kind": format!("{:?}", error.kind()), "offset": error.offset()}),
        };
        if found.as_object().unwrap().iter().any(|(name, part)| *part != case.statement[name]) {
            let (name, cause) = (case.path.file_name().unwrap(), outcome.err());
            differences += &format!("{name:?}: {found}, not {}; {cause:?}\n", case.statement);
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

pub(crate) fn all_cases() -> Vec<Case> {
    ["valid", "invalid"].into_iter().flat_map(cases).collect()
}

fn parse(statement: &[u8]) -> Json {
    // 64 composites take more levels than serde_json allows by default.
    let mut parser = serde_json::Deserializer::from_slice(statement);
    parser.disable_recursion_limit();
    parser.into_iter().next().unwrap().unwrap()
}

fn meaning((preamble, items): &Contents) -> Json {
    let root = match preamble.root() {
        None => "none".into(),
        Some(Root::Single) => "item".into(),
        Some(root) => lowercase(root),
    };
    json!({"root": root, "metadata": attributes(preamble.metadata()), "items": list(items)})
}

fn list(items: &[Item]) -> Json {
    items.iter().map(item).collect()
}

fn item(item: &Item) -> Json {
    let mut json = match item.body() {
        Body::Value(scalar) => json!({"kind": "value", "value": value(scalar)}),
        Body::Tensor(tensor) => {
            let buffers = Json::from_iter(tensor.buffers().iter().map(|bytes| buffer(bytes)));
            let mut json = json!({"layout": layout(tensor.spec().layout()), "buffers": buffers});
            set(&mut json, "kind", Some("tensor"));
            set(&mut json, "quantization", tensor.spec().quantization().map(quantization));
            json
        }
        Body::Composite(composite) => {
            let kind = match composite.rule() {
                Rule::Overlay(_, combine) => format!("overlay-{}", lowercase(combine)),
                rule => rule.name().into(),
            };
            json!({"kind": kind, "members": list(composite.members())})
        }
        other => panic!("no statement covers {other:?}"),
    };
    let spec = item.as_tensor().map(Tensor::spec).or_else(|| item.as_composite()?.rule().spec());
    set(&mut json, "dtype", spec.map(|spec| dtype(spec.dtype())));
    set(&mut json, "shape", spec.map(TensorSpec::shape));
    set(&mut json, "key", item.key().and_then(Key::as_str));
    set(&mut json, "key", item.key().and_then(Key::as_int));
    set(&mut json, "origin", item.origin());
    set(&mut json, "tie", item.tie());
    set(&mut json, "attributes", Some(item.attributes()).filter(|a| !a.is_empty()).map(attributes));
    json
}

fn attributes(attributes: &Attributes) -> Json {
    attributes.iter().map(|(name, scalar)| json!([name, value(scalar)])).collect()
}

fn value(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(truth) => json!(truth),
        Value::Int(integer) => json!({"int": integer.to_string()}),
        Value::Float(float) => json!({"float": hex::encode(float.to_be_bytes())}),
        Value::String(text) => json!(text),
        Value::Bytes(bytes) => json!({"bytes": hex::encode(bytes)}),
        Value::Numbers(numbers) => {
            let kind = if numbers.is_tuple() { "tuple" } else { "list" };
            json!({kind: Json::from_iter(numbers.iter().map(|number| self::value(&number)))})
        }
        other => panic!("no statement covers {other:?}"),
    }
}

fn buffer(bytes: &[u8]) -> Json {
    match bytes.len() {
        ..=256 => json!(hex::encode(bytes)),
        len => json!({"len": len, "sha256": hex::encode(Sha256::digest(bytes))}),
    }
}

fn dtype(dtype: &DType) -> Json {
    match dtype {
        DType::Extension(_) => json!({"name": dtype.name(), "bits": dtype.bits()}),
        _ => json!(dtype.name()),
    }
}

fn layout(layout: &Layout) -> Json {
    let name = layout.name();
    match layout {
        Layout::Strided { strides, offset, stored } => {
            json!({"name": name, "strides": strides, "offset": offset, "stored": stored})
        }
        Layout::Coo { index_type, entries, sparse_rank } => json!({
            "name": name, "index": lowercase(index_type), "entries": entries,
            "sparse_rank": sparse_rank,
        }),
        Layout::Csr { index_type, entries } | Layout::Csc { index_type, entries } => {
            json!({"name": name, "index": lowercase(index_type), "entries": entries})
        }
        Layout::Paged { index_type, page_len, pages, sequences, table_len } => json!({
            "name": name, "index": lowercase(index_type), "page_len": page_len, "pages": pages,
            "sequences": sequences, "table_len": table_len,
        }),
        Layout::Extension { name, parameters, .. } => {
            json!({"name": "extension", "extension": name, "parameters": hex::encode(parameters)})
        }
        _ => json!({"name": name}),
    }
}

fn quantization(quantization: &Quantization) -> Json {
    let mut json = match quantization.granularity() {
        Granularity::Channel { axis } => json!({"granularity": "channel", "axis": axis}),
        Granularity::Block { axis, len } => {
            json!({"granularity": "block", "axis": axis, "len": len})
        }
        other => json!({"granularity": lowercase(other)}),
    };
    set(&mut json, "scheme", Some(lowercase(quantization.scheme())));
    set(&mut json, "scales", Some(dtype(quantization.scale_type())));
    set(&mut json, "zero_points", quantization.zero_point_type().map(dtype));
    json
}

fn set(object: &mut Json, name: &str, part: Option<impl Into<Json>>) {
    if let Some(part) = part {
        object[name] = part.into();
    }
}

fn lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
