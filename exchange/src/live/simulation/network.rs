//! Links that are slow, hold few frames, flip bits and break.

use std::collections::VecDeque;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use fastrand::Rng;

use super::Seen;
use super::trainers::Trainers;
use super::worker::Worker;
use crate::Result;
use crate::error::error;
use crate::live::client::Client;
use crate::live::link::{Next, read_frame, write_frame};
use crate::live::message::Reply;
use crate::live::server::{Step, Work};

/// The frames that a link holds before its writer has to wait.
const WINDOW: usize = 2;

#[derive(Default)]
pub(super) struct Network {
    links: Vec<Link>,
}

pub(super) struct Link {
    worker: usize,
    member: usize,
    id: u64,
    trainer: usize,
    /// `None` while it is being dialled.
    session: Option<u64>,
    work: Option<Work>,
    requests: VecDeque<Vec<u8>>,
    replies: VecDeque<Vec<u8>>,
}

impl Network {
    pub(super) fn tick(
        &mut self,
        rng: &mut Rng,
        mut trainers: Option<&mut Trainers>,
        workers: &mut [Worker],
        is_lossy: bool,
        seen: &mut Seen,
    ) {
        for (worker, it) in workers.iter_mut().enumerate() {
            for (member, rank) in it.ranks.iter_mut().enumerate() {
                self.links.extend(rank.client.take_dials().into_iter().map(|dial| Link {
                    worker,
                    member,
                    id: dial.link,
                    trainer: dial.address.parse().unwrap(),
                    session: None,
                    work: None,
                    requests: VecDeque::new(),
                    replies: VecDeque::new(),
                }));
            }
        }
        self.links.retain_mut(|link| {
            let rank = &mut workers[link.worker].ranks[link.member];
            if rng.u32(..rank.slowness) > 0 {
                return true;
            }
            let mut noise = is_lossy.then(|| rng.fork());
            let outcome = link.tick(&mut rank.client, trainers.as_deref_mut(), &mut noise, seen);
            let ended = outcome.map_err(|error| rank.client.lost(link.id, error));
            ended.map_err(|()| link.hang_up(trainers.as_deref_mut())).is_ok()
        });
    }

    pub(super) fn cut(
        &mut self,
        workers: &mut [Worker],
        mut trainers: Option<&mut Trainers>,
        pick: impl FnMut(&mut Link) -> bool,
    ) {
        for mut link in self.links.extract_if(.., pick) {
            workers[link.worker].ranks[link.member]
                .client
                .lost(link.id, error!(Disconnected, "cut"));
            link.hang_up(trainers.as_deref_mut());
        }
    }

    /// Ends the links of a worker that was killed.
    pub(super) fn forget(&mut self, worker: usize, mut trainers: Option<&mut Trainers>) {
        for mut link in self.links.extract_if(.., |link| link.worker == worker) {
            link.hang_up(trainers.as_deref_mut());
        }
    }
}

impl Link {
    fn tick(
        &mut self,
        client: &mut Client,
        trainers: Option<&mut Trainers>,
        noise: &mut Option<Rng>,
        seen: &mut Seen,
    ) -> Result<()> {
        let trainers = trainers.filter(|it| !it.is_closed || self.session.is_some());
        let rank = trainers.and_then(|trainers| trainers.ranks.get_mut(self.trainer));
        let rank = rank.ok_or_else(|| error!(Disconnected, "no one listens"))?;
        let session = *self.session.get_or_insert_with(|| {
            client.opened(self.id, Duration::ZERO);
            rank.server.open()
        });
        if let Some(reply) = take(&mut self.replies, noise, seen)? {
            seen.gone += usize::from(matches!(reply, Reply::Gone { .. }));
            let is_refusal = matches!(reply, Reply::Refusal(_));
            client
                .receive(self.id, reply, Duration::ZERO)
                .inspect_err(|it| assert!(is_refusal, "{it}"))?;
        }
        if let Some(request) = take(&mut self.requests, noise, seen)? {
            // A subscriber may still take a restarted rank for the old one, and nothing else.
            let outcome = rank.server.receive(session, request);
            assert!(outcome.is_ok() || noise.is_some(), "{outcome:?}");
        }
        match client.next(self.id) {
            Next::Send(request) => put(&mut self.requests, &request),
            Next::Idle => {}
            Next::HangUp => return Err(error!(Disconnected, "it has hung up")),
        }
        if let Some(work) = self.work.take() {
            put(&mut self.replies, &rank.finish(work).unwrap());
        } else if self.replies.len() < WINDOW {
            match rank.server.next(session) {
                Step::Work(work) => self.work = Some(work),
                Step::Link(Next::Send(reply)) => put(&mut self.replies, &reply),
                Step::Link(_) => {}
            }
        }
        Ok(())
    }

    fn hang_up(&mut self, trainers: Option<&mut Trainers>) {
        if let (Some(session), Some(trainers)) = (self.session, trainers) {
            let rank = &mut trainers.ranks[self.trainer];
            self.work.take().map(|work| rank.finish(work));
            rank.server.hang_up(session);
        }
    }
}

fn put(queue: &mut VecDeque<Vec<u8>>, message: &impl BorshSerialize) {
    let mut frame = Vec::new();
    write_frame(Some(message), &mut frame).unwrap();
    queue.push_back(frame);
}

fn take<M: BorshDeserialize>(
    queue: &mut VecDeque<Vec<u8>>,
    noise: &mut Option<Rng>,
    seen: &mut Seen,
) -> Result<Option<M>> {
    let Some(mut frame) = queue.pop_front() else { return Ok(None) };
    if let Some(rng) = noise
        && rng.u32(..200) == 0
    {
        let at = rng.usize(..frame.len());
        frame[at] ^= 1 << rng.u32(..8);
        seen.damaged += 1;
    }
    read_frame(&mut &frame[..], 1 << 20, &mut Vec::new())
}
