//! Gathering pages from one pool and scattering them into another.

use ErrorKind::*;

use crate::*;

const POOL: &[u8] = b"aaAAbbBBccCCddDDeeEE";

fn geometry() -> PageGeometry {
    PageGeometry::new(DType::UInt8, 2, [2]).unwrap()
}

/// Two sequences with a common first page, and an empty one.
fn gathered() -> PageGather<'static> {
    geometry().gather(POOL, &PageTable::new([3, 0, 4], [4, 1, 4, 0])).unwrap()
}

#[test]
fn a_gather_is_a_paged_tensor_that_holds_each_page_once() {
    let gathered = gathered();
    let pieces: Vec<_> = gathered.pieces().collect();
    assert_eq!(pieces[1..], [&int64s(&[0, 1, 0, 2])[..], b"eeEE", b"bb", b"\0\0", b"aaAA"]);
    assert_eq!(pieces[5].as_ptr(), POOL.as_ptr());
    let tensor = build(gathered.spec().clone(), &[pieces[0], pieces[1], &pieces[2..].concat()]);
    assert_eq!(tensor.unwrap().to_dense(&Limits::default()).unwrap().values(), b"eeEEbbeeEEaaAA");
}

#[test]
fn nothing_past_the_end_of_a_sequence_leaves_the_pool() {
    for (dtype, page_len, lengths, ids, sent) in [
        (DType::UInt8, 3, &[1][..], &[1][..], &[0xff, 0, 0][..]),
        // A page that two sequences share has as many tokens as the longer needs.
        (DType::UInt8, 3, &[1, 2, 1], &[0, 0, 0], &[0xff, 0xff, 0]),
        (DType::UInt8, 3, &[1, 4], &[0, 0, 1], &[0xff, 0xff, 0xff, 0xff, 0, 0]),
        (DType::UInt4, 6, &[3, 0, 5], &[1, 0], &[0xff, 0x0f, 0, 0xff, 0xff, 0x0f]),
        (DType::Bit, 24, &[3], &[0], &[0b111, 0, 0]),
    ] {
        let geometry = PageGeometry::new(dtype, page_len, []).unwrap();
        let gathered = geometry.gather(&[0xff; 6], &PageTable::new(lengths, ids)).unwrap();
        assert_eq!(Vec::from_iter(gathered.pieces().skip(2)).concat(), sent, "{lengths:?}");
    }
}

#[test]
fn a_scatter_fills_only_the_pages_it_needs() {
    let (gathered, mut pool) = (gathered(), [b'.'; 24]);
    let mut scatter = geometry().scatter(gathered.spec(), &mut pool, &[5, 0, 2, 3]).unwrap();
    let payload = gathered.pieces().flatten();
    scatter.pieces().flatten().zip(payload).for_each(|(to, from)| *to = *from);
    assert_eq!(scatter.finish().unwrap(), PageTable::new([3, 0, 4], [5, 0, 5, 2]));
    assert_eq!(&pool, b"bb\0\0....aaAA........eeEE");
}

#[test]
fn a_table_or_pool_that_does_not_fit_is_refused() {
    let gather =
        |pool, lengths: &[u64], ids: &[u64]| geometry().gather(pool, &PageTable::new(lengths, ids));
    assert_refused(gather(POOL, &[2], &[5]), Misuse, "page 5 is out of bounds");
    assert_refused(gather(&POOL[1..], &[2], &[0]), Misuse, "not whole pages");
    assert_refused(gather(POOL, &[3], &[0]), Invalid, "in 2 pages");
    assert_refused(gather(POOL, &[], &[0]), Invalid, "without sequences");
    assert_refused(gather(POOL, &[u64::MAX, 2], &[0]), Invalid, "overflows");
    assert_refused(PageGeometry::new(DType::Int4, 3, []), Invalid, "whole bytes");
    assert_refused(PageGeometry::new(DType::Int8, 0, []), Invalid, "whole bytes");
}

#[test]
fn a_target_that_does_not_fit_is_refused() {
    let (paged, plain) = (gathered().spec().clone(), spec(DType::UInt8, &[7, 2]));
    let other = |dtype, page_len, width| PageGeometry::new(dtype, page_len, [width]).unwrap();
    for (geometry, spec, ids, kind, cause) in [
        (geometry(), &plain, &[0, 1, 2][..], Mismatch, "expected pages"),
        (other(DType::Int8, 2, 2), &paged, &[0, 1, 2], Mismatch, "int8 [2, 2]"),
        (other(DType::UInt8, 4, 2), &paged, &[0, 1, 2], Mismatch, "uint8 [4, 2]"),
        (other(DType::UInt8, 2, 4), &paged, &[0, 1, 2], Mismatch, "uint8 [2, 4]"),
        (geometry(), &paged, &[0, 1], Mismatch, "3 pages arrive"),
        (geometry(), &paged, &[0, 1, 6], Misuse, "page 6 is out of bounds"),
        (geometry(), &paged, &[1, 0, 1], Misuse, "page 1 is listed as free twice"),
        (geometry(), &paged, &[0, 1, 2], Invalid, "hold 0 tokens"),
    ] {
        let unfilled = geometry.scatter(spec, &mut [0; 24], ids).and_then(PageScatter::finish);
        assert_refused(unfilled, kind, cause);
    }
}
