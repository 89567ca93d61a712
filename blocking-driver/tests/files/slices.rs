//! Slices equal what indexing element by element gives, and read only the blocks that hold them.

use std::collections::BTreeSet;

use fastrand::Rng;
use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::support::*;

fn random_tensor(random: &mut Rng, dtype: &DType, shape: &[u64]) -> Tensor {
    let len = shape.iter().product::<u64>() * u64::from(dtype.bits().div_ceil(8));
    let mask = u8::MAX >> 8u32.saturating_sub(dtype.bits());
    let unpacked: Vec<_> = (0..len).map(|_| random.u8(..) & mask).collect();
    Tensor::from_unpacked(dtype.clone(), shape, &unpacked).unwrap()
}

/// A random tensor of this shape, in a random layout or composite.
fn random_item(random: &mut Rng, dtype: &DType, shape: &[u64], depth: u8) -> Item {
    let whole = TensorSpec::new(dtype.clone(), shape).unwrap();
    let (_, buffers) = random_tensor(random, dtype, shape).into_parts();
    let laid_out = |layout| {
        Item::new(Tensor::new(whole.clone().with_layout(layout).unwrap(), buffers).unwrap())
    };
    let member = |random: &mut Rng, axis: usize, start: u64, stop: u64| {
        let (mut origin, mut shape) = (vec![0; shape.len()], shape.to_vec());
        (origin[axis], shape[axis]) = (start, stop - start);
        random_item(random, dtype, &shape, depth - 1).with_origin(origin)
    };
    match random.u8(..if depth > 0 && !shape.is_empty() { 6 } else { 3 }) {
        0 => laid_out(Layout::RowMajor),
        1 => laid_out(Layout::ColumnMajor),
        2 => {
            let strides =
                shape.iter().map(|&extent| i64::from(extent > 1 && random.bool())).collect();
            laid_out(Layout::Strided { strides, offset: 0, stored: whole.element_count() })
        }
        kind => {
            let axis = random.usize(..shape.len());
            let (cut, end) = (random.u64(..=shape[axis]), shape[axis]);
            let (rule, first) = match kind {
                3 if *dtype == DType::UInt16 => (Rule::Overlay(whole.clone(), Combine::Add), end),
                3 => (Rule::Overlay(whole.clone(), Combine::Replace), end),
                _ => (Rule::Partition(whole.clone()), cut),
            };
            Item::new(group(rule, [member(random, axis, 0, first), member(random, axis, cut, end)]))
        }
    }
}

/// A random slice, with the shape of its result and the row-major numbers of its elements.
fn random_slice(random: &mut Rng, shape: &[u64]) -> (Vec<AxisSlice>, Vec<u64>, Vec<u64>) {
    let (mut axes, mut result, mut numbers) = (Vec::new(), Vec::new(), vec![0]);
    for &extent in shape {
        let start = random.u64(..=extent / 2);
        let step = [1, 1, 2, 3, extent / 3 + 1, u64::MAX][random.usize(..6)];
        let (range, step) = if random.u8(..3) == 0 {
            (0..extent, 1)
        } else {
            (start..random.u64(start..=extent), step)
        };
        let indices: Vec<_> = range.clone().step_by(step as usize).collect();
        numbers =
            numbers.iter().flat_map(|n| indices.iter().map(move |i| n * extent + i)).collect();
        axes.push(AxisSlice::from(range).with_step(step));
        result.push(indices.len() as u64);
    }
    (axes, result, numbers)
}

#[test]
fn slices_match_brute_force() {
    use DType::*;
    let mut random = Rng::with_seed(1);
    for case in 0..700 {
        let dtype = &[Bit, UInt2, UInt4, Float6E2M3Fn, UInt8, UInt16, Complex128][case % 7];
        let most = [1, 9000, 90, 12, 6][case % 5];
        let shape: Vec<_> = (0..case % 5).map(|_| random.u64(..=most)).collect();
        let item = random_item(&mut random, dtype, &shape, 2);
        let dense = item.to_dense(&Limits::default()).unwrap().to_unpacked().unwrap();
        let frame_bytes = [BLOCK as u64, 1 << 20][case % 2];
        let archive = Archive::new(encode(
            &[item],
            small_frames().with_max_frame_bytes(frame_bytes).with_compression(case % 3 == 0),
        ))
        .unwrap();
        let (entry, width) =
            (archive.entry_by_name("0").unwrap(), dtype.bits().div_ceil(8) as usize);
        for _ in 0..4 {
            let (axes, result, numbers) = random_slice(&mut random, &shape);
            let elements = numbers.iter().flat_map(|&n| &dense[n as usize * width..][..width]);
            let elements: Vec<_> = elements.copied().collect();
            let expected = Tensor::from_unpacked(dtype.clone(), result, &elements).unwrap();
            assert_eq!(
                archive.read_slice(&entry, &axes).unwrap(),
                expected,
                "case {case}: {axes:?}"
            );
            let mut buffer = vec![0xff; expected.values().len()];
            archive.read_slice_into(&entry, &axes, &mut buffer).unwrap();
            assert_eq!(buffer, expected.values(), "case {case}: {axes:?}");
        }
    }
}

#[test]
fn a_slice_reads_each_block_that_it_needs_once_and_no_other() {
    let (mut random, shape) = (Rng::with_seed(2), [9, 5, 1500]);
    for (dtype, layout) in [
        (DType::UInt16, Layout::RowMajor),
        (DType::UInt16, Layout::ColumnMajor),
        (DType::Float6E2M3Fn, Layout::RowMajor),
    ] {
        let (spec, buffers) = random_tensor(&mut random, &dtype, &shape).into_parts();
        let tensor = Tensor::new(spec.with_layout(layout.clone()).unwrap(), buffers).unwrap();
        let wire = encode(&[Item::new(tensor)], small_frames().with_max_frame_bytes(1 << 20));
        let (start, source) = (spans(&wire)[1].payload.start as u64, Recorded::new(&wire[..]));
        let archive = Archive::new(&source).unwrap();
        let entry = archive.entry_by_name("0").unwrap();
        archive.read_range(&entry, 0, &mut []).unwrap();
        let (bits, block) = (u64::from(dtype.bits()), BLOCK as u64);
        for _ in 0..40 {
            let (axes, _, numbers) = random_slice(&mut random, &shape);
            let stored = numbers.into_iter().map(|n| match layout {
                Layout::RowMajor => n,
                _ => n / 7500 + n / 1500 % 5 * 9 + n % 1500 * 45,
            });
            let ends = stored.flat_map(|n| [n * bits, (n + 1) * bits - 1]);
            let needed: BTreeSet<_> = ends.map(|bit| bit / 8 / block).collect();
            source.take();
            archive.read_slice(&entry, &axes).unwrap();
            let blocks = |read: std::ops::Range<u64>| {
                (read.start - start) / block..(read.end - start).div_ceil(block)
            };
            assert!(source.take().into_iter().flat_map(blocks).eq(needed), "{axes:?}");
        }
    }
}

#[test]
fn a_slice_of_a_partition_needs_only_the_members_that_it_touches() {
    let whole = TensorSpec::new(DType::UInt8, [300]).unwrap();
    let members = (0..3).map(|i| Item::new(bytes(100, i)).with_origin([100 * i]));
    let mut wire = indexed(&[Item::keyed("w", group(Rule::Partition(whole), members))]);
    let middle = spans(&wire).swap_remove(3).frame;
    wire[middle].fill(0);
    let archive = Archive::new(wire).unwrap();
    let entry = archive.entry_by_name("w").unwrap();
    let ends = archive.read_slice(&entry, &[AxisSlice::from(7..).with_step(200)]).unwrap();
    assert_eq!(ends.values(), [noise(100, 0)[7], noise(100, 2)[7]]);
    let error = archive.read_slice(&entry, &[(99..101).into()]).unwrap_err();
    assert_eq!((error.kind(), error.path().unwrap().name()), (ErrorKind::Damaged, "w.1".into()));
}

#[test]
fn slices_that_make_no_sense_are_refused() {
    let broadcast = Layout::Strided { strides: vec![0], offset: 0, stored: 1 };
    let vast = TensorSpec::new(DType::UInt8, [1 << 50]).unwrap().with_layout(broadcast).unwrap();
    let vast = Item::keyed("vast", Tensor::new(vast, [Buffer::zeroed(1).unwrap()]).unwrap());
    let archive = Archive::new(indexed(&[sample(1), vec![vast]].concat())).unwrap();
    let all = AxisSlice::from(..);
    for (name, axes, kind) in [
        ("last", vec![(0..71).into()], ErrorKind::Misuse),
        ("last", vec![(71..).into()], ErrorKind::Misuse),
        ("last", vec![all.with_step(0)], ErrorKind::Misuse),
        ("last", vec![all, all], ErrorKind::Misuse),
        ("step", vec![], ErrorKind::Mismatch),
        ("layer", vec![], ErrorKind::Mismatch),
        ("vast", vec![(0..1).into()], ErrorKind::OverLimit),
    ] {
        let error = archive.read_slice(&archive.entry_by_name(name).unwrap(), &axes).unwrap_err();
        assert_eq!((error.kind(), error.path()), (kind, Some(&[name].into())), "{error}");
    }
}
