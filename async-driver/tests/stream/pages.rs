//! A KV cache's pages, from one pool into another.

use tensorwire_async_driver::*;
use tensorwire_blocking_driver as blocking;

use crate::samples::{noise, small_frames};
use crate::support::{Halting, complete, poll_once, retry};

const PAGE: usize = 3000;
const FREE: [u64; 4] = [4, 0, 2, 1];

/// Two sequences that share a page, sent twice.
fn sent() -> (PageGeometry, Vec<u8>) {
    let geometry = PageGeometry::new(DType::UInt8, 3, [1000]).unwrap();
    let (pool, table) = (noise(8 * PAGE, 1), PageTable::new([5, 4], [7, 2, 7, 3]));
    let mut ours = Writer::with_options(Halting::new(&[], 100), small_frames()).unwrap();
    let mut theirs = blocking::Writer::with_options(Vec::new(), small_frames()).unwrap();
    for key in ["k", "v"] {
        complete(ours.write_pages(key, &geometry, &pool, &table)).unwrap();
        theirs.write_pages(key, &geometry, &pool, &table).unwrap();
    }
    assert_eq!(complete(ours.finish()).unwrap(), theirs.finish().unwrap());
    assert!(ours.get_ref().wire == *theirs.get_ref());
    (geometry, theirs.into_inner())
}

#[test]
fn pages_land_as_the_blocking_driver_puts_them_though_every_await_is_cancelled() {
    let (geometry, wire) = sent();
    let (mut ours, mut theirs) =
        (Reader::new(Halting::new(&wire, 7)), blocking::Reader::new(&wire[..]));
    for arrives in [true, true, false] {
        let [mut pool, mut expected] = [vec![0; 5 * PAGE], vec![0; 5 * PAGE]];
        let read = retry(|| poll_once(ours.read_pages_into(&geometry, &mut pool, &FREE))).unwrap();
        assert_eq!(read, theirs.read_pages_into(&geometry, &mut expected, &FREE).unwrap());
        assert!(read.is_some() == arrives && pool == expected);
    }
}

#[test]
fn a_tensor_goes_to_one_set_of_pages_or_to_none() {
    let (geometry, wire) = sent();
    let (mut reader, mut pool) = (Reader::new(Halting::new(&wire, 1000)), vec![0; 5 * PAGE]);
    let too_few = complete(reader.read_pages_into(&geometry, &mut pool, &FREE[..2]));
    assert_eq!(too_few.unwrap_err().kind(), ErrorKind::Mismatch);
    assert_eq!(pool, [0; 5 * PAGE]);

    while pool == [0; 5 * PAGE] {
        assert!(poll_once(reader.read_pages_into(&geometry, &mut pool, &FREE)).is_pending());
    }
    let elsewhere = complete(reader.read_pages_into(&geometry, &mut pool, &[0, 1, 2]));
    assert_eq!(elsewhere.unwrap_err().kind(), ErrorKind::Misuse);
    let (head, table) =
        complete(reader.read_pages_into(&geometry, &mut pool, &FREE)).unwrap().unwrap();
    assert_eq!((head.key(), table.page_ids()), (Some(&"v".into()), &[4, 0, 4, 2][..]));
}
