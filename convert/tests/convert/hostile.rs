//! Input that is malformed, damaged or of another kind.

use std::fs;

use tensorwire_convert::{Input, fuzzing, verify};

use crate::support::*;

fn npy(dict: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(dict.len() as u16).to_le_bytes()[..], dict.as_bytes(), data].concat()
}

fn array(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"), data)
}

fn one_tensor(dtype: &str, shape: &str, offsets: &str, data: &[u8]) -> Vec<u8> {
    safetensors(
        &format!(r#"{{"t\u001b":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets}}}}}"#),
        data,
    )
}

#[test]
fn each_fault_is_refused_by_its_cause() {
    let table = [
        (b"GGUF\x03\0\0\0\0\0\0\0".to_vec(), "GGUF"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19".to_vec(), "pickle"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\0".to_vec(), "gzip"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>".to_vec(), "HTML"),
        (b"Entry not found".to_vec(), "Entry not found"),
        (vec![0; 4096], "incomplete download"),
        (vec![64, 0, 0], "truncated"),
        (b"\xff\xff\xff\xff\0\0\0\0{}".to_vec(), "limit"),
        (b"\xff\0\0\0\0\0\0\0{}".to_vec(), "truncated"),
        (safetensors("{nope}", &[]), "JSON"),
        (safetensors(r#"{"__metadata__":{"a":1}}"#, &[]), "strings"),
        (safetensors(r#"{"__metadata__":{"a":"1","a":"2"}}"#, &[]), "duplicate"),
        (one_tensor("F128", "[1]", "[0,16]", &[0; 16]), "F128"),
        (one_tensor("U8", "[2]", "[0,1]", &[0]), "needs 2 bytes"),
        (one_tensor("U8", "[1]", "[1,0]", &[0]), "offsets"),
        (one_tensor("U8", "[1]", "[1,2]", &[0, 0]), "gap"),
        (one_tensor("U8", "[1]", "[0,1]", &[0, 0]), "trailing"),
        (one_tensor("U8", "[-1]", "[0,1]", &[0]), "-1"),
        (one_tensor("U8", "[4294967296,4294967296]", "[0,0]", &[]), "overflows"),
        (one_tensor("U8", "[1099511627776]", "[0,1099511627776]", &[]), "truncated"),
        (array("'<U3'", "(1,)", &[0; 12]), "<U3"),
        (array("'<M8[ns]'", "(1,)", &[0; 8]), "datetime64"),
        (array("'<f16'", "(1,)", &[0; 16]), "long double"),
        (array("[('a', '<f4', (2,))]", "(1,)", &[0; 8]), "structured"),
        (array("'|u1'", "(-1,)", &[]), "header"),
        (array("'|u1'", "(1099511627776,)", &[]), "truncated"),
        (array("'|u1'", "(1,)", &[0, 0]), "trailing"),
        (npy("{'descr': '|u1', 'shape': ()}", &[0]), "fortran_order"),
        (b"\x93NUMPY\x04\x00\0\0\0\0".to_vec(), "version 4.0"),
        (fs::read(case("stored.npz")).unwrap()[..900].to_vec(), "truncated"),
    ];
    let scratch = Scratch::new();
    for (bytes, cause) in table {
        let path = scratch.file("input", bytes);
        assert_refused(verify(Input::new(&path)), &["input: ", cause]);
        assert_refused(verify(piped(&path)), &["the pipe: ", cause]);
    }
}

#[test]
fn headers_from_other_writers_are_read() {
    let scratch = Scratch::new();
    let digest = |bytes| digests(Input::new(scratch.file("t.npy", bytes))).unwrap();
    let expected = digest(array("'<u2'", "(1, 1)", &[1, 2]));
    assert_eq!(
        digest(npy("{\"shape\":(1,1,),\"fortran_order\":True,\"descr\":\"=H\"}\n", &[1, 2])),
        expected
    );
    assert_eq!(
        digest(npy(
            "{ u'descr' : u'>u2' ,\n'fortran_order':False,'shape':( 1L , 1L ) , }",
            &[2, 1]
        )),
        expected
    );
}

#[test]
fn a_flipped_bit_in_an_archive_is_found() {
    let mut archive = fs::read(case("stored.npz")).unwrap();
    let header = archive.windows(6).position(|window| window == b"\x93NUMPY").unwrap();
    archive[header + 130] ^= 1;
    assert_refused(
        verify(Input::new(Scratch::new().file("a.npz", archive))),
        &["CRC", "'arr_0'", "at byte"],
    );
}

#[test]
fn no_cut_is_accepted_and_no_changed_byte_panics() {
    type Parser = fn(&[u8]) -> bool;
    let table: [(_, Parser); 6] = [
        ("header_order.safetensors", |bytes| fuzzing::safetensors(bytes).is_ok()),
        ("big_endian_v2.npy", |bytes| fuzzing::npy(bytes).is_ok()),
        ("python2.npy", |bytes| fuzzing::npy(bytes).is_ok()),
        ("zip64.npz", |bytes| fuzzing::npz(bytes).is_ok()),
        ("rezipped_on_mac.npz", |bytes| fuzzing::npz(bytes).is_ok()),
        ("tiny-llm/model.safetensors.index.json", |bytes| {
            fuzzing::safetensors_index(bytes).is_ok()
        }),
    ];
    for (name, accepts) in table {
        let sound = fs::read(case(name)).unwrap();
        assert!(accepts(&sound), "{name}");
        for at in 0..sound.trim_ascii_end().len() {
            assert!(!accepts(&sound[..at]), "{name} cut at {at}");
            for byte in [0xff, b'9'] {
                accepts(&[&sound[..at], &[byte], &sound[at + 1..]].concat());
            }
        }
    }
}
