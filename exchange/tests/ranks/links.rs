//! Links whose bytes a test watches or spoils on their way.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use tensorwire_exchange::mesh::Message;
use tensorwire_exchange::{ErrorKind, Job, JoinOptions, Reshard, SparseExchange};

use crate::arrays::{contents, placed, tensor, tiles, tiles_mut};
use crate::launch::{side_by_side, sockets};

/// Sees the sender, the receiver, the offset and the bytes of each write, and may change them.
type Tap = Arc<dyn Fn(usize, usize, usize, &mut [u8]) + Send + Sync>;

struct Tapped {
    socket: UnixStream,
    ends: (usize, usize),
    offset: usize,
    tap: Tap,
}

impl Write for Tapped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut bytes = bytes.to_vec();
        (self.tap)(self.ends.0, self.ends.1, self.offset, &mut bytes);
        self.offset += bytes.len();
        self.socket.write_all(&bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn tapped_job(size: usize, tap: Tap, rank_main: impl Fn(&Job) + Sync) {
    side_by_side(sockets(size).into_iter().enumerate(), |(rank, ends)| {
        let streams = ends.into_iter().map(|(peer, socket)| {
            let source = socket.try_clone().unwrap();
            (peer, source, Tapped { socket, ends: (rank, peer), offset: 0, tap: tap.clone() })
        });
        rank_main(&JoinOptions::new(rank, size).join_streams(streams).unwrap());
    });
}

#[test]
fn a_flipped_bit_spoils_no_staged_destination_and_is_owned_up_to_in_place() {
    for in_place in [false, true] {
        // In the second of three tensors of a megabyte, on its way from rank 0 to rank 1.
        let flip = |from, to, offset, bytes: &mut [u8]| {
            let at = 1_500_000usize.checked_sub(offset).filter(|_| (from, to) == (0, 1));
            at.and_then(|at| bytes.get_mut(at)).into_iter().for_each(|byte| *byte ^= 4);
        };
        tapped_job(3, Arc::new(flip), |job| {
            let all = |mesh, first| {
                ["a", "b", "c"]
                    .map(|name| tensor(name, placed(&[250_000], mesh, first, "replicate")))
            };
            let (from, to, rank) = (all("x=1", 0), all("x=2", 1), job.rank());
            let mut plan = Reshard::new(job, &from, &to).unwrap();
            let (source, old) = (contents(&from, rank, 1), contents(&to, rank, 0));
            let mut held = old.clone();
            let update = if in_place { Reshard::update_in_place } else { Reshard::update };
            let error =
                update(&mut plan, 1, &tiles(&source), &mut tiles_mut(&mut held)).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Damaged, Some(0)), "{error}");

            let changed = to.iter().zip(held.iter().zip(&old)).filter(|(_, (now, old))| now != old);
            let changed: Vec<_> = changed.map(|(tensor, _)| tensor.name()).collect();
            assert!(changed.iter().all(|name| error.dirty().iter().any(|dirty| dirty == name)));
            if rank == 1 || !in_place {
                assert_eq!(error.dirty(), if in_place { &["a", "b"][..] } else { &[] });
            }
            assert_eq!(plan.version(), None);
        });
    }
}

#[test]
fn a_window_of_one_sends_to_one_rank_at_a_time_in_the_order_listed() {
    let receivers = Arc::new(Mutex::new(Vec::new()));
    let noted = receivers.clone();
    let note = move |from, to, _, bytes: &mut [u8]| {
        if from == 0 && bytes.len() > 100_000 {
            noted.lock().unwrap().push(to);
        }
    };
    tapped_job(4, Arc::new(note), |job| {
        let mut sends = Vec::from([3, 1, 2].map(|to| Message::new(0, to, 8 << 20)));
        sends.retain(|_| job.rank() == 0);
        let exchange = SparseExchange::new(job, &sends, 8 << 20).unwrap().with_window(1);
        let mut received = vec![vec![0; 8 << 20]; usize::from(job.rank() > 0)];
        exchange.run(&vec![vec![1; 8 << 20]; sends.len()], &mut received).unwrap();
    });
    let mut receivers = receivers.lock().unwrap();
    receivers.dedup();
    assert_eq!(*receivers, [3, 1, 2]);
}
