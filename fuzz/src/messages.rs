//! The small parsers: what peers say to each other, a checkpoint's manifest, and what users type.

use std::io::{self, Read, Write};

use tensorwire_blocking_driver::net::{NetOptions, Side, handshake};
use tensorwire_checkpoint::{Catalog, Manifest, SavePlan, State};
use tensorwire_codec::strided::Tile;
use tensorwire_codec::{DType, Head, TensorSpec};
use tensorwire_exchange::fuzzing;
use tensorwire_mesh::{DistArray, MeshShape, Message, Placement, TableDraft};

use crate::formats::show;
use crate::{sketch, small_limits};

/// A byte that chooses a parser, and its input.
pub fn messages(input: &[u8]) {
    const PARSERS: &[fn(&[u8])] = &[greeting, mesh, placements, notice, rank, manifest];
    if let Some((&choice, rest)) = input.split_first() {
        PARSERS[usize::from(choice) % PARSERS.len()](rest);
    }
}

/// A peer that does not hold the secret is never let in.
fn greeting(input: &[u8]) {
    let options = NetOptions::default().with_secret("secret");
    for side in [Side::Dialer, Side::Listener] {
        handshake(&mut Peer(input), side, &options).expect_err("a stranger was accepted");
    }
}

fn mesh(input: &[u8]) {
    if let Ok(shape) = String::from_utf8_lossy(input).parse::<MeshShape>() {
        assert_eq!(shape.to_string().parse::<MeshShape>().unwrap(), shape);
        let last = shape.size() - 1;
        assert_eq!(shape.rank(&shape.coords(last).unwrap()).unwrap(), last);
    }
}

fn placements(input: &[u8]) {
    if let Ok(list) = Placement::parse_list(&String::from_utf8_lossy(input)) {
        let texts: Vec<_> = list.iter().map(Placement::to_string).collect();
        assert_eq!(Placement::parse_list(&texts.join(",")).unwrap(), list);
    }
}

/// What rank 0 sends to rank 1 while they build an exchange table.
fn notice(input: &[u8]) {
    let draft = TableDraft::new(1, 2, 64, vec![Message::new(1, 0, 8)]);
    let own = draft.notices().remove(1);
    match draft.finish(&[input, &own]) {
        Ok(table) => show(table.job_messages(&[&input[16..], &table.announcement()])),
        refusal => show(refusal),
    }
}

/// What ranks tell each other when they join, fail, make a collective call or plan a reshard.
fn rank(input: &[u8]) {
    show(fuzzing::card(input));
    show(fuzzing::failure(input));
    show(fuzzing::note(input));
    show(fuzzing::catalog(input, true));
    show(fuzzing::catalog(input, false));
    save(input);
}

/// What rank 1 tells rank 0 of a save, which is then planned and written.
fn save(input: &[u8]) {
    let head = Head::keyed("w", TensorSpec::new(DType::UInt8, [2]).unwrap());
    let halves = DistArray::new(&[2], &"x=2".parse().unwrap(), &[Placement::Shard(0)]).unwrap();
    let state = [State::sharded(head, halves, [Tile::new(&[7])])];
    let Ok(theirs) = borsh::from_slice(input) else { return };
    let all = Catalog::new(&state, &[0]).unwrap().merge(theirs, |rank| rank);
    let Ok(plan) = all.and_then(|all| SavePlan::new(all, 2, |rank| rank)) else { return };
    show(plan.share(0, &state).and_then(|share| share.write(|_| Ok(()))));
}

fn manifest(input: &[u8]) {
    let manifest = Manifest::parse(&sketch::seal(input), small_limits());
    if let Ok(manifest) = &manifest {
        let items = (0..).map_while(|number| manifest.item(number));
        for stored in items.flat_map(|listed| listed.stored().unwrap()) {
            assert!(stored.rank() < manifest.seals().len(), "{:?} has no file", stored.key());
        }
    }
    show(manifest.map(drop));
}

/// A peer that says these bytes, whatever it is told.
struct Peer<'a>(&'a [u8]);

impl Read for Peer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Peer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
