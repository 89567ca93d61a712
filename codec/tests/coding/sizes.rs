//! What each kind of data must shrink to.

use fastrand::Rng;
use tensorwire_codec::DType::{self, *};
use tensorwire_codec::coding::{Coder, Method};

use crate::data::{BLOCK_LEN, compressed, delta, floats, noise, normal, weights};
use crate::properties::Coders;

/// What a stream spends on each block besides.
const FRAMING: usize = 100;

fn widened(bfloat16: &[u8]) -> Vec<u8> {
    bfloat16.chunks(2).flat_map(|pair| [0, 0, pair[0], pair[1]]).collect()
}

#[test]
fn every_type_shrinks() {
    let rng = &mut Rng::with_seed(1);
    let values = weights(rng, BLOCK_LEN);
    let mapped = |dtype: DType, map: &dyn Fn(usize, f32) -> f32| {
        let count = 8 * BLOCK_LEN / dtype.bits() as usize;
        floats(&dtype, &(0..count).map(|at| map(at, values[at])).collect::<Vec<_>>())
    };
    let plain = |dtype| mapped(dtype, &|_, value| value);
    let level = |value: f32| (value * 16.0 + 8.5).clamp(0.0, 15.0) as u8;
    let ids = (0..BLOCK_LEN / 8).flat_map(|_| rng.u64(..65536).to_le_bytes()).collect();
    let rows: [(&str, DType, Vec<u8>, f64); _] = [
        ("weights", BFloat16, plain(BFloat16), 66.8),
        ("weights", Float32, plain(Float32), 83.5),
        ("pairs", Complex64, plain(Float32), 83.5),
        ("weights", Float64, plain(Float64), 88.0),
        ("weights", Float16, plain(Float16), 85.6),
        ("weights", Float8E4M3Fn, mapped(Float8E4M3Fn, &|_, value| 400.0 * value), 84.0),
        ("bfloat16 values", Float32, widened(&plain(BFloat16)[..BLOCK_LEN / 2]), 33.6),
        ("second moments", Float32, mapped(Float32, &|_, value| value * value * 1e-6), 83.5),
        ("pruned", BFloat16, mapped(BFloat16, &|_, value| value.max(0.0)), 46.0),
        (
            "half padding",
            BFloat16,
            mapped(BFloat16, &|at, value| if at < 1 << 16 { value } else { 0.0 }),
            39.0,
        ),
        ("causal mask", Float32, mapped(Float32, &|at, _| f32::from(at % 512 <= at / 512)), 1.0),
        ("weights", Int8, values.iter().map(|value| (value * 160.0) as i8 as u8).collect(), 86.0),
        (
            "weights",
            UInt4,
            values.windows(2).map(|w| level(w[0]) | level(w[1]) << 4).collect(),
            87.0,
        ),
        ("token ids", Int64, ids, 25.2),
        ("positions", Int32, (0..1u32 << 16).flat_map(u32::to_le_bytes).collect(), 25.6),
        ("mask", Bool, values.iter().map(|&value| u8::from(value > 0.0)).collect(), 12.6),
        ("rare mask", Bool, values.iter().map(|&value| u8::from(value > 0.45)).collect(), 1.0),
        ("zeros", BFloat16, vec![0; BLOCK_LEN], 0.06),
        ("noise", BFloat16, noise(rng, BLOCK_LEN), 100.04),
    ];
    let mut coders = Coders::new();
    for (name, dtype, block, most) in rows {
        let stored = compressed(&mut Coder::new(), &dtype, &block);
        let percent = 100.0 * (stored.len() + FRAMING) as f64 / block.len() as f64;
        println!("{name} as {dtype}: {percent:.2}%");
        assert!(percent <= most);
        assert!(coders.decompress(&stored, block.len()) == Ok(block));
    }
}

#[test]
fn a_step_of_training_costs_a_few_bits_for_each_change() {
    let rng = &mut Rng::with_seed(2);
    let old = weights(rng, BLOCK_LEN / 2);
    let new: Vec<_> = old.iter().map(|value| value + 3e-6 * normal(rng)).collect();
    let pair = |dtype| [&old, &new].map(|values| floats(&dtype, values));
    let mut rows_changed = pair(Float32);
    for (at, byte) in rows_changed[0].clone().into_iter().enumerate() {
        if at / 2048 % 16 > 0 {
            rows_changed[1][at] = byte;
        }
    }
    let mut coders = Coders::new();
    for (dtype, [base, new], method, most) in [
        (BFloat16, pair(BFloat16), Method::Sparse, 7.4),
        (Float16, pair(Float16), Method::Sparse, 5.7),
        (Float32, pair(Float32), Method::Dense, 13.5),
        (Float32, pair(BFloat16).map(|block| widened(&block)), Method::Sparse, 7.4),
        (Float32, rows_changed, Method::Sparse, 14.5),
    ] {
        let stored = delta(&mut Coder::new(), &dtype, &base, &new);
        let width = dtype.bits() as usize / 8;
        let changes = base.chunks(width).zip(new.chunks(width)).filter(|(a, b)| a != b).count();
        let bits = 8.0 * (stored.len() + FRAMING) as f64 / changes as f64;
        println!("{dtype}: {bits:.2} bits for each of {changes} changes");
        assert_eq!((Method::of(&stored), bits <= most), (Ok(method), true));
        assert!(coders.apply(&stored, &base) == Ok(new));
    }
}

#[test]
fn a_delta_costs_little_more_than_its_result_compressed() {
    let (mut coder, rng) = (Coder::new(), &mut Rng::with_seed(3));
    let [base, other] = [(); 2].map(|()| floats(&BFloat16, &weights(rng, 20_000)));
    assert_eq!(delta(&mut coder, &BFloat16, &base, &base).len(), 5);
    for new in [other, vec![0; base.len()], noise(rng, base.len())] {
        let whole = compressed(&mut coder, &BFloat16, &new);
        assert!(delta(&mut coder, &BFloat16, &base, &new)[9..] == whole);
    }
}
