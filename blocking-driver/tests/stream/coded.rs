//! Compressed streams and deltas through the writer and the reader, and their golden files.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tensorwire_blocking_driver::*;

use crate::support::*;

/// Of both golden files, end to end.
const GOLDEN_SHA256: &str = "3c94224a6782dab9c0008c300a41bcda5a5dd1722687c49e1d347bb2b225ad43";

/// Like trained weights: any sign and mantissa, and a few exponents. `step` changes each number.
fn weights(count: usize, step: impl Fn(usize) -> u16) -> Tensor {
    let noise = noise(2 * count, 1);
    let word = |(at, &[low, high]): (usize, &[u8; 2])| {
        let exponent = 120 - high.trailing_zeros() as u16;
        let word = u16::from(high & 0x80) << 8 | exponent << 7 | u16::from(low & 0x7f);
        word.wrapping_add(step(at)).to_le_bytes()
    };
    let bytes = Vec::from_iter(noise.as_chunks().0.iter().enumerate().flat_map(word));
    Tensor::copy_from(DType::BFloat16, [count as u64], &bytes).unwrap()
}

/// The golden state before or after a step, which calls for every method of both codings.
fn state(is_later: bool) -> Vec<Item> {
    let later = u16::from(is_later);
    let ids = Vec::from_iter((0..700i64).flat_map(|n| (n * 7919 % 50_000).to_le_bytes()));
    vec![
        Item::keyed("few", weights(5000, |at| later * [1, 0xffff, 9].get(at % 97).unwrap_or(&0))),
        Item::keyed("all", weights(2100, |at| later * (1 + at as u16 % 3))),
        Item::keyed("ids", Tensor::copy_from(DType::Int64, [700], &ids).unwrap()),
        Item::keyed(
            "cleared",
            if is_later { Tensor::zeroed(DType::UInt8, [4100]).unwrap() } else { bytes(4100, 2) },
        ),
        Item::keyed("grown", weights(2048 + usize::from(later), |_| 0)),
        Item::keyed("step", Value::from(u32::from(later))),
    ]
}

fn delta_between(base: &[Item], new: &[Item], options: WriteOptions) -> Vec<u8> {
    written(options.with_delta(true), |writer| {
        for (old, item) in base.iter().zip(new) {
            match old.as_tensor().zip(item.as_tensor()) {
                Some((old, new)) if old.spec() == new.spec() => {
                    writer.write_delta(
                        item.key().unwrap(),
                        new.spec(),
                        old.values(),
                        new.values(),
                    )?;
                }
                _ => writer.write_item(item)?,
            }
        }
        writer.finish().map(drop)
    })
}

fn applied(mut state: Vec<Item>, wire: &[u8]) -> Result<Vec<Item>> {
    let mut reader = Reader::from_slice(wire);
    assert_eq!(reader.preamble()?.coding(), Some(Coding::Delta));
    for item in &mut state {
        let Some(Flat::Head(head)) = reader.read_head()? else { panic!("an item is missing") };
        *item = if reader.coding() == Some(Coding::Delta) {
            let mut tensor = item.as_tensor().unwrap().clone();
            reader.read_delta()?.apply(tensor.values_mut())?;
            head.with_body(tensor)
        } else {
            reader.read_rest(head)?
        };
    }
    assert_eq!(reader.read_head()?, None);
    Ok(state)
}

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/golden/coded").join(name)
}

#[test]
fn the_golden_streams_mean_what_they_did() {
    let [compress, delta] =
        ["compress.twr", "delta.twr"].map(|name| fs::read(golden(name)).unwrap());
    let base = decode(&compress[..]).unwrap();
    assert!(base == state(false));
    assert!(applied(base, &delta).unwrap() == state(true));
    assert_eq!(hex::encode(Sha256::digest([compress, delta].concat())), GOLDEN_SHA256);
}

#[test]
fn a_delta_is_small_and_fits_only_its_base() {
    let [old, new] = [0, 1]
        .map(|step| [Item::keyed("w", weights(200_000, |at| step * u16::from(at % 50 == 0)))]);
    let wire = delta_between(&old, &new, WriteOptions::default());
    assert!(wire.len() < 400_000 / 50, "{} bytes", wire.len());
    assert!(applied(old.to_vec(), &wire).unwrap() == new);
    let error = applied(new.to_vec(), &wire).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Mismatch, Some(&["w"].into())));
}

#[test]
fn a_large_tensor_is_compressed_alike_from_any_memory() {
    let (tensor, options) =
        (weights(600_000, |_| 0), WriteOptions::default().with_compression(true));
    let item = [Item::new(tensor.clone())];
    let wire = encode(&item, options.clone());
    assert!(wire.len() < tensor.values().len() * 3 / 4, "{} bytes", wire.len());
    assert!(decode(Choppy::new(&wire[..], 5000)).unwrap() == item);
    let copied = written(options, |writer| {
        writer.write_head(&item[0].head())?;
        writer.write_changing(tensor.values())?;
        writer.finish().map(drop)
    });
    assert!(copied == wire);
}

#[test]
fn compression_can_be_turned_off_for_some_tensors() {
    let item = Item::new(weights(5000, |_| 0));
    let wire = written(WriteOptions::default().with_compression(true), |writer| {
        for is_on in [true, false, true] {
            writer.set_compressing(is_on);
            writer.write_item(&item)?;
        }
        writer.finish().map(drop)
    });
    let mut reader = Reader::new(&wire[..]);
    for coding in [Some(Coding::Compress), None, Some(Coding::Compress)] {
        assert_eq!((reader.read_item().unwrap().as_ref(), reader.coding()), (Some(&item), coding));
    }
}
