//! A file's key-value metadata, both ways.
//!
//! Our values have one kind of integer and no arrays. An array therefore becomes JSON text, and one
//! more entry, `hurray.types`, names the type of each array and of each small `uint64`.

use bytes::{Buf, BufMut};
use serde_json::{Map, Value as Json};
use tensorwire_codec::{Attributes, Brief, Value, check_headroom};

use super::fields::{Fields, put_name};
use super::refusal::{cannot_hold, narrow};
use crate::Result;
use crate::error::error;
use crate::memory::{Grow, OVERHEAD, attribute_bytes};

const TYPES: &str = "hurray.types";

/// The names of the scalar types, whose tags count from 1.
const TYPE_NAMES: [&str; 6] = ["string", "int64", "uint64", "float64", "bool", "bytes"];
const STRING: u8 = 1;
const INT: u8 = 2;
const UINT: u8 = 3;
const FLOAT: u8 = 4;
const BOOL: u8 = 5;
const BYTES: u8 = 6;
const ARRAY: u8 = 7;

/// Whether a key is [`TYPES`] and any underscores. A file's own such key gains one more.
fn is_reserved(key: &str) -> bool {
    key.trim_end_matches('_') == TYPES
}

pub(super) fn import(bytes: &[u8]) -> Result<Attributes> {
    // As text, a bool takes six bytes, in a string that doubles.
    check_headroom(12 * bytes.len() as u64)?;
    let mut fields = Fields::new(bytes, "metadata");
    let (mut entries, mut types) = (Vec::new(), Vec::new());
    for _ in 0..fields.read(Buf::try_get_u32_le)? {
        let key = fields.name()?;
        let key = if is_reserved(key) { format!("{key}_") } else { key.to_owned() };
        let (value, type_name) = match fields.read(Buf::try_get_u8)? {
            ARRAY => {
                let tag = fields.read(Buf::try_get_u8)?;
                let name = TYPE_NAMES.get(usize::from(tag.wrapping_sub(1)));
                let name = name.ok_or_else(|| fields.fault("an array has an unknown type"))?;
                let count = fields.read(Buf::try_get_u32_le)?;
                let mut text = String::from("[");
                for at in 0..count {
                    let element = read_scalar(tag, &mut fields)?;
                    check_headroom((size_of::<Json>() * element.payload().len()) as u64)?;
                    text.extend([if at > 0 { "," } else { "" }, &to_json(element).to_string()]);
                }
                ((text + "]").into(), Some(format!("{name}[]")))
            }
            tag => {
                let value = read_scalar(tag, &mut fields)?;
                let is_unusual = usual_tag(&value) != Some(tag);
                (value, is_unusual.then(|| TYPE_NAMES[usize::from(tag - 1)].to_owned()))
            }
        };
        types.grow(key.len())?.extend(type_name.map(|name| (key.clone(), name)));
        entries.grow(key.len() + value.payload().len())?.push((key, value));
    }
    fields.finish()?;
    if !types.is_empty() {
        check_headroom(types.len() as u64 * 3 * OVERHEAD)?;
        entries.grow(0)?.push((TYPES.to_owned(), Json::from_iter(types).to_string().into()));
    }
    Ok(Attributes::from_entries(entries)?)
}

fn read_scalar(tag: u8, fields: &mut Fields<'_>) -> Result<Value> {
    Ok(match tag {
        STRING | BYTES => {
            let len = fields.read(Buf::try_get_u32_le)? as usize;
            if tag == STRING {
                fields.text(len)?.into()
            } else {
                fields.bytes(len)?.to_vec().into()
            }
        }
        INT => fields.read(Buf::try_get_i64_le)?.into(),
        UINT => fields.read(Buf::try_get_u64_le)?.into(),
        FLOAT => fields.read(Buf::try_get_f64_le)?.into(),
        BOOL => match fields.read(Buf::try_get_u8)? {
            byte @ (0 | 1) => (byte == 1).into(),
            _ => return Err(fields.fault("a bool is neither 0 nor 1")),
        },
        _ => return Err(fields.fault(&format!("a value has the unknown type {tag:#04x}"))),
    })
}

/// The type that a value is written with unless [`TYPES`] names another.
fn usual_tag(value: &Value) -> Option<u8> {
    match value {
        Value::String(_) => Some(STRING),
        Value::Int(_) => Some(if value.as_int::<i64>().is_some() { INT } else { UINT }),
        Value::Float(_) => Some(FLOAT),
        Value::Bool(_) => Some(BOOL),
        Value::Bytes(_) => Some(BYTES),
        _ => None,
    }
}

/// An element of an array. JSON has no NaN or infinity, so those are their bits in hexadecimal.
fn to_json(value: Value) -> Json {
    match value {
        Value::String(text) => text.into(),
        Value::Float(float) if float.is_finite() => float.into(),
        Value::Float(float) => format!("{:016x}", float.to_bits()).into(),
        Value::Bool(bool) => bool.into(),
        Value::Bytes(bytes) => bytes.into(),
        int => int.as_int::<i64>().map_or_else(|| int.as_int::<u64>().into(), Json::from),
    }
}

/// The reverse of [`to_json`].
fn from_json(tag: u8, json: Json) -> Option<Value> {
    Some(match (tag, json) {
        (STRING, Json::String(text)) => text.into(),
        (INT, json) => json.as_i64()?.into(),
        (UINT, json) => json.as_u64()?.into(),
        (FLOAT, Json::String(bits)) => f64::from_bits(u64::from_str_radix(&bits, 16).ok()?).into(),
        (FLOAT, json) => json.as_f64()?.into(),
        (BOOL, Json::Bool(bool)) => bool.into(),
        (BYTES, json) => serde_json::from_value::<Vec<u8>>(json).ok()?.into(),
        _ => return None,
    })
}

/// The metadata section, or no bytes if there are no entries.
pub(super) fn export(metadata: &Attributes) -> Result<Vec<u8>> {
    // A JSON value takes two bytes as text, and may be parsed into a vector that has just doubled.
    let as_json = if metadata.get(TYPES).is_some() { size_of::<Json>() as u64 } else { 2 };
    let longest = metadata.iter().map(|(_, value)| value.payload().len()).max().unwrap_or(0);
    check_headroom(attribute_bytes(metadata) + 2 * as_json * longest as u64)?;
    let types: Map<_, _> = match metadata.get(TYPES) {
        None => Map::new(),
        Some(types) => (types.as_str().and_then(|text| serde_json::from_str(text).ok()))
            .ok_or_else(|| error!(Invalid, "the metadata entry {TYPES} is not a JSON object"))?,
    };
    let entries: Vec<_> = metadata.iter().filter(|(key, _)| *key != TYPES).collect();
    let mut bytes = Vec::new();
    if !entries.is_empty() {
        bytes.put_u32_le(narrow(entries.len() as u64, "a count of metadata entries")?);
    }
    for (key, value) in entries {
        put_name(&mut bytes, if is_reserved(key) { &key[..key.len() - 1] } else { key })?;
        put_value(&mut bytes, value, types.get(key).and_then(Json::as_str)).ok_or_else(|| {
            cannot_hold(format!("the value of the metadata entry \"{}\"", Brief(key)))
        })?;
    }
    Ok(bytes)
}

fn put_value(bytes: &mut Vec<u8>, value: &Value, type_name: Option<&str>) -> Option<()> {
    let tag_of =
        |name: &str| (1..).zip(TYPE_NAMES).find_map(|(tag, known)| (known == name).then_some(tag));
    let Some(element) = type_name.and_then(|name| name.strip_suffix("[]")) else {
        let tag = type_name.map_or_else(|| usual_tag(value), tag_of)?;
        bytes.put_u8(tag);
        return put_scalar(bytes, tag, value);
    };
    let (tag, elements) =
        (tag_of(element)?, serde_json::from_str::<Vec<Json>>(value.as_str()?).ok()?);
    bytes.put_slice(&[ARRAY, tag]);
    bytes.put_u32_le(elements.len().try_into().ok()?);
    elements.into_iter().try_for_each(|json| put_scalar(bytes, tag, &from_json(tag, json)?))
}

fn put_scalar(bytes: &mut Vec<u8>, tag: u8, value: &Value) -> Option<()> {
    match (tag, value) {
        (STRING | BYTES, _) => {
            let content =
                if tag == STRING { value.as_str()?.as_bytes() } else { value.as_bytes()? };
            bytes.put_u32_le(content.len().try_into().ok()?);
            bytes.put_slice(content);
        }
        (INT, _) => bytes.put_i64_le(value.as_int()?),
        (UINT, _) => bytes.put_u64_le(value.as_int()?),
        (FLOAT, &Value::Float(float)) => bytes.put_f64_le(float),
        (BOOL, &Value::Bool(bool)) => bytes.put_u8(bool.into()),
        _ => return None,
    }
    Some(())
}
