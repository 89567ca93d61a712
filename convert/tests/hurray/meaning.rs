//! Dense and dequantized values, against tables worked out from Hurray's spec.

use hurray_core::layout::{InnerStrides, OuterStrides, TiledLayout};
use hurray_core::{CombineOp, ElementType, NF4_LUT, Shape};
use tensorwire_codec::{ErrorKind, Item, Limits};

use crate::fixtures::{self, csf, hilbert, morton, overlay, partition, tensor, tiled, tiles};
use crate::support::*;

fn named(wanted: &str) -> Item {
    item(&[fixtures::tensors().into_iter().find(|(name, ..)| *name == wanted).unwrap().3])
}

fn values(item: &Item) -> Vec<u8> {
    dense(item, &Limits::default()).unwrap().values().to_vec()
}

#[test]
fn layouts() {
    let cases: [(_, &[u8]); _] = [
        ("columns", &[0, 2, 4, 1, 3, 5]),
        ("byte offset", &[2, 4, 6, 3, 5, 7]),
        ("scalar at an offset", &[2]),
        ("offset inside an element", &[1, 2, 3, 4]),
        ("reversed", &[2, 1, 0, 5, 4, 3]),
        ("strided nibbles", &[0x21, 0x03]),
        ("tail bits", &[0xab, 0x03]),
        ("spare buffer", &[0, 1]),
        ("dynamic", &[0, 1, 2, 3, 4, 5]),
        ("tiled", &[0, 1, 4, 2, 3, 6, 8, 9, 12]),
        ("morton", &[0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]),
        ("hilbert", &[0, 3, 4, 5, 1, 2, 7, 6, 14, 13, 8, 9, 15, 12, 11, 10]),
        ("sorted coo", &[0, 7, 0, 8, 0, 9]),
        ("unsorted coo", &[0, 8, 0, 9, 0, 7]),
        ("coo wrongly marked sorted", &[0, 8, 0, 9, 0, 7]),
        ("csr", &[0, 7, 0, 8, 0, 9]),
        ("csc", &[0, 8, 0, 7, 0, 9]),
        ("full pages", &[8, 9, 10, 11, 0, 1, 2, 3, 8, 9, 10, 11]),
        ("one sequence", &[12, 13, 14, 15, 4, 5]),
    ];
    for (name, expected) in cases {
        assert_eq!(values(&named(name)), expected, "{name}");
    }
}

#[test]
fn csf_in_any_order_of_levels() {
    let cases = [([2, 3, 4], [0, 1, 2], [1, 11, 16, 18]), ([3, 4, 2], [2, 0, 1], [2, 22, 9, 13])];
    for (shape, order, positions) in cases {
        let mut expected = [0; 24];
        positions.into_iter().zip(1..).for_each(|(at, value)| expected[at] = value);
        assert_eq!(values(&item(&[csf(&shape, &order)])), expected, "{order:?}");
    }
}

#[test]
fn addresses_agree_with_hurray_core_for_packed_elements() {
    let (outer, inner) = (OuterStrides::new(vec![1, 3]), InnerStrides::new(vec![1, 2]));
    let layouts = [
        ([5, 7], tiled(tiles(&[2, 3], 2, 1))),
        (
            [5, 7],
            tiled(TiledLayout::new(vec![2, 3], 3, 3, Some(outer), Some(inner), None).unwrap()),
        ),
        (
            [8, 8],
            tiled(
                TiledLayout::new(
                    vec![4, 4],
                    2,
                    4,
                    None,
                    None,
                    Some(Box::new(tiles(&[2, 2], 1, 2))),
                )
                .unwrap(),
            ),
        ),
        ([5, 7], morton(&[3, 3])),
        ([8, 8], hilbert(3, 2)),
    ];
    // Each element is its own address.
    let bit = |at: usize| u8::from((at / 6) >> (at % 6) & 1 == 1);
    let stored: Vec<_> = (0..48).map(|byte| (0..8).map(|k| bit(byte * 8 + k) << k).sum()).collect();
    for (shape, layout) in layouts {
        let address = |at| {
            layout.element_offset(&[at / shape[1], at % shape[1]], &Shape::new(shape).unwrap())
        };
        let expected: Vec<_> =
            (0..shape[0] * shape[1]).map(|at| address(at).unwrap() as u8).collect();
        let item = item(&[tensor(
            ElementType::Float6E2M3,
            &shape,
            layout.clone(),
            std::slice::from_ref(&stored),
        )]);
        let found = dense(&item, &Limits::default()).unwrap().to_unpacked().unwrap();
        assert_eq!(found[..], expected, "{layout:?}");
    }
}

#[test]
fn quantization() {
    let halves = |value: f32| [[value * 4.0; 32], [value / 2.0; 32]].concat();
    let levels = NF4_LUT.iter().enumerate().map(|(code, level)| level * (1 + code / 8) as f32);
    let cases = [
        ("per tensor", vec![-1.5, -1.0, -0.5, 0.0]),
        ("per channel", vec![0.0, -18.0, -54.0, 3.0, -12.0, -45.0]),
        // Element (i, j) is in block 2j + i / 2.
        (
            "per block",
            [0, -57, -190, 3, -48, -175, -8, -92, -252, -2, -80, -234].map(|x| x as f32).into(),
        ),
        ("padded blocks", vec![0.0, 1.0, -16.0, -48.0, -45.0, -96.0]),
        ("unpadded blocks", vec![0.0, 1.0, -16.0, -51.0, -48.0, -100.0]),
        ("nf4", levels.collect()),
        ("mxfp8", halves(1.0)),
        ("mxfp4", halves(1.5)),
        ("mxint8", halves(3.0)),
        ("quantized coo", vec![0.0, 14.0, 0.0, 16.0, 0.0, 18.0]),
        ("quantized pages", vec![1.5, 2.0, 2.5, 3.0]),
        ("quantized morton", vec![0.0, 2.0, -18.0, -14.0]),
    ];
    let limits = Limits::default();
    for (name, expected) in cases {
        let found = dense(&named(name), &limits).unwrap().dequantize(&limits).unwrap();
        assert_eq!(found.values(), floats(expected), "{name}");
    }
}

#[test]
fn composites() {
    assert_eq!(values(&item(&partition())), [0, 1, 0, 0, 7, 0, 8, 0, 9]);
    assert_eq!(values(&item(&overlay(CombineOp::Replace))), floats([0.0, 0.5, 10.0, 1.5]));
    assert_eq!(values(&item(&overlay(CombineOp::Add))), floats([0.0, 0.5, 11.0, 1.5]));
}

#[test]
fn unknown_elements_are_not_guessed() {
    for name in [
        "private layout",
        "private scheme",
        "ragged sequences",
        "scales for page slots",
        "twice dynamic",
    ] {
        let refusal = dense(&named(name), &Limits::default()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{name}");
    }
}
