//! Random access gives what the blocking driver's does, with requests overlapped.

use std::io::{self, Cursor};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use tensorwire_async_driver::{
    Archive, AsyncReadAt, AxisSlice, DType, ErrorKind, Item, Pace, Tensor, WriteOptions,
};
use tensorwire_blocking_driver::{self as blocking, ReadAt};

use crate::samples::{encode, noise, sample};

/// Answers later requests sooner.
#[derive(Default)]
struct Slow {
    wire: Vec<u8>,
    in_flight: AtomicUsize,
    most: AtomicUsize,
}

impl AsyncReadAt for Slow {
    async fn byte_len(&self) -> io::Result<u64> {
        self.wire.byte_len()
    }

    async fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let others = self.in_flight.fetch_add(1, Relaxed);
        self.most.fetch_max(others + 1, Relaxed);
        for _ in others..5 {
            tokio::task::yield_now().await;
        }
        self.in_flight.fetch_sub(1, Relaxed);
        self.wire.read_exact_at(buffer, offset)
    }

    fn pace(&self) -> Pace {
        Pace::REMOTE.with_request_bytes(300_000).with_in_flight(3)
    }
}

fn stored() -> (Vec<Item>, Vec<u8>) {
    let table = Tensor::copy_from(DType::UInt8, [2000, 1000], &noise(2_000_000, 1)).unwrap();
    let items = [sample(1), vec![Item::keyed("table", table)]].concat();
    let wire = encode(&items, WriteOptions::default().with_index(true));
    (items, wire)
}

async fn check(source: impl AsyncReadAt) {
    let ((items, wire), ours) = (stored(), Archive::new(source).await.unwrap());
    let theirs = blocking::Archive::new(wire).unwrap();
    assert_eq!((ours.preamble(), ours.summary()), (theirs.preamble(), theirs.summary()));
    assert!(ours.load().await.unwrap() == items);
    let entries = ours.entries().await.unwrap();
    assert_eq!(entries.len(), theirs.entries().count());
    for (listed, item) in entries.iter().zip(items.iter().flat_map(Item::walk)) {
        let entry = ours.entry(listed.path()).await.unwrap();
        assert!(ours.read(&entry).await.unwrap() == *item);
        assert_eq!(ours.descendants(&entry).await.unwrap().len(), item.walk().count() - 1);
        assert_eq!(
            ours.members(&entry).await.unwrap().len(),
            theirs.members(&entry).unwrap().len()
        );
    }
    let (table, values) = (ours.entry_by_name("table").await.unwrap(), noise(2_000_000, 1));
    let axes = [AxisSlice::from(7..).with_step(300), (10..20).into()];
    let (part, mut buffer) = (theirs.read_slice(&table, &axes).unwrap(), vec![0; values.len()]);
    assert_eq!(ours.read_slice(&table, &axes).await.unwrap(), part);
    ours.read_slice_into(&table, &axes, &mut buffer[..70]).await.unwrap();
    assert_eq!(buffer[..70], *part.values());
    let (first, second) = buffer[..2000].split_at_mut(1000);
    ours.read_ranges(vec![(&table, 0, first), (&table, 1000, second)]).await.unwrap();
    ours.read_range(&table, 2000, &mut buffer[2000..3000]).await.unwrap();
    assert_eq!(buffer[..3000], values[..3000]);
    ours.read_into(&table, &mut buffer).await.unwrap();
    assert!(buffer == values);
}

#[tokio::test]
async fn every_call_agrees_with_the_blocking_driver_and_can_be_spawned() {
    let slow = std::sync::Arc::new(Slow { wire: stored().1, ..Slow::default() });
    tokio::spawn(check(slow.clone())).await.unwrap();
    assert_eq!(slow.most.load(Relaxed), 3);
    tokio::spawn(check(tokio::sync::Mutex::new(Cursor::new(stored().1)))).await.unwrap();
}

#[tokio::test]
async fn a_dropped_call_changes_nothing_and_damage_costs_one_item() {
    let (items, mut wire) = stored();
    wire[1_000_000] ^= 1;
    let archive = Archive::new(Slow { wire, ..Slow::default() }).await.unwrap();
    let entries = archive.entries().await.unwrap();
    assert!(archive.read(&entries[0]).now_or_never().is_none());
    assert_eq!(archive.read(&entries[0]).await.unwrap(), items[0]);
    let error = archive.load().await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(&["table"].into())));
}
