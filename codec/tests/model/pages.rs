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
    assert_eq!(pieces[1..], [&int64s(&[0, 1, 0, 2])[..], b"eeEE", b"bbBB", b"aaAA"]);
    assert_eq!(pieces[4].as_ptr(), POOL.as_ptr());
    let tensor = build(gathered.spec().clone(), &[pieces[0], pieces[1], &pieces[2..].concat()]);
    assert_eq!(tensor.unwrap().to_dense(&Limits::default()).unwrap().values(), b"eeEEbbeeEEaaAA");
}

#[test]
fn a_scatter_fills_only_the_pages_it_needs() {
    let (gathered, mut pool) = (gathered(), [b'.'; 24]);
    let mut scatter = geometry().scatter(gathered.spec(), &mut pool, &[5, 0, 2, 3]).unwrap();
    scatter.pieces().zip(gathered.pieces()).for_each(|(to, from)| to.copy_from_slice(from));
    assert_eq!(scatter.finish().unwrap(), PageTable::new([3, 0, 4], [5, 0, 5, 2]));
    assert_eq!(&pool, b"bbBB....aaAA........eeEE");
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
