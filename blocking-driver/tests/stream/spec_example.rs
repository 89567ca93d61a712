//! The spec's annotated hex dump is what the encoder writes.

use tensorwire_blocking_driver::*;

use crate::support::*;

#[test]
fn the_hex_dump_is_true() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../spec/example.md"))
        .unwrap();
    let mut dumped = Vec::new();
    for line in page.split("```").nth(1).unwrap().lines().filter(|line| line.contains('|')) {
        let mut words = line.split('|').next().unwrap().split_whitespace();
        assert_eq!(words.next().unwrap().parse(), Ok(dumped.len()), "{line}");
        for word in words {
            let (byte, times) = word.split_once('×').unwrap_or((word, "1"));
            dumped.extend(vec![u8::from_str_radix(byte, 16).unwrap(); times.parse().unwrap()]);
        }
    }
    let values = [1i16, 2, 3, -1, -2, -3].map(i16::to_le_bytes);
    let items =
        [Item::keyed("w", Tensor::copy_from(DType::Int16, [2, 3], values.as_flattened()).unwrap())];
    let options =
        WriteOptions::default().with_preamble(Preamble::default().with_entry("step", 300));
    assert_eq!(dumped, encode(&items, options));
    assert_eq!(decode(&dumped[..]).unwrap(), items);
}
