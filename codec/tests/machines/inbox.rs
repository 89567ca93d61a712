use std::io::{self, Read};
use std::task::Poll;

use super::*;

/// What a caller asks of an inbox.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ask {
    Item,
    Flat,
    Head,
    /// The rest of the last head's item.
    Rest,
    Block,
    Payload(usize),
    /// The next item, into a tensor of this length.
    Into(usize),
    /// The current tensor's delta, applied to [`noise`] of this length.
    Applied(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Got {
    Part(Flat),
    Bytes(Vec<u8>),
    End,
    Fault(ErrorKind),
}

/// An inbox with input that comes in pieces, and then ends.
pub(super) struct Fed<'a> {
    inbox: Inbox,
    /// Last first.
    pieces: Vec<&'a [u8]>,
    last_head: Option<Head>,
}

impl<'a> Fed<'a> {
    pub(super) fn new(mut pieces: Vec<&'a [u8]>, after: After) -> Self {
        pieces.reverse();
        Self { inbox: Inbox::default().with_after(after), pieces, last_head: None }
    }

    fn wait<T>(
        &mut self,
        buffer: &mut [u8],
        poll: impl FnMut(&mut Inbox, &mut [u8]) -> Poll<Result<T>>,
    ) -> Result<T> {
        let outcome = self.inbox.drive(buffer, poll, |slices| {
            self.pieces.pop_if(|piece| piece.is_empty());
            Poll::Ready(self.pieces.last_mut().map_or(Ok(0), |piece| piece.read_vectored(slices)))
        });
        let Poll::Ready(outcome) = outcome else { panic!("no read was pending") };
        outcome
    }

    pub(super) fn ask(&mut self, ask: Ask) -> Got {
        self.try_ask(ask).unwrap_or_else(|error| Got::Fault(error.kind()))
    }

    fn try_ask(&mut self, ask: Ask) -> Result<Got> {
        let part = match ask {
            Ask::Item => self.wait(&mut [], |inbox, _| inbox.poll_item())?.map(Flat::Item),
            Ask::Flat => self.wait(&mut [], |inbox, _| inbox.poll_flat())?,
            Ask::Head => self.wait(&mut [], |inbox, _| inbox.poll_head())?,
            Ask::Rest => {
                self.inbox.resume(self.last_head.clone().unwrap())?;
                return self.try_ask(Ask::Item);
            }
            Ask::Block => {
                self.wait(&mut [], |inbox, _| inbox.poll_block(0))?;
                return Ok(Got::Bytes(self.inbox.take_block(usize::MAX).into()));
            }
            Ask::Payload(len) => {
                let mut buffer = vec![0; len];
                self.wait(&mut buffer, Inbox::poll_payload)?;
                return Ok(Got::Bytes(buffer));
            }
            Ask::Applied(len) => {
                let next = || self.wait(&mut [], |inbox, _| inbox.poll_delta_block()).transpose();
                let (delta, mut base) =
                    (std::iter::from_fn(next).collect::<Result<Delta>>()?, noise(len));
                return delta.apply(&mut base).map(|()| Got::Bytes(base));
            }
            Ask::Into(len) => {
                let mut spare = Some(Tensor::zeroed(DType::UInt8, [len as u64])?);
                self.wait(&mut [], |inbox, _| inbox.poll_item_into(&mut spare))?.map(Flat::Item)
            }
        };
        if let Some(Flat::Head(head)) = &part {
            self.last_head = Some(head.clone());
        }
        Ok(part.map_or(Got::End, Got::Part))
    }
}

pub(super) fn whole(item: &Item) -> Got {
    Got::Part(item.clone().into())
}

pub(super) fn head(item: &Item) -> Got {
    Got::Part(item.head().into())
}

pub(super) fn check(name: &str, wire: &[u8], script: &[(Ask, Got)]) {
    for pieces in every_split(wire) {
        let (first, mut fed) = (pieces[0].len(), Fed::new(pieces, After::Nothing));
        for (step, (ask, expected)) in script.iter().enumerate() {
            assert_eq!(fed.ask(*ask), *expected, "{name}: step {step}, first {first} bytes");
        }
    }
}

#[test]
fn the_views_mix() {
    use {Ask::*, ErrorKind::*, Got::*};
    let (small, large, payload) = (tensor(3), tensor(BLOCK + 9), noise(BLOCK + 9));
    let tree = list([large.clone(), null()]);
    let wire = stream(&[small.clone(), tree.clone()]);
    let bytes = |range: std::ops::Range<usize>| Bytes(payload[range].into());
    let (first, begun) = ((Item, whole(&small)), (Head, head(&tree)));
    for (name, script) in [
        ("trees", vec![first.clone(), (Item, whole(&tree)), (Item, End), (Head, End)]),
        ("flat", vec![(Flat, whole(&small)), (Flat, head(&tree)), (Flat, whole(&large))]),
        (
            "heads alone",
            vec![(Head, head(&small)), begun.clone(), (Head, head(&large)), (Head, head(&null()))],
        ),
        (
            "the rest",
            vec![(Head, head(&small)), (Rest, whole(&small)), begun.clone(), (Rest, whole(&tree))],
        ),
        (
            "the rest twice",
            vec![first.clone(), begun.clone(), (Rest, whole(&tree)), (Rest, Fault(Misuse))],
        ),
        (
            "members",
            vec![
                first.clone(),
                begun.clone(),
                (Into(BLOCK + 9), whole(&large)),
                (Item, whole(&null())),
            ],
        ),
        (
            "a mismatch",
            vec![(Into(4), Fault(Mismatch)), (Into(4), Fault(Mismatch)), (Item, whole(&large))],
        ),
        (
            "payload in parts",
            vec![
                first,
                begun,
                (Head, head(&large)),
                (Payload(BLOCK + 10), Fault(Misuse)),
                (Payload(5), bytes(0..5)),
                (Rest, Fault(Misuse)),
                (Block, bytes(5..BLOCK)),
                (Payload(9), bytes(BLOCK..BLOCK + 9)),
                (Block, Bytes(vec![])),
                (Flat, whole(&null())),
            ],
        ),
    ] {
        check(name, &wire, &script);
    }
}

#[test]
fn a_cancel_is_told_only_to_a_caller_who_saw_a_head_of_the_item() {
    let (torn, begun, next) = (tensor(2 * BLOCK), open(Rule::List, 1), tensor(3));
    let wire = record(&[
        Call::Begin(begun.clone()),
        Call::Begin(torn.head()),
        Call::Put(noise(BLOCK)),
        Call::Cancel,
        Call::Item(next.clone()),
        Call::Finish,
    ]);
    let (seen, told) = ((Ask::Head, Got::Part(begun.into())), Got::Fault(ErrorKind::Cancelled));
    for (name, mut script) in [
        ("a tree", vec![]),
        ("the rest", vec![seen.clone(), (Ask::Rest, told.clone())]),
        ("a member", vec![seen.clone(), (Ask::Flat, told.clone())]),
        ("a spare tensor", vec![seen.clone(), (Ask::Into(2 * BLOCK), told.clone())]),
        ("a buffer", vec![seen, (Ask::Head, head(&torn)), (Ask::Payload(2 * BLOCK), told)]),
    ] {
        script.extend([(Ask::Item, whole(&next)), (Ask::Item, Got::End)]);
        check(name, &wire, &script);
    }
}

#[test]
fn a_fault_is_the_answer_to_every_later_call() {
    let good = stream(&[tensor(100)]);
    for (name, wire, items, kind) in [
        ("damage", flipped(&good, 300), 0, ErrorKind::Damaged),
        ("a cut", good[..300].into(), 0, ErrorKind::Truncated),
        ("a byte too many", [&good[..], &[0]].concat(), 1, ErrorKind::TrailingBytes),
    ] {
        let asks = [Ask::Item, Ask::Head, Ask::Flat, Ask::Block, Ask::Payload(1), Ask::Into(100)];
        let sound = vec![(Ask::Item, whole(&tensor(100))); items];
        check(name, &wire, &[sound, asks.map(|ask| (ask, Got::Fault(kind))).into()].concat());
    }
}

#[test]
fn large_blocks_land_in_place_and_nothing_after_the_stream_is_lost() {
    let (item, large) = (tensor(70_000), WriteOptions::default().with_block_bytes(32 << 10));
    let calls = [Call::Item(item.clone()), Call::Item(item.clone()), Call::Finish];
    let wire = [Recorder::new(Encoder::new(large).unwrap()).record(&calls), noise(99)].concat();
    for (turn, pieces) in
        every_split(&wire).step_by(5).chain([wire.chunks(7).collect()]).enumerate()
    {
        let after = [After::Buffered, After::Untouched][turn % 2];
        let mut fed = Fed::new(pieces, after);
        let got = [Ask::Item, Ask::Head, Ask::Payload(70_000), Ask::Item].map(|ask| fed.ask(ask));
        assert!(got == [whole(&item), head(&item), Got::Bytes(noise(70_000)), Got::End], "{turn}");
        assert!(after == After::Buffered || fed.inbox.unread().is_empty());
        fed.pieces.push(fed.inbox.unread());
        assert_eq!(Vec::from_iter(fed.pieces.into_iter().rev().flatten().copied()), noise(99));
    }
}

#[test]
fn work_that_is_half_done_admits_only_the_call_that_goes_on_with_it() {
    fn kind<T>(poll: Poll<Result<T>>) -> Option<ErrorKind> {
        if let Poll::Ready(Err(error)) = poll { Some(error.kind()) } else { None }
    }
    let wire = stream(&[list([tensor(1000)])]);
    let half_read = || {
        let mut inbox = Inbox::default();
        let read = (&wire[..500]).read_vectored(&mut inbox.destination(&mut []).unwrap());
        inbox.advance(read).unwrap();
        inbox
    };
    let (misuse, stall) = (Some(ErrorKind::Misuse), || Err(io::ErrorKind::TimedOut.into()));

    let mut inbox = half_read();
    assert!(inbox.poll_item().is_pending() && inbox.is_assembling());
    assert_eq!(
        [kind(inbox.poll_flat()), kind(inbox.poll_head()), kind(inbox.poll_block(0))],
        [misuse; 3]
    );
    assert!(inbox.advance(stall()).is_err() && inbox.poll_item().is_pending());

    let (mut inbox, mut buffer) = (half_read(), [0; 1000]);
    assert!(inbox.poll_head().is_ready() && inbox.poll_head().is_ready());
    assert!(inbox.poll_payload(&mut buffer).is_pending());
    let others =
        [kind(inbox.poll_item()), kind(inbox.poll_head()), kind(inbox.poll_payload(&mut [0; 9]))];
    assert_eq!(others, [misuse; 3]);
    assert!(inbox.advance(stall()).is_err());
    assert_eq!(kind(inbox.poll_payload(&mut buffer)), Some(ErrorKind::TimedOut));
}

/// All that an inbox makes of `wire`. Fed byte by byte, it can never take a shortcut.
fn outcome(wire: &[u8], piece: usize) -> (Vec<Item>, Option<String>) {
    let (mut inbox, mut items) = (Inbox::default(), Vec::new());
    for mut input in wire.chunks(piece) {
        loop {
            match inbox.poll_item_from(&mut input) {
                Poll::Ready(Ok(Some(item))) => items.push(item),
                Poll::Ready(end) => return (items, end.err().map(|error| error.to_string())),
                Poll::Pending => break,
            }
        }
    }
    panic!("the stream is cut")
}

#[test]
fn the_shortcut_reads_what_the_ordinary_steps_do() {
    let items = nearly_small();
    assert!(outcome(&stream(&items), usize::MAX) == (items, None));

    let wire = stream(&[tensor(3), tensor(70).with_key(Key::from("bias")), tensor(3)]);
    for at in 0..wire.len() {
        let wire = flipped(&wire, at);
        let found = outcome(&wire, usize::MAX);
        assert!(found.1.is_some() && found == outcome(&wire, 1), "byte {at}");
    }
}
