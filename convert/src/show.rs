//! How values, paths and sizes are shown, in text and in JSON.

use std::fmt::{self, Display};
use std::io::{self, Write};

use serde::ser::{Error, Serialize, SerializeSeq, Serializer};
use serde_json::value::RawValue;
use tensorwire_codec::{
    Attributes, Brief, DType, Granularity, ItemPath, Key, Quantization, Scheme, Value,
};
use unicode_width::UnicodeWidthStr;

/// A value as text, whole: a string as it is, bytes in hex, the rest as in JSON.
pub(crate) struct Text<'a>(pub(crate) &'a Value);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Bool(flag) => write!(f, "{flag}"),
            Value::Int(int) => write!(f, "{int}"),
            Value::Float(float) => write!(f, "{float:?}"),
            Value::String(text) => f.write_str(text),
            Value::Bytes(bytes) => {
                bytes.chunks(4096).try_for_each(|c| f.write_str(&hex::encode(c)))
            }
            _ => f.write_str("null"),
        }
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A value for one line of a terminal: a string is quoted, escaped and cut short.
pub(crate) fn brief(value: &Value) -> String {
    const MAX_CHARS: usize = 80;
    match value {
        Value::String(text) => match text.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => format!("{:?}… ({})", &text[..end], size(text.len() as u64)),
            None => format!("{text:?}"),
        },
        Value::Bytes(bytes) if bytes.len() > MAX_CHARS / 2 => {
            format!("<{}>", counted(bytes.len() as u64, "byte"))
        }
        Value::Bytes(bytes) => format!("<{}>", hex::encode(bytes)),
        Value::Numbers(numbers) => {
            let first: Vec<_> = numbers.iter().take(4).map(|number| brief(&number)).collect();
            let more = if numbers.len() > first.len() { ", …" } else { "" };
            let (open, close) = if numbers.is_tuple() { ('(', ')') } else { ('[', ']') };
            let count = counted(numbers.len() as u64, "number");
            format!("{open}{}{more}{close} ({count})", first.join(", "))
        }
        _ => Text(value).to_string(),
    }
}

/// A path with its keys apart, for a message about two that have one name.
pub(crate) fn keys(path: &ItemPath) -> impl Display {
    Brief(fmt::from_fn(move |f| write!(f, "{path:?}")))
}

/// The first few of `names` as a list, and a count of the rest; `None` if there are none.
pub(crate) fn some_names<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let first: Vec<_> = names.by_ref().take(8).map(|name| format!("\"{}\"", Brief(name))).collect();
    let more = match names.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!first.is_empty()).then(|| format!("[{}]{more}", first.join(", ")))
}

/// The columns that `cell` claims in a table: none if it is so long that it would pad every row.
pub(crate) fn width(cell: &str) -> usize {
    const MAX_COLUMN_WIDTH: usize = 72;
    Some(cell.width()).filter(|&width| width <= MAX_COLUMN_WIDTH).unwrap_or(0)
}

/// `cell` and spaces to fill a column. `format!` would count characters, of which some take two.
pub(crate) fn padded(cell: &str, width: usize) -> String {
    cell.to_owned() + &" ".repeat(width.saturating_sub(cell.width()))
}

/// The type that users are shown.
pub(crate) fn dtype(stored: &DType) -> &DType {
    if *stored == DType::Bit { &DType::Bool } else { stored }
}

/// A quantization in words. Digests depend on this text, so it must not change.
pub(crate) fn quantization(quantization: &Quantization) -> String {
    let scheme = match quantization.scheme() {
        Scheme::Affine => "affine".into(),
        Scheme::Nf4 => "nf4".into(),
        Scheme::Mx => "mx".into(),
        other => format!("{other:?}"),
    };
    let unit = match quantization.granularity() {
        Granularity::Tensor => "tensor".into(),
        Granularity::Channel { axis } => format!("channel on axis {axis}"),
        Granularity::Block { axis, len } => format!("block of {len} on axis {axis}"),
        other => format!("{other:?}"),
    };
    let zeros = quantization.zero_point_type().map(|dtype| format!(", {dtype} zero points"));
    format!(
        "{scheme} per {unit}, {} scales{}",
        quantization.scale_type(),
        zeros.unwrap_or_default()
    )
}

/// A count of bytes in binary units, such as `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    match power.checked_sub(1).map(|unit| char::from(b"KMGTPE"[unit as usize])) {
        Some(unit) => format!("{:.1} {unit}iB", bytes as f64 / (1u64 << (10 * power)) as f64),
        None => format!("{bytes} B"),
    }
}

/// `part` as a percentage of `whole`, with more digits where it is small.
pub fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    format!("{percent:.*}%", if percent < 10.0 { 2 } else { 1 })
}

/// `1 tensor`, `2 tensors`.
pub fn counted(count: u64, noun: impl Display) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes `json` on one line.
pub(crate) fn write_json(mut out: impl Write, json: &impl Serialize) -> io::Result<()> {
    json.serialize(&mut serde_json::Serializer::with_formatter(&mut out, TerminalSafe))?;
    writeln!(out)
}

/// Also escapes the control characters that JSON allows in a string.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut start = 0;
        for (at, control) in text.char_indices().filter(|(_, c)| c.is_control()) {
            write!(out, "{}\\u{:04x}", &text[start..at], u32::from(control))?;
            start = at + control.len_utf8();
        }
        out.write_all(&text.as_bytes()[start..])
    }
}

/// The JSON form of something of the codec's.
pub(crate) struct Json<'a, T>(pub(crate) &'a T);

impl Serialize for Json<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => serializer.serialize_str(text),
            Value::Bytes(_) => serializer.collect_map([("hex", Text(self.0))]),
            Value::Numbers(numbers) => {
                let mut list = serializer.serialize_seq(Some(numbers.len()))?;
                numbers.iter().try_for_each(|number| list.serialize_element(&Json(&number)))?;
                list.end()
            }
            Value::Float(float) if !float.is_finite() => {
                serializer.collect_map([("float", Text(self.0))])
            }
            other => RawValue::from_string(Text(other).to_string())
                .map_err(S::Error::custom)?
                .serialize(serializer),
        }
    }
}

impl Serialize for Json<'_, Attributes> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, Json(value))))
    }
}

impl Serialize for Json<'_, ItemPath> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.keys().iter().map(Json))
    }
}

impl Serialize for Json<'_, Key> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_int() {
            Some(int) => serializer.serialize_i64(int),
            None => self.0.as_str().serialize(serializer),
        }
    }
}
