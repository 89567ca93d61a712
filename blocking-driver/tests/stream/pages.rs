//! A KV cache's pages, from pool to pool.

use tensorwire_blocking_driver::*;

/// A page is not a whole number of blocks, so pages and frames end in different places.
const PAGE: usize = 16 * 3 * 1000 * 2;

fn geometry() -> PageGeometry {
    PageGeometry::new(DType::BFloat16, 16, [3, 1000]).unwrap()
}

/// Some tokens, and zeros after them.
fn page(byte: u8, tokens: usize) -> Vec<u8> {
    [vec![byte; tokens * PAGE / 16], vec![0; PAGE - tokens * PAGE / 16]].concat()
}

/// A stream of `tables`, from a pool of 40 pages that are each filled with 100 plus their id.
fn wire(tables: &[PageTable]) -> Vec<u8> {
    let pool = (100..140).map(|byte| vec![byte; PAGE]).collect::<Vec<_>>().concat();
    let mut writer = Writer::new(Vec::new());
    for table in tables {
        writer.write_pages("keys", &geometry(), &pool, table).unwrap();
    }
    writer.finish().unwrap();
    writer.into_inner()
}

#[test]
fn only_the_listed_pages_travel_and_only_free_ones_change() {
    let empty = PageTable::new([], []);
    let wire = wire(&[PageTable::new([40, 17], [31, 2, 9, 31, 20]), empty.clone()]);
    assert!((4 * PAGE..4 * PAGE + 2000).contains(&wire.len()), "{}", wire.len());

    let (mut reader, mut pool) = (Reader::new(&wire[..]), vec![0; 6 * PAGE]);
    let mut read = || reader.read_pages_into(&geometry(), &mut pool, &[5, 0, 3, 1, 2]).unwrap();
    let (head, table) = read().unwrap();
    assert_eq!(head.key(), Some(&"keys".into()));
    assert_eq!(table, PageTable::new([40, 17], [5, 0, 3, 5, 1]));
    assert_eq!(read().unwrap().1, empty);
    assert_eq!(read(), None);
    let pages = [(102, 16), (120, 1), (0, 0), (109, 8), (0, 0), (131, 16)];
    assert!(pool == pages.map(|(byte, tokens)| page(byte, tokens)).concat());
}

#[test]
fn pages_that_do_not_fit_are_refused_and_the_stream_goes_on() {
    let wire = wire(&[PageTable::new([32], [1, 2]), PageTable::new([1], [3])]);
    let (mut reader, mut pool) = (Reader::new(&wire[..]), vec![0; PAGE]);
    let error = reader.read_pages_into(&geometry(), &mut pool, &[0]).unwrap_err();
    assert_eq!((error.kind(), error.path().unwrap().name()), (ErrorKind::Mismatch, "keys".into()));
    assert!(pool == vec![0; PAGE]);
    reader.read_pages_into(&geometry(), &mut pool, &[0]).unwrap().unwrap();
    assert!(pool == page(103, 1));
}

#[test]
fn a_damaged_page_is_an_error() {
    let mut wire = wire(&[PageTable::new([64], [1, 2, 3, 4])]);
    wire[3 * PAGE + PAGE / 2] ^= 1;
    let mut pool = vec![0; 4 * PAGE];
    let read = Reader::new(&wire[..]).read_pages_into(&geometry(), &mut pool, &[0, 1, 2, 3]);
    assert_eq!(read.unwrap_err().kind(), ErrorKind::Damaged);
}
