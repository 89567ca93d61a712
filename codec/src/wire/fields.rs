//! Reads the primitives that descriptors are made of.

use nom::bytes::complete::take;
use nom::combinator::all_consuming;
use nom::number::complete::le_u8 as byte;
use nom::{Finish, Parser};

use crate::error::error;
use crate::memory::reserve;
use crate::model::tensor::Dims;
use crate::{Error, Limits, MAX_RANK, Result, check_headroom};

/// Our error inside nom's, so that no nom type reaches the public one.
pub(super) struct Fault(pub(super) Error);

impl nom::error::ParseError<&[u8]> for Fault {
    fn from_error_kind(_: &[u8], _: nom::error::ErrorKind) -> Self {
        Self(error!(Invalid, "a descriptor is shorter or longer than its fields"))
    }

    fn append(_: &[u8], _: nom::error::ErrorKind, other: Self) -> Self {
        other
    }
}

pub(super) type Parsed<'a, T> = nom::IResult<&'a [u8], T, Fault>;

#[inline]
pub(super) fn whole<'a, T>(
    input: &'a [u8],
    parser: impl FnMut(&'a [u8]) -> Parsed<'a, T>,
) -> Result<T> {
    all_consuming(parser)
        .parse_complete(input)
        .finish()
        .map(|(_, value)| value)
        .map_err(|fault| fault.0)
}

#[cold]
pub(super) fn fail<'a, T>(error: Error) -> Parsed<'a, T> {
    Err(nom::Err::Failure(Fault(error)))
}

#[cold]
pub(super) fn unknown<'a, T>(what: &str, number: u8) -> Parsed<'a, T> {
    fail(unknown_number(what, number))
}

pub(super) fn unknown_number(what: &str, number: u8) -> Error {
    error!(Unsupported, "unknown {what} {number}: the stream needs a newer reader")
}

#[inline]
pub(super) fn checked<T>(input: &[u8], result: Result<T>) -> Parsed<'_, T> {
    result.map_or_else(fail, |value| Ok((input, value)))
}

pub(super) fn not_utf8(_: impl std::error::Error) -> Error {
    error!(Invalid, "a string is not UTF-8")
}

#[inline]
pub(super) fn dims(input: &[u8]) -> Parsed<'_, Dims> {
    let (mut input, rank) = varint(input)?;
    if rank > MAX_RANK as u64 {
        return fail(error!(Invalid, "a rank of {rank} is over the limit of {MAX_RANK}"));
    }
    let mut dims = Dims::with_capacity(rank as usize);
    for _ in 0..rank {
        let (rest, extent) = varint(input)?;
        dims.push(extent);
        input = rest;
    }
    Ok((input, dims))
}

/// A count, then that many elements, which take `cost` bytes of memory each besides their text.
/// A descriptor can swell many times over, so that is held to the `limits` first.
pub(super) fn list<'a, T>(
    input: &'a [u8],
    limits: &Limits,
    cost: usize,
    mut element: impl FnMut(&'a [u8]) -> Parsed<'a, T>,
) -> Parsed<'a, Vec<T>> {
    let (mut input, count) = narrow::<usize>(input)?;
    // Each element takes a byte at least, so a greater count is a lie.
    take(count).parse(input)?;
    let (mut elements, memory) = (Vec::new(), (count as u64).saturating_mul(cost as u64));
    let room = (limits.check_memory("a descriptor", memory + 2 * input.len() as u64))
        .and_then(|()| check_headroom(memory))
        .and_then(|()| reserve(&mut elements, count));
    checked(input, room)?;
    for _ in 0..count {
        let (rest, next) = element(input)?;
        elements.push(next);
        input = rest;
    }
    Ok((input, elements))
}

#[inline]
pub(super) fn string(input: &[u8]) -> Parsed<'_, &str> {
    let (input, bytes) = bytes(input)?;
    checked(input, str::from_utf8(bytes).map_err(not_utf8))
}

#[inline]
pub(super) fn bytes(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, len) = narrow::<usize>(input)?;
    take(len).parse(input)
}

pub(super) fn signed(input: &[u8]) -> Parsed<'_, i64> {
    varint.map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed()).parse(input)
}

#[inline]
pub(super) fn varint(input: &[u8]) -> Parsed<'_, u64> {
    short_varint(input).map_or_else(|| narrow(input), Ok)
}

/// A varint of one to three bytes.
#[inline]
pub(super) fn short_varint(input: &[u8]) -> Option<(&[u8], u64)> {
    let bits = |byte: u8, place: u32| u64::from(byte & 0x7f) << (7 * place);
    match *input {
        [a @ ..0x80, ref rest @ ..] => Some((rest, a.into())),
        [a, b @ 1..0x80, ref rest @ ..] => Some((rest, bits(a, 0) | bits(b, 1))),
        [a, b @ 0x80..=0xff, c @ 1..0x80, ref rest @ ..] => {
            Some((rest, bits(a, 0) | bits(b, 1) | bits(c, 2)))
        }
        _ => None,
    }
}

#[inline]
pub(super) fn narrow<T: TryFrom<u128>>(input: &[u8]) -> Parsed<'_, T> {
    let (input, wide) = match input {
        [small @ ..0x80, rest @ ..] => (rest, u128::from(*small)),
        _ => wide_varint(input)?,
    };
    checked(
        input,
        T::try_from(wide)
            .map_err(|_| error!(Invalid, "the number {wide} is too large for its field")),
    )
}

/// LEB128 in its shortest form, so that a descriptor has one spelling.
pub(super) fn wide_varint(mut input: &[u8]) -> Parsed<'_, u128> {
    let mut number = 0;
    for shift in (0..128).step_by(7) {
        let (rest, next) = byte(input)?;
        let bits = u128::from(next & 0x7f);
        if (next == 0 && shift > 0) || bits << shift >> shift != bits {
            break;
        }
        (input, number) = (rest, number | bits << shift);
        if next < 0x80 {
            return Ok((input, number));
        }
    }
    fail(error!(Invalid, "a varint is padded or too large"))
}
