//! The functions on plain byte slices: the strided copy, packing, and reading numbers.

use fastrand::Rng;

use crate::*;

/// The offset, strides and length of a buffer whose axes are permuted, padded and reversed.
fn random_view(rng: &mut Rng, shape: &[u64], width: usize) -> (u64, Vec<i64>, usize) {
    let mut order: Vec<_> = (0..shape.len()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut offset, mut strides, mut len) = (rng.u64(..3), vec![0; shape.len()], width as u64);
    for axis in order {
        len += u64::from(rng.u8(..5) == 0);
        strides[axis] = len as i64;
        if rng.u8(..5) == 0 {
            (strides[axis], offset) = (-strides[axis], offset + len * (shape[axis] - 1));
        }
        len *= shape[axis];
    }
    (offset, strides, len as usize + 2)
}

#[test]
fn a_strided_copy_moves_each_element_and_nothing_else() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let (rank, width) = (rng.usize(..5), rng.choice([1, 2, 3, 4, 8, 16]).unwrap());
        let shape: Vec<_> = (0..rank).map(|_| rng.u64(1..[1, 80, 80, 9, 5][rank])).collect();
        let (from, mut from_strides, source_len) = random_view(rng, &shape, width);
        let (to, to_strides, target_len) = random_view(rng, &shape, width);
        if rank > 0 && rng.u8(..4) == 0 {
            from_strides[rng.usize(..rank)] = 0;
        }
        let (mut source, mut target) = (vec![0; source_len], vec![0xee; target_len]);
        rng.fill(&mut source);
        let mut expected = target.clone();
        for index in coordinates(&shape) {
            let locate = |offset: u64, strides: &[i64]| {
                let steps = index.iter().zip(strides).map(|(&i, stride)| i as i64 * stride);
                offset.wrapping_add_signed(steps.sum()) as usize
            };
            expected[locate(to, &to_strides)..][..width]
                .copy_from_slice(&source[locate(from, &from_strides)..][..width]);
        }
        let source = StridedView::new(&source[..], from, &from_strides);
        copy_strided(&shape, width, source, StridedView::new(&mut target[..], to, &to_strides))
            .unwrap();
        assert!(target == expected, "seed {seed}");
    }
}

#[test]
fn a_strided_copy_that_does_not_fit_writes_nothing() {
    let check = |shape: &[u64], from: (u64, &[i64]), to: (u64, &[i64]), cause| {
        let mut target = [0; 8];
        let source = StridedView::new(&[1; 8][..], from.0, from.1);
        let copied = copy_strided(shape, 2, source, StridedView::new(&mut target[..], to.0, to.1));
        assert_refused(copied, ErrorKind::Misuse, cause);
        assert_eq!(target, [0; 8]);
    };
    check(&[4], (1, &[2]), (0, &[2]), "source is out of bounds");
    check(&[4], (0, &[2]), (5, &[-2]), "target is out of bounds");
    check(&[u64::MAX; 3], (u64::MAX, &[i64::MAX; 3]), (0, &[0; 3]), "out of bounds");
    check(&[u64::MAX; 3], (0, &[i64::MIN; 3]), (0, &[0; 3]), "out of bounds");
    check(&[1 << 60], (0, &[0]), (0, &[0]), "too small");
    check(&[2, 2], (0, &[2]), (0, &[4, 2]), "do not fit");
}

#[test]
fn elements_pack_low_bits_first() {
    for (bits, count) in (1..8).flat_map(|bits| (0..26).map(move |count| (bits, count))) {
        let dtype = DType::extension("narrow", bits as u32).unwrap();
        let mut bytes = vec![0; count];
        Rng::with_seed(count as u64).fill(&mut bytes);
        let mut expected = vec![0; (count * bits).div_ceil(8)];
        for bit in 0..count * bits {
            expected[bit / 8] |= (bytes[bit / bits] >> (bit % bits) & 1) << (bit % 8);
        }
        let tensor = Tensor::from_unpacked(dtype, [count as u64], &bytes).unwrap();
        assert_eq!(tensor.values(), expected);
        bytes.iter_mut().for_each(|byte| *byte &= (1 << bits) - 1);
        assert_eq!(*tensor.to_unpacked().unwrap(), bytes);
    }
    assert_eq!(Tensor::from_unpacked(DType::Bit, [3], &[2, 0, 1]).unwrap().values(), [0b101]);
}

#[test]
fn elements_read_as_numbers() {
    let complex = [1.5f32.to_le_bytes(), (-2f32).to_le_bytes()].concat();
    for (dtype, bytes, expected) in [
        (DType::Bit, &[0b110][..], &[0.0, 1.0, 1.0][..]),
        (DType::Bool, &[0, 1], &[0.0, 1.0]),
        (DType::Int2, &[0b11_10_01], &[1.0, -2.0, -1.0]),
        (DType::UInt4, &[0xf1], &[1.0, 15.0]),
        (DType::Int64, &[0xff; 8], &[-1.0]),
        (DType::UInt32, &[0xff; 4], &[4294967295.0]),
        (DType::Float64, &0.1f64.to_le_bytes(), &[0.1]),
        (DType::Complex64, &complex, &[1.5, -2.0]),
    ] {
        let mut numbers = vec![0.0; expected.len()];
        dtype.read_f64(bytes, &mut numbers).unwrap();
        assert_eq!(numbers, expected, "{dtype}");
    }
}

#[test]
fn slices_of_the_wrong_length_or_type_are_refused() {
    assert_refused(DType::Int4.unpack(&[0; 2], &mut [0; 5]), ErrorKind::Misuse, "int4");
    assert_refused(DType::Int16.pack(&[0; 3], &mut [0; 2]), ErrorKind::Misuse, "int16");
    assert_refused(DType::Int4.read_f64(&[0; 2], &mut [0.0; 2]), ErrorKind::Misuse, "int4");
    assert_refused(
        Tensor::from_unpacked(DType::Bit, [3], &[0; 4]),
        ErrorKind::Invalid,
        "4 unpacked",
    );
    let posit = DType::extension("posit8", 8).unwrap();
    assert_refused(posit.read_f64(&[0], &mut [0.0]), ErrorKind::Unsupported, "posit8");
}
