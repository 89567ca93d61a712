//! Each end of the protocol against a peer that says any bytes.

use std::time::Duration;

use borsh::BorshDeserialize;
use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{DistArray, Placement};

use super::Staged;
use super::client::Client;
use super::harness::{self, Sizes};
use super::link::{Next, Terms, read_frame};
use super::message::{Layer, Reply, Request};
use super::plan::Wishes;
use super::server::{Server, Step};
use super::stage::Stage;
use super::store::{Scratch, Task};
use crate::protocol::encode;
use crate::{Result, Sharded, Tile, TileMut};

const SIZES: Sizes = Sizes { ranks: 1, block_bytes: 20, budget: 2000 };
const TILE_BYTES: [usize; 2] = [16 * 12 * 2, 5];

/// One step of a script for a publisher.
#[derive(borsh::BorshSerialize, BorshDeserialize)]
enum Move {
    /// A request of one of four subscribers.
    Ask(u8, Request),
    /// That subscriber reads so many replies.
    Read(u8, u8),
    HangUp(u8),
    /// A version in which this byte has changed.
    Publish(u8),
    WorkAhead,
}

struct Trainer {
    server: Server,
    tiles: [Vec<u8>; 2],
    sessions: [u64; 4],
    run: fn(&Task) -> Layer,
}

/// Plays a script of requests and publications to a publisher, which must stay within its bounds.
pub fn live_requests(mut script: &[u8]) -> Result<()> {
    _ = Terms::from_greeting(script);
    _ = read_frame::<Request>(&mut { script }, 1 << 12, &mut Vec::new());
    let mut trainer = Trainer::new(harness::run_plainly)?;
    while let Ok(next) = Move::deserialize(&mut script) {
        trainer.play(next);
    }
    Ok(())
}

/// Plays replies to a subscriber, which applies what it stages: wholly, or not at all.
pub fn live_replies(mut replies: &[u8]) -> Result<()> {
    let (mut client, mut tiles) = (client()?, TILE_BYTES.map(|len| vec![0; len]));
    let mut link = 0;
    while let Ok(reply) = Reply::deserialize(&mut replies) {
        for dial in client.take_dials() {
            link = if dial.address == "first" { dial.link } else { link };
            client.opened(dial.link, Duration::ZERO);
        }
        if let Err(error) = client.receive(link, reply, Duration::ZERO) {
            client.lost(link, error);
        }
        let newest = |stage: &Stage| Staged::new(stage, stage.tally().choice()?);
        let Some(staged) = client.stage().and_then(newest) else { continue };
        let before = tiles.clone();
        let mut lent = tiles.each_mut().map(|tile| TileMut::new(tile));
        if let Ok(Some(checked)) = staged.check(&mut lent) {
            checked.write().expect("what is checked can be written");
            client.note_applied(staged.plan.run, staged.offer.serial);
        } else {
            assert_eq!(tiles, before);
            client.distrust();
        }
    }
    Ok(())
}

/// An honest script for [`live_requests`], and the replies to it for [`live_replies`].
pub fn live_seeds() -> Result<[Vec<u8>; 2]> {
    let (mut trainer, mut client, mut seeds) = (
        Trainer::new(|task| task.run(&mut Scratch::default()))?,
        client()?,
        [Vec::new(), Vec::new()],
    );
    let link = client.take_dials()[0].link;
    client.opened(link, Duration::ZERO);
    for round in 0..12 {
        let mut moves = Vec::new();
        while let Next::Send(request) = client.next(link) {
            moves.push(Move::Ask(0, request));
        }
        moves.extend((round % 3 == 0).then_some(Move::Publish(round * 20)));
        for next in moves.into_iter().chain([Move::WorkAhead, Move::Read(0, 9)]) {
            seeds[0].extend(encode(&next)?);
            for reply in trainer.play(next) {
                seeds[1].extend(encode(&reply)?);
                client.receive(link, reply, Duration::ZERO)?;
            }
        }
    }
    Ok(seeds)
}

impl Trainer {
    fn new(run: fn(&Task) -> Layer) -> Result<Self> {
        let mut server = harness::servers(1, &tensors()?, [].into(), SIZES)?.remove(0);
        let sessions = [(); 4].map(|()| server.open());
        let tiles = TILE_BYTES.map(|len| (0..len).map(|at| (at % 7) as u8).collect());
        Ok(Self { server, tiles, sessions, run })
    }

    fn play(&mut self, next: Move) -> Vec<Reply> {
        let Self { server, tiles, sessions, run } = self;
        let mut replies = Vec::new();
        match next {
            Move::Ask(who, request) => _ = server.receive(sessions[usize::from(who % 4)], request),
            Move::Read(who, count) => {
                for _ in 0..count % 16 {
                    match server.next(sessions[usize::from(who % 4)]) {
                        Step::Link(Next::Send(reply)) => replies.push(reply),
                        Step::Link(_) => break,
                        Step::Work(work) => {
                            let layer = run(&work.task);
                            replies.extend(server.finish(work, layer, Duration::ZERO));
                        }
                    }
                }
            }
            Move::HangUp(who) => {
                let session = &mut sessions[usize::from(who % 4)];
                server.hang_up(*session);
                *session = server.open();
            }
            Move::Publish(at) => {
                tiles[0][usize::from(at)] ^= 1;
                let (victim, version) = (server.victim(), server.store().newest());
                harness::publish(
                    server,
                    victim,
                    version,
                    &tiles.each_ref().map(|it| Tile::new(it)),
                );
            }
            Move::WorkAhead => {
                if let Some(work) = server.work_ahead() {
                    let layer = run(&work.task);
                    server.finish(work, layer, Duration::ZERO);
                }
            }
        }
        harness::check_bounds(server);
        replies
    }
}

fn tensors() -> Result<Vec<Sharded>> {
    let whole = |shape: &[u64]| DistArray::new(shape, &"x=1".parse()?, &[Placement::Replicate]);
    Ok(vec![
        Sharded::new("w", DType::BFloat16, whole(&[16, 12])?),
        Sharded::new("b", DType::UInt8, whole(&[5])?),
    ])
}

fn client() -> Result<Client> {
    Ok(Client::new(
        "first".into(),
        Wishes { rank: 0, targets: Some(tensors()?), twins: Vec::new() },
    ))
}
