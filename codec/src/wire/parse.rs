//! Reads descriptors, in the spec's order. The bytes have passed their CRC but may say anything.

use nom::combinator::cond;
use nom::number::complete::{le_f64, le_u8 as byte};
use nom::{Finish, Parser};

use super::fields::{
    Parsed, bytes, checked, dims, fail, list, narrow, not_utf8, signed, string, unknown,
    unknown_number, varint, whole, wide_varint,
};
use super::frame::{CRITICAL, SAFE_TO_COPY};
use super::framing::Framing;
use super::{FORMAT_VERSION, tag};
use crate::budget::{ATTRIBUTE, FIELD};
use crate::error::error;
use crate::model::coded::Coded;
use crate::model::item::{Extension, Extras, Label};
use crate::{
    Attributes, Brief, Coding, Combine, DType, Error, Granularity, Head, IndexType, Integer, Item,
    Key, Layout, Limits, Numbers, Outline, Preamble, Quantization, Result, Rule, Scheme,
    TensorSpec, Value, check_headroom,
};

/// More than a reader allocates for any item with a short descriptor, its payload aside.
const ITEM_MEMORY: u64 = 1024;

/// An item's descriptor.
#[derive(Clone, Debug)]
pub(crate) struct Described {
    pub(crate) head: Head,
    /// The length of a value that travels as payload. The head's value is then empty.
    pub(crate) long_value: Option<u64>,
    /// How a tensor's blocks are stored, if not as they are.
    pub(crate) coded: Option<Coded>,
}

/// What the one known field of a label or preamble says.
enum Form {
    /// The list is empty yet.
    Packed(Numbers),
    /// A label's field has a block size, and a preamble's has none.
    Coded(Coding, Option<u8>),
}

impl Described {
    #[inline]
    pub(crate) fn buffer_lens(&self) -> &[u64] {
        self.head.as_spec().map_or(self.long_value.as_slice(), TensorSpec::buffer_lens)
    }

    /// How its payload is spread over frames.
    #[inline]
    pub(crate) fn framing(&self) -> Framing {
        Framing::new(self.buffer_lens()).coded(self.coded)
    }

    /// How many blocks the index lists for it.
    pub(crate) fn block_count(&self) -> u64 {
        self.coded.map_or(0, |coded| coded.block_count(self.buffer_lens()))
    }

    /// The head of a long value, given its payload.
    pub(crate) fn with_long_value(mut self, payload: Vec<u8>) -> Result<Head> {
        match &mut self.head.parts.body {
            Outline::Value(Value::String(text)) => {
                *text = String::from_utf8(payload).map_err(not_utf8)?
            }
            Outline::Value(Value::Numbers(numbers)) => numbers.set_bytes(payload),
            body => *body = Outline::Value(Value::Bytes(payload)),
        }
        Ok(self.head)
    }
}

#[inline]
pub(crate) fn item_within(descriptor: &[u8], limits: &Limits) -> Result<Described> {
    check_headroom(ITEM_MEMORY + 2 * descriptor.len() as u64)?;
    whole(descriptor, |input| {
        let (input, (label, form)) = label(input, limits)?;
        let ((input, (body, long_value)), coded) = match form {
            None => (body(input, limits)?, None),
            Some(Form::Packed(numbers)) => (packed_list(input, numbers)?, None),
            Some(Form::Coded(coding, Some(block_log2))) => {
                (coded_tensor(input, limits, coding)?, Some(Coded { coding, block_log2 }))
            }
            Some(Form::Coded(coding, None)) => return fail(malformed(coding.name())),
        };
        Ok((input, Described { head: Item::from_parts(label, body), long_value, coded }))
    })
}

/// The preamble, and whether the stream has an index.
pub(crate) fn preamble_within(descriptor: &[u8], limits: &Limits) -> Result<(Preamble, bool)> {
    check_headroom(descriptor.len() as u64)?;
    whole(descriptor, |input| {
        let (input, version) = byte(input)?;
        if version != FORMAT_VERSION {
            return fail(error!(
                Unsupported,
                "format version {version} is not supported: this build reads {FORMAT_VERSION}"
            ));
        }
        let (input, (extensions, form)) = extensions(input, limits)?;
        let coding = match form {
            None => None,
            Some(Form::Coded(coding, None)) => Some(coding),
            Some(_) => return fail(error!(Invalid, "the preamble has a field that is an item's")),
        };
        let (input, (indexed, root)) = (byte, byte).parse(input)?;
        let Some(&root) = tag::ROOTS.get(usize::from(root)) else {
            return unknown("root kind", root);
        };
        if indexed > 1 {
            return fail(error!(Invalid, "the preamble's index flag is {indexed}"));
        }
        let (input, metadata) = attributes(input, limits)?;
        Ok((input, (Preamble { metadata, root, extensions, coding }, indexed == 1)))
    })
}

/// The length of an index's entries.
pub(crate) fn index(descriptor: &[u8]) -> Result<u64> {
    whole(descriptor, varint)
}

/// The name that a frame of an unknown kind starts with.
pub(crate) fn extension_name(descriptor: &[u8]) -> Result<&str> {
    string(descriptor).finish().map(|(_, name)| name).map_err(|fault| fault.0)
}

#[inline]
fn label<'a>(input: &'a [u8], limits: &Limits) -> Parsed<'a, (Label, Option<Form>)> {
    let (input, parts) = byte(input)?;
    let (input, key) = match parts & (tag::STRING_KEY | tag::INTEGER_KEY | !63) {
        0 => (input, None),
        tag::STRING_KEY => string(input).map(|(input, text)| (input, Some(Key::from(text))))?,
        tag::INTEGER_KEY => signed(input).map(|(input, int)| (input, Some(Key::from(int))))?,
        _ => return fail(error!(Invalid, "a label cannot have the parts {parts:#04x}")),
    };
    if parts < tag::ORIGIN {
        return Ok((input, (Label { key, extras: None }, None)));
    }
    let (input, (origin, tie, attributes, fields)) = (
        cond(parts & tag::ORIGIN != 0, |input| list(input, limits, size_of::<u64>(), varint)),
        cond(parts & tag::TIE != 0, varint),
        cond(parts & tag::ATTRIBUTES != 0, |input| attributes(input, limits)),
        cond(parts & tag::EXTENSIONS != 0, |input| extensions(input, limits)),
    )
        .parse(input)?;
    let (attributes, (extensions, form)) =
        (attributes.unwrap_or_default(), fields.unwrap_or_default());
    let extras = Some(Box::new(Extras { origin, tie, attributes, extensions }));
    Ok((input, (Label { key, extras }, form)))
}

/// The unknown fields that are safe to copy, and what the one known field says.
fn extensions<'a>(input: &'a [u8], limits: &Limits) -> Parsed<'a, (Vec<Extension>, Option<Form>)> {
    let mut form = None;
    let (input, fields) = list(input, limits, FIELD, |input| {
        let (input, (flags, name, data)) = (byte, string, bytes).parse(input)?;
        match (name, flags, data) {
            _ if name == tag::PACKED_LIST || Coding::named(name).is_some() => {
                if flags != CRITICAL || form.is_some() {
                    return fail(malformed(name));
                }
                form = Some(checked(input, known_field(name, data))?.1);
                Ok((input, None))
            }
            (_, 0, _) => Ok((input, None)),
            (_, SAFE_TO_COPY, _) => {
                Ok((input, Some(Extension { name: name.into(), data: data.into() })))
            }
            _ if flags & !SAFE_TO_COPY == CRITICAL => fail(critical(name)),
            _ => fail(error!(
                Invalid,
                "the extension \"{}\" cannot have the flags {flags}",
                Brief(name)
            )),
        }
    })?;
    Ok((input, (fields.into_iter().flatten().collect(), form)))
}

fn known_field(name: &str, data: &[u8]) -> Result<Form> {
    match (Coding::named(name), data) {
        (Some(coding), []) => Ok(Form::Coded(coding, None)),
        (Some(coding), &[log2]) if Coded::BLOCK_LOG2.contains(&log2) => {
            Ok(Form::Coded(coding, Some(log2)))
        }
        (None, &[is_tuple @ (0 | 1), code]) => Numbers::empty(code, is_tuple == 1)
            .map(Form::Packed)
            .ok_or_else(|| unknown_number("element type of a packed list", code)),
        _ => Err(malformed(name)),
    }
}

fn malformed(name: &str) -> Error {
    error!(Invalid, "the field {name:?} is malformed, or is not the only one of its kind")
}

pub(crate) fn critical(name: &str) -> Error {
    let name = Brief(name);
    error!(Unsupported, "the stream needs the extension \"{name}\", which this reader lacks")
}

fn attributes<'a>(input: &'a [u8], limits: &Limits) -> Parsed<'a, Attributes> {
    let entry = |input| (string.map(String::from), value).parse(input);
    let (input, entries) = list(input, limits, ATTRIBUTE, entry)?;
    checked(input, Attributes::from_entries(entries))
}

fn value(input: &[u8]) -> Parsed<'_, Value> {
    let (input, kind) = byte(input)?;
    match kind {
        tag::NULL => Ok((input, Value::Null)),
        tag::FALSE | tag::TRUE => Ok((input, Value::Bool(kind == tag::TRUE))),
        tag::NATURAL | tag::NEGATIVE => match wide_varint(input)? {
            (_, 0) if kind == tag::NEGATIVE => {
                fail(error!(Invalid, "an integer is a negative zero"))
            }
            (input, magnitude) => {
                Ok((input, Integer::new(kind == tag::NEGATIVE, magnitude).into()))
            }
        },
        tag::FLOAT => le_f64.map(Value::Float).parse(input),
        tag::STRING => string.map(Value::from).parse(input),
        tag::BYTES => bytes.map(|bytes| Value::Bytes(bytes.into())).parse(input),
        _ => unknown("value kind", kind),
    }
}

#[inline]
fn body<'a>(input: &'a [u8], limits: &Limits) -> Parsed<'a, (Outline, Option<u64>)> {
    match byte(input)? {
        (input, tag::TENSOR) => {
            spec(input, limits).map(|(input, spec)| (input, (Outline::Tensor(spec), None)))
        }
        (input, kind) => other_body(input, kind),
    }
}

fn coded_tensor<'a>(
    input: &'a [u8],
    limits: &Limits,
    coding: Coding,
) -> Parsed<'a, (Outline, Option<u64>)> {
    let (input, body) = body(input, limits)?;
    match &body.0 {
        Outline::Tensor(spec) if coding != Coding::Delta || spec.takes_delta() => Ok((input, body)),
        _ => fail(error!(Invalid, "such an item cannot have the field {:?}", coding.name())),
    }
}

fn packed_list(input: &[u8], numbers: Numbers) -> Parsed<'_, (Outline, Option<u64>)> {
    let (input, tag::LONG_BYTES) = byte(input)? else {
        return fail(error!(Invalid, "the body of a packed list is not long bytes"));
    };
    let ((input, len), dtype) = (varint(input)?, numbers.dtype());
    if !len.is_multiple_of(u64::from(dtype.bits() / 8)) {
        return fail(error!(Invalid, "a packed list of {dtype} cannot have {len} bytes"));
    }
    Ok((input, (Value::Numbers(numbers).into(), Some(len))))
}

fn other_body(input: &[u8], kind: u8) -> Parsed<'_, (Outline, Option<u64>)> {
    let long = |empty: Value| varint(input).map(|(input, len)| (input, (empty.into(), Some(len))));
    let (input, rule) = match kind {
        tag::VALUE => return value.map(|value| (value.into(), None)).parse(input),
        tag::LONG_STRING => return long(Value::String(String::new())),
        tag::LONG_BYTES => return long(Value::Bytes(Vec::new())),
        tag::LIST => (input, Rule::List),
        tag::TUPLE => (input, Rule::Tuple),
        tag::MAP => (input, Rule::Map),
        tag::PARTITION => plain_spec.map(Rule::Partition).parse(input)?,
        tag::REPLACING_OVERLAY => {
            plain_spec.map(|spec| Rule::Overlay(spec, Combine::Replace)).parse(input)?
        }
        tag::ADDING_OVERLAY => {
            plain_spec.map(|spec| Rule::Overlay(spec, Combine::Add)).parse(input)?
        }
        _ => return unknown("item kind", kind),
    };
    let (input, count) = varint(input)?;
    Ok((input, (Outline::Composite(rule, count.checked_sub(1)), None)))
}

#[inline]
fn plain_spec(input: &[u8]) -> Parsed<'_, TensorSpec> {
    let (input, dtype) = dtype(input)?;
    let (input, shape) = dims(input)?;
    checked(input, TensorSpec::row_major(dtype, shape))
}

#[inline]
fn spec<'a>(input: &'a [u8], limits: &Limits) -> Parsed<'a, TensorSpec> {
    let (input, spec) = plain_spec(input)?;
    if let [tag::ROW_MAJOR, tag::UNQUANTIZED, rest @ ..] = input {
        return Ok((rest, spec));
    }
    let (input, (layout, quantization)) =
        (|input| layout(input, limits), quantization).parse(input)?;
    checked(input, spec.with_detail(layout, quantization))
}

#[inline]
fn dtype(input: &[u8]) -> Parsed<'_, DType> {
    let (input, code) = byte(input)?;
    match DType::from_code(code) {
        Some(dtype) => Ok((input, dtype)),
        None if code == DType::EXTENSION_CODE => {
            let (input, (name, bits)) = (string, narrow).parse(input)?;
            checked(input, DType::extension(name, bits))
        }
        None => unknown("element type", code),
    }
}

fn index_type(input: &[u8]) -> Parsed<'_, IndexType> {
    let (input, dtype) = dtype(input)?;
    checked(
        input,
        IndexType::from_dtype(&dtype)
            .ok_or_else(|| error!(Invalid, "{dtype} is not an index type")),
    )
}

fn layout<'a>(input: &'a [u8], limits: &Limits) -> Parsed<'a, Layout> {
    let (input, kind) = byte(input)?;
    match kind {
        tag::ROW_MAJOR => Ok((input, Layout::RowMajor)),
        tag::COLUMN_MAJOR => Ok((input, Layout::ColumnMajor)),
        tag::STRIDED => (|input| list(input, limits, size_of::<i64>(), signed), varint, varint)
            .map(|(strides, offset, stored)| Layout::Strided { strides, offset, stored })
            .parse(input),
        tag::COO => (index_type, varint, narrow)
            .map(|(index_type, entries, sparse_rank)| Layout::Coo {
                index_type,
                entries,
                sparse_rank,
            })
            .parse(input),
        tag::CSR => (index_type, varint)
            .map(|(index_type, entries)| Layout::Csr { index_type, entries })
            .parse(input),
        tag::CSC => (index_type, varint)
            .map(|(index_type, entries)| Layout::Csc { index_type, entries })
            .parse(input),
        tag::PAGED => (index_type, varint, varint, varint, varint)
            .map(|(index_type, page_len, pages, sequences, table_len)| Layout::Paged {
                index_type,
                page_len,
                pages,
                sequences,
                table_len,
            })
            .parse(input),
        tag::EXTENSION_LAYOUT => {
            (string, bytes, |input| list(input, limits, size_of::<u64>(), varint))
                .map(|(name, parameters, buffer_lens)| Layout::Extension {
                    name: name.into(),
                    parameters: parameters.into(),
                    buffer_lens,
                })
                .parse(input)
        }
        _ => unknown("layout", kind),
    }
}

fn quantization(input: &[u8]) -> Parsed<'_, Option<Quantization>> {
    let (input, scheme) = match byte(input)? {
        (input, tag::UNQUANTIZED) => return Ok((input, None)),
        (input, tag::AFFINE) => (input, Scheme::Affine),
        (input, tag::NF4) => (input, Scheme::Nf4),
        (input, tag::MX) => (input, Scheme::Mx),
        (_, scheme) => return unknown("quantization scheme", scheme),
    };
    let (input, granularity) = match byte(input)? {
        (input, tag::PER_TENSOR) => (input, Granularity::Tensor),
        (input, tag::PER_CHANNEL) => {
            narrow.map(|axis| Granularity::Channel { axis }).parse(input)?
        }
        (input, tag::PER_BLOCK) => {
            (narrow, varint).map(|(axis, len)| Granularity::Block { axis, len }).parse(input)?
        }
        (_, granularity) => return unknown("quantization granularity", granularity),
    };
    let (input, scale_type) = dtype(input)?;
    let (input, zero_point_type) = match input {
        [tag::NO_TYPE, rest @ ..] => (rest, None),
        _ => dtype.map(Some).parse(input)?,
    };
    Ok((input, Some(Quantization { scheme, granularity, scale_type, zero_point_type })))
}
