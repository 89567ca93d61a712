//! One rank of a publisher, asked for the wrong things, and for the same thing many times.

use std::time::Duration;

use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{DistArray, Placement};

use crate::ErrorKind::{Damaged, OverLimit, Refused};
use crate::live::harness::{self, Sizes};
use crate::live::link::Next;
use crate::live::message::{Fetch, Part, Reply, Request};
use crate::live::server::{Server, Step};
use crate::live::store::Scratch;
use crate::protocol::{decode, encode};
use crate::{Sharded, Tile};

/// Its tensors are 0, of 4 by 4,096 bytes, and 1, a single 16-bit integer.
fn server() -> Server {
    let whole = |shape: &[u64]| DistArray::new(shape, &"x=1".parse()?, &[Placement::Replicate]);
    let tensors = [("a", DType::UInt8, &[4, 4096][..]), ("b", DType::Int16, &[])];
    let tensors =
        tensors.map(|(name, dtype, shape)| Sharded::new(name, dtype, whole(shape).unwrap()));
    let sizes = Sizes { ranks: 1, block_bytes: 256, budget: 1 << 20 };
    harness::servers(7, &tensors, [].into(), sizes).unwrap().remove(0)
}

fn publish(server: &mut Server, fill: u8) {
    let victim = server.victim();
    harness::publish(server, victim, 0, &[Tile::new(&[fill; 4 * 4096]), Tile::new(&[fill; 2])]);
}

fn part(tensor: usize, tile: usize, spans: &[[u64; 3]]) -> Part {
    Part { tensor, tile, view: decode(&encode(&spans).unwrap()).unwrap() }
}

fn all() -> Part {
    part(0, 0, &[[0, 4, 1], [0, 4096, 1]])
}

fn subscribe(lane: &[Part]) -> Request {
    Request::Subscribe { run: 7, rank: 0, lanes: vec![lane.to_vec()] }
}

fn fetch(base: Option<u64>, target: u64) -> Request {
    Request::Fetch(Fetch { ticket: 0, base, target })
}

#[test]
fn a_bad_request_is_refused_and_ends_its_session() {
    const MAX: u64 = u64::MAX;
    let rows = |span| vec![subscribe(&[part(0, 0, &[span, [0, 1, 1]])])];
    for (name, requests, kind) in [
        ("another run", vec![Request::Subscribe { run: 8, rank: 0, lanes: vec![] }], Refused),
        ("another rank", vec![Request::Subscribe { run: 7, rank: 1, lanes: vec![] }], Refused),
        ("no such tensor", vec![subscribe(&[part(2, 0, &[])])], Damaged),
        ("no such tile", vec![subscribe(&[part(1, usize::MAX, &[])])], Damaged),
        ("too few axes", vec![subscribe(&[part(0, 0, &[[0, 4, 1]])])], Damaged),
        ("too many axes", vec![subscribe(&[part(1, 0, &[[0, 1, 1]])])], Damaged),
        ("past the end", rows([0, 5, 1]), Damaged),
        ("far past it", rows([1, MAX, MAX / 2]), Damaged),
        ("no step", rows([0, 4, 0]), Damaged),
        ("no element", rows([3, 1, 1]), Damaged),
        ("an empty lane", vec![subscribe(&[])], Damaged),
        ("two types", vec![subscribe(&[all(), part(1, 0, &[])])], Damaged),
        ("too much", vec![subscribe(&vec![all(); 4097])], OverLimit),
        ("twice", vec![subscribe(&[all()]); 2], Damaged),
        ("no subscription", vec![fetch(None, 1)], Damaged),
        ("serial 0", vec![subscribe(&[all()]), fetch(None, 0)], Damaged),
        ("the future", vec![subscribe(&[all()]), fetch(None, 3)], Damaged),
        ("backwards", vec![subscribe(&[all()]), fetch(Some(MAX), 1)], Damaged),
    ] {
        let mut server = server();
        publish(&mut server, 1);
        let session = server.open();
        let outcome = requests.into_iter().try_for_each(|it| server.receive(session, it));
        assert_eq!(outcome.map_err(|error| error.kind()), Err(kind), "{name}");
        assert!(
            matches!(server.next(session), Step::Link(Next::Send(Reply::Refusal(_)))),
            "{name}"
        );
        assert!(matches!(server.next(session), Step::Link(Next::HangUp)), "{name}");
        harness::check_bounds(&server);
    }
}

#[test]
fn eight_subscribers_of_one_layout_cost_the_coding_of_one() {
    let (mut server, mut scratch) = (server(), Scratch::default());
    let sessions = [(); 8].map(|()| server.open());
    sessions.iter().for_each(|&it| server.receive(it, subscribe(&[all()])).unwrap());
    for serial in 1..5 {
        publish(&mut server, serial as u8);
        let (mut coded, mut sent) = (0, 0);
        for session in sessions {
            server.receive(session, fetch(Some(serial - 1).filter(|&it| it > 0), serial)).unwrap();
            loop {
                match server.next(session) {
                    Step::Link(Next::Send(Reply::Batch { .. })) => {}
                    Step::Work(work) => {
                        let layer = work.task.run(&mut scratch);
                        coded += server.finish(work, layer, Duration::ZERO).iter().count();
                    }
                    Step::Link(_) => break,
                }
                sent += 1;
            }
        }
        assert_eq!((coded, sent), (4, 8 * 4));
    }
}
