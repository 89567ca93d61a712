//! Valid items and preambles from a fuzzer's bytes.
//!
//! Items span every type, layout, quantization and rule, and stay small: a tensor has at most
//! 1,296 elements. Generation never fails, and ends soon after the bytes do.

use std::collections::HashSet;

use arbitrary::{Arbitrary, Result, Unstructured};

use crate::{
    Attributes, Body, Buffer, Combine, Composite, DType, Granularity, IndexType, Integer, Item,
    Key, Layout, Numbers, Preamble, Quantization, Root, Rule, Tensor, TensorSpec, Value,
};

const VALID: &str = "generated parts are valid";
const MAX_NESTING: u32 = 4;

impl<'a> Arbitrary<'a> for Item {
    fn arbitrary(u: &mut Unstructured<'a>) -> Result<Self> {
        Ok(item(u, MAX_NESTING)?.with_key(optional(u, key)?))
    }
}

impl<'a> Arbitrary<'a> for Preamble {
    fn arbitrary(u: &mut Unstructured<'a>) -> Result<Self> {
        let root = optional(u, |u| pick(u, &[Root::List, Root::Tuple, Root::Map, Root::Single]))?;
        Ok(Self::default().with_root(root).with_metadata(attributes(u)?))
    }
}

fn item(u: &mut Unstructured<'_>, nesting: u32) -> Result<Item> {
    let body = match u.int_in_range(0..=4)? {
        3 if rarely(u)? => numbers(u)?.into(),
        3 => value(u)?.into(),
        4 if nesting > 0 => group(u, nesting - 1)?.into(),
        _ => {
            let rank = u.int_in_range(0..=4)?;
            let shape = repeat(u, rank, |u| pick(u, &[2, 3, 1, 4, 5, 6, 2, 3, 4, 0]))?;
            let whole = TensorSpec::new(dtype(u)?, shape).expect(VALID);
            tensor_like(u, whole, nesting, false)?
        }
    };
    // Writers renumber ties in order of first use, so only 0 survives in any company.
    let tied = matches!(body, Body::Tensor(_)) && rarely(u)?;
    let item = Item::new(body).with_attributes(attributes(u)?);
    Ok(if tied { item.with_tie(0) } else { item })
}

fn group(u: &mut Unstructured<'_>, nesting: u32) -> Result<Composite> {
    let (rule, count) = (pick(u, &[Rule::List, Rule::Tuple, Rule::Map])?, u.int_in_range(0..=4)?);
    let mut members = repeat(u, count, |u| {
        let key = if rule == Rule::Map { Some(key(u)?) } else { None };
        Ok(item(u, nesting)?.with_key(key))
    })?;
    let mut keys = HashSet::new();
    members.retain(|member| member.key().is_none_or(|key| keys.insert(key.clone())));
    Ok(Composite::new(rule, members).expect(VALID))
}

/// A tensor, partition or overlay that stands for `whole`.
fn tensor_like(
    u: &mut Unstructured<'_>,
    whole: TensorSpec,
    nesting: u32,
    member: bool,
) -> Result<Body> {
    let everything = (vec![0; whole.shape().len()], whole.shape().to_vec());
    let mut boxes = vec![everything];
    let rule = match if nesting > 0 { u.int_in_range(0..=5)? } else { 0 } {
        4 => {
            for _ in 0..u.int_in_range(0..=4)? * usize::from(!whole.shape().is_empty()) {
                let (at, axis) =
                    (u.choose_index(boxes.len())?, u.choose_index(whole.shape().len())?);
                let (mut origin, mut shape) = boxes[at].clone();
                let cut = u.int_in_range(0..=shape[axis])?;
                (boxes[at].1[axis], origin[axis], shape[axis]) =
                    (cut, origin[axis] + cut, shape[axis] - cut);
                boxes.push((origin, shape));
            }
            Rule::Partition(whole.clone())
        }
        5 => {
            for _ in 0..u.int_in_range(0..=3)? {
                let sides = whole.shape().iter().map(|&extent| {
                    let start = u.int_in_range(0..=extent / 2)?;
                    Ok((start, u.int_in_range((extent - start) / 2..=extent - start)?))
                });
                let fresh = sides.collect::<Result<_>>()?;
                boxes.push(if u.arbitrary()? { fresh } else { pick(u, &boxes)? });
            }
            Rule::Overlay(whole.clone(), pick(u, &[Combine::Replace, Combine::Add])?)
        }
        _ => {
            let may_quantize = !member || whole.dtype().is_wide_float();
            let spec =
                if may_quantize && rarely(u)? { quantized(u, whole.shape())? } else { whole };
            return Ok(tensor(u, spec)?.into());
        }
    };
    let members = boxes.into_iter().map(|(origin, shape)| {
        let part = TensorSpec::new(whole.dtype().clone(), shape).expect(VALID);
        Ok(Item::new(tensor_like(u, part, nesting - 1, true)?).with_origin(origin))
    });
    Ok(Composite::new(rule, members.collect::<Result<Vec<_>>>()?).expect(VALID).into())
}

fn quantized(u: &mut Unstructured<'_>, shape: &[u64]) -> Result<TensorSpec> {
    let (axis, len) = (u.choose_index(shape.len().max(1))?, u.int_in_range(1..=7)?);
    let granularities =
        [Granularity::Tensor, Granularity::Channel { axis }, Granularity::Block { axis, len }];
    let granularity = if shape.is_empty() { Granularity::Tensor } else { pick(u, &granularities)? };
    let scale_type = dtype_where(u, |t| t.is_wide_float() || t.is_narrow_float())?;
    let (dtype, quantization) = match u.int_in_range(0..=3)? {
        2 => (DType::UInt4, Quantization::nf4(granularity, scale_type)),
        3 if !shape.is_empty() => {
            let fixed_point = [DType::Int2, DType::Int4, DType::Int8];
            let dtype = dtype_where(u, |t| t.is_narrow_float() || fixed_point.contains(t))?;
            (dtype, Quantization::mx(axis, len))
        }
        _ => {
            let zero = optional(u, |u| dtype_where(u, |t| t.is_integer() || t.is_wide_float()))?;
            let dtype = dtype_where(u, |t| t.is_integer() || t.is_narrow_float())?;
            (dtype, Quantization::affine(granularity, scale_type, zero))
        }
    };
    Ok(TensorSpec::new(dtype, shape).and_then(|s| s.with_quantization(quantization)).expect(VALID))
}

/// A tensor of `spec` in any layout.
fn tensor(u: &mut Unstructured<'_>, spec: TensorSpec) -> Result<Tensor> {
    let index_type =
        pick(u, &[IndexType::Int32, IndexType::Int64, IndexType::UInt32, IndexType::UInt64])?;
    let (layout, indices) = layout(u, spec.shape(), index_type)?;
    let spec = spec.with_layout(layout).expect(VALID);
    let encode = |index: &u64| index.to_le_bytes().into_iter().take(index_type.width());
    let mut buffers: Vec<Vec<u8>> =
        indices.iter().map(|list| list.iter().flat_map(encode).collect()).collect();
    for (at, &len) in spec.buffer_lens().iter().enumerate().skip(buffers.len()) {
        let mut bytes = vec![0; len as usize];
        u.fill_buffer(&mut bytes)?;
        if let (Some(last), bits @ 1..) = (bytes.last_mut(), spec.tail_bits(at)) {
            *last &= (1 << bits) - 1;
        }
        if *spec.dtype() == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte &= 1);
        }
        buffers.push(bytes);
    }
    let buffers = buffers.iter().map(|bytes| Buffer::copy_from(bytes).expect("a little memory"));
    Ok(Tensor::new(spec, buffers).expect(VALID))
}

/// A layout for `shape`, and the contents of its index buffers.
fn layout(
    u: &mut Unstructured<'_>,
    shape: &[u64],
    index_type: IndexType,
) -> Result<(Layout, Vec<Vec<u64>>)> {
    let entries = if shape.contains(&0) { 0 } else { u.int_in_range(0..=8)? };
    let below = |u: &mut Unstructured<'_>, count, bound: u64| {
        repeat(u, count, |u| u.int_in_range(0..=bound - 1))
    };
    Ok(match (u.int_in_range(0..=15)?, shape) {
        (3 | 4, _) => (Layout::ColumnMajor, vec![]),
        (5 | 6, _) => {
            let strides = repeat(u, shape.len() as u64, |u| u.int_in_range(-7..=7i64))?;
            let spans =
                shape.iter().zip(&strides).map(|(&len, &step)| len.saturating_sub(1) as i64 * step);
            let reach =
                |sign: i64| spans.clone().map(|span| (sign * span).max(0) as u64).sum::<u64>();
            let offset = reach(-1) + u.int_in_range(0..=2)?;
            let stored = offset + reach(1) + u.int_in_range(1..=2)?;
            (Layout::Strided { strides, offset, stored }, vec![])
        }
        (choice @ 7..=10, &[rows, columns]) => {
            let (layout, major, minor) = match choice % 2 {
                0 => (Layout::Csr { index_type, entries }, rows, columns),
                _ => (Layout::Csc { index_type, entries }, columns, rows),
            };
            (layout, vec![fences(u, major, entries)?, below(u, entries, minor)?])
        }
        (9..=12, _) => {
            let sparse_rank = shape.len() - u.int_in_range(0..=shape.len())?;
            let axes = shape[..sparse_rank].iter().map(|&extent| below(u, entries, extent));
            let coordinates = axes.collect::<Result<Vec<_>>>()?.concat();
            (Layout::Coo { index_type, entries, sparse_rank }, vec![coordinates])
        }
        (13 | 14, &[tokens, ..]) => {
            let (page_len, pages) = (u.int_in_range(1..=4)?, u.int_in_range(1..=4)?);
            let sequences = u.int_in_range(tokens.min(1)..=3)?;
            let lengths: Vec<_> =
                fences(u, sequences, tokens)?.windows(2).map(|w| w[1] - w[0]).collect();
            let table_len = lengths.iter().map(|len| len.div_ceil(page_len)).sum();
            let layout = Layout::Paged { index_type, page_len, pages, sequences, table_len };
            (layout, vec![lengths, below(u, table_len, pages)?])
        }
        (15, _) => {
            let (name, parameters) = (format!("x{}", text(u)?), text(u)?.into_bytes());
            (
                Layout::Extension { name, parameters, buffer_lens: below(u, entries % 4, 100)? },
                vec![],
            )
        }
        _ => (Layout::RowMajor, vec![]),
    })
}

/// `parts + 1` numbers that rise from 0 to `total`.
fn fences(u: &mut Unstructured<'_>, parts: u64, total: u64) -> Result<Vec<u64>> {
    let mut fences = repeat(u, parts + 1, |u| u.int_in_range(0..=total))?;
    fences.sort_unstable();
    (fences[0], fences[parts as usize]) = (0, total);
    Ok(fences)
}

fn dtype(u: &mut Unstructured<'_>) -> Result<DType> {
    match u.int_in_range(0..=7)? {
        0 | 1 => dtype_where(u, DType::is_wide_float),
        7 => Ok(DType::extension("custom", pick(u, &[1, 3, 5, 7, 8, 24, 128])?).expect(VALID)),
        _ => pick(u, DType::ALL),
    }
}

fn dtype_where(u: &mut Unstructured<'_>, keep: impl Fn(&DType) -> bool) -> Result<DType> {
    pick(u, &DType::ALL.iter().filter(|dtype| keep(dtype)).cloned().collect::<Vec<_>>())
}

fn value(u: &mut Unstructured<'_>) -> Result<Value> {
    Ok(match u.int_in_range(0..=5)? {
        0 => Value::Null,
        1 => Value::Bool(u.arbitrary()?),
        2 => {
            Integer::new(u.arbitrary()?, u.arbitrary::<u128>()? >> u.int_in_range(0..=127)?).into()
        }
        3 => Value::Float(u.arbitrary()?),
        4 => text(u)?.into(),
        _ => {
            let len = u.int_in_range(0..=100)?;
            repeat(u, len, |u| u.arbitrary::<u8>())?.into()
        }
    })
}

/// A packed list of any element type.
fn numbers(u: &mut Unstructured<'_>) -> Result<Value> {
    let (kind, shift) = (u.int_in_range(0..=3)?, pick(u, &[0, 32, 48, 56])?);
    let (count, is_tuple) = (u.int_in_range(1..=20)?, u.arbitrary()?);
    let values = repeat(u, count, |u| {
        Ok(match kind {
            0 => Value::Bool(u.arbitrary()?),
            1 => Value::Float(u.arbitrary()?),
            2 => (u.arbitrary::<u64>()? >> shift).into(),
            _ => (u.arbitrary::<i64>()? >> shift).into(),
        })
    })?;
    let list = Numbers::pack(values).expect("a little memory").expect(VALID);
    Ok(if is_tuple { list.into_tuple() } else { list }.into())
}

fn attributes(u: &mut Unstructured<'_>) -> Result<Attributes> {
    let mut attributes = Attributes::new();
    for _ in 0..if rarely(u)? { u.int_in_range(1..=3)? } else { 0 } {
        attributes.insert(text(u)?, value(u)?);
    }
    Ok(attributes)
}

fn key(u: &mut Unstructured<'_>) -> Result<Key> {
    Ok(if rarely(u)? { u.arbitrary::<i64>()?.into() } else { text(u)?.into() })
}

fn text(u: &mut Unstructured<'_>) -> Result<String> {
    let longest = if rarely(u)? { 60 } else { 5 };
    let len = u.int_in_range(0..=longest)?;
    let letter = |u: &mut Unstructured<'_>| {
        if rarely(u)? { u.arbitrary() } else { pick(u, &['a', 'b', '0', '.', '/']) }
    };
    Ok(repeat(u, len, letter)?.into_iter().collect())
}

/// True one time in four, and never once the bytes have run out.
fn rarely(u: &mut Unstructured<'_>) -> Result<bool> {
    Ok(u.int_in_range(0..=3)? == 3)
}

fn pick<T: Clone>(u: &mut Unstructured<'_>, choices: &[T]) -> Result<T> {
    u.choose(choices).cloned()
}

fn optional<T>(
    u: &mut Unstructured<'_>,
    make: impl FnOnce(&mut Unstructured<'_>) -> Result<T>,
) -> Result<Option<T>> {
    u.arbitrary::<bool>()?.then(|| make(u)).transpose()
}

fn repeat<T>(
    u: &mut Unstructured<'_>,
    count: u64,
    mut make: impl FnMut(&mut Unstructured<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..count).map(|_| make(u)).collect()
}
