//! The blocks of `testdata/codings`, which were assembled from the spec by other code.

use serde_json::{Map, Value};
use tensorwire_codec::coding::CodingError;

use crate::properties::Coders;

fn bytes(field: &Value) -> Option<Vec<u8>> {
    let piece = |piece: &str| {
        let (hex, repeats) = piece.split_once('*').unwrap_or((piece, "1"));
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>().repeat(repeats.parse().unwrap())
    };
    Some(field.as_str()?.split_whitespace().flat_map(piece).collect())
}

#[test]
fn each_vector_gives_its_bytes_or_its_error() {
    let text = include_str!("../../../testdata/codings/vectors.json");
    let cases: Map<String, Value> = serde_json::from_str(text).unwrap();
    assert!(!cases.is_empty());
    let mut coders = Coders::new();
    for (name, case) in cases {
        let stored = bytes(&case["stored"]).unwrap();
        let outcome = match bytes(&case["base"]) {
            Some(base) => coders.apply(&stored, &base),
            None => coders.decompress(&stored, case["len"].as_u64().unwrap() as usize),
        };
        match outcome {
            Ok(block) => assert!(Some(block) == bytes(&case["logical"]), "{name}"),
            Err(error) => {
                assert_eq!(format!("{:?}", error.kind()), case["error"], "{name}: {error}");
                // An invalid case must break the rule that it is for, and not an earlier one.
                if let CodingError::Malformed(reason) = error {
                    assert_eq!(reason, case["reason"], "{name}");
                }
            }
        }
    }
}
