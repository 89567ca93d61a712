//! The header of an `.npy` file, versions 1.0 to 3.0: a signature, a length, and a Python dict
//! literal. The literal is parsed, never evaluated.

use std::io::Read;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till};
use nom::character::complete::{char, multispace0, one_of, u64};
use nom::combinator::{opt, value};
use nom::multi::separated_list0;
use nom::sequence::{delimited, preceded, separated_pair, terminated};
use nom::{IResult, Parser};
use tensorwire_codec::{Layout, TensorSpec, check_headroom};

use super::dtype;
use crate::Result;
use crate::error::{DOWNLOAD_AGAIN, error};
use crate::window::read_error;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// Only a structured type with very many fields comes near this.
const MAX_HEADER_BYTES: u32 = 16 << 20;

#[derive(Debug)]
pub(super) struct Header {
    pub(super) spec: TensorSpec,
    /// The width of the numbers whose bytes are reversed; 1 for little-endian data.
    pub(super) swap_bytes: usize,
    /// Where the data starts.
    pub(super) byte_len: u64,
}

/// Reads a header from just after its signature, and checks it against the whole file's length.
pub(super) fn read(mut bytes: impl Read, file_len: u64) -> Result<Header> {
    let mut version = [0; 2];
    bytes.read_exact(&mut version).map_err(read_error)?;
    let width = match version {
        [1, 0] => 2,
        [2 | 3, 0] => 4,
        [major, minor] => return Err(error!(Unsupported, "unknown .npy version {major}.{minor}")),
    };
    let mut len = [0; 4];
    bytes.read_exact(&mut len[..width]).map_err(read_error)?;
    let len = u32::from_le_bytes(len);
    if len > MAX_HEADER_BYTES {
        return Err(error!(
            OverLimit,
            "an .npy header of {len} bytes is over the limit of {MAX_HEADER_BYTES}"
        ));
    }
    // Parsed, each extent or field takes many times its text.
    check_headroom(20 * u64::from(len))?;
    let mut literal = vec![0; len as usize];
    bytes.read_exact(&mut literal).map_err(read_error)?;
    // Latin-1 and UTF-8, the versions' encodings, differ only in the field names of structured types.
    let (spec, swap_bytes) = parse(&String::from_utf8_lossy(&literal))?;

    let byte_len = (MAGIC.len() + version.len() + width + literal.len()) as u64;
    let needed = byte_len + spec.byte_len();
    if file_len < needed {
        let error = error!(Truncated, "truncated: the array has {file_len} of its {needed} bytes");
        return Err(error.with_hint(DOWNLOAD_AGAIN));
    }
    if file_len > needed {
        let error = error!(TrailingBytes, "{} trailing bytes follow the array", file_len - needed);
        return Err(error
            .with_hint("if several arrays were saved to this file, save them with numpy.savez"));
    }
    Ok(Header { spec, swap_bytes, byte_len })
}

#[derive(Clone)]
enum Literal<'a> {
    Text(&'a str),
    Flag(bool),
    Dims(Vec<u64>),
    /// The start of a list, or of a tuple of anything but integers.
    Nested,
}

fn parse(literal: &str) -> Result<(TensorSpec, usize)> {
    let malformed = || {
        let shown: String = literal.trim().chars().take(120).collect();
        error!(Invalid, "the .npy header is not a dict of descr, fortran_order and shape: {shown}")
    };
    let fields = separated_list0(token(','), separated_pair(text, token(':'), field));
    let (rest, fields) = preceded(token('{'), fields).parse(literal).map_err(|_| malformed())?;
    let find = |key| fields.iter().find_map(|(known, literal)| (*known == key).then_some(literal));
    if let Some(Literal::Nested) = find("descr") {
        return Err(error!(Unsupported, "unsupported NumPy type: a structured type, with fields")
            .with_hint("save each field as an array of its own, with numpy.savez"));
    }
    let closed = (opt(token(',')), token('}')).parse(rest);
    let closed = closed.is_ok_and(|(padding, _)| padding.trim().is_empty()) && fields.len() == 3;
    let (
        true,
        Some(Literal::Text(descr)),
        Some(&Literal::Flag(fortran)),
        Some(Literal::Dims(shape)),
    ) = (closed, find("descr"), find("fortran_order"), find("shape"))
    else {
        return Err(malformed());
    };
    let (dtype, swap_bytes) = dtype::parse(descr)?;
    let layout = if fortran && shape.len() > 1 { Layout::ColumnMajor } else { Layout::RowMajor };
    Ok((TensorSpec::new(dtype, shape)?.with_layout(layout)?, swap_bytes))
}

fn token<'a>(c: char) -> impl Parser<&'a str, Output = char, Error = nom::error::Error<&'a str>> {
    preceded(multispace0, char(c))
}

/// Python 2 wrote `u` before some strings.
fn text(input: &str) -> IResult<&str, &str> {
    let (input, quote) = preceded((multispace0, opt(char('u'))), one_of("'\"")).parse(input)?;
    terminated(take_till(|c| c == quote), char(quote)).parse(input)
}

/// Python 2 wrote `L` after some integers.
fn field(input: &str) -> IResult<&str, Literal<'_>> {
    let extents = separated_list0(token(','), delimited(multispace0, u64, opt(one_of("Ll"))));
    let literal = alt((
        text.map(Literal::Text),
        value(Literal::Flag(true), tag("True")),
        value(Literal::Flag(false), tag("False")),
        delimited(char('('), extents, (opt(token(',')), token(')'))).map(Literal::Dims),
        value(Literal::Nested, one_of("[(")),
    ));
    preceded(multispace0, literal).parse(input)
}

/// A version 1.0 header, which has room for any shape of up to 64 dimensions.
pub(super) fn encode(spec: &TensorSpec) -> Result<Vec<u8>> {
    let descr = dtype::descr(spec.dtype())?;
    let fortran = if *spec.layout() == Layout::ColumnMajor { "True" } else { "False" };
    let shape = match spec.shape() {
        [only] => format!("{only},"),
        shape => shape.iter().map(u64::to_string).collect::<Vec<_>>().join(", "),
    };
    let dict = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}");
    // Spaces and a newline bring the data to a multiple of 64.
    let prefix_len = MAGIC.len() + 4;
    let len = (prefix_len + dict.len() + 1).next_multiple_of(64) - prefix_len;
    let padded = format!("{dict:0$}\n", len - 1);
    Ok([MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat())
}
