//! Exchange tables, built by a simulated all-to-all.

use proptest::collection::vec;
use proptest::prelude::*;
use tensorwire_mesh::ErrorKind::*;
use tensorwire_mesh::{Error, ExchangeTable, Message, Packing, TableDraft};

use crate::{refusal, seeded};

fn finish(drafts: Vec<TableDraft>) -> Vec<Result<ExchangeTable, Error>> {
    let notices: Vec<_> = drafts.iter().map(TableDraft::notices).collect();
    let inbox = |rank: usize| Vec::from_iter(notices.iter().map(|sent| &sent[rank]));
    drafts.into_iter().enumerate().map(|(rank, draft)| draft.finish(&inbox(rank))).collect()
}

fn build(cap: usize, lists: &[Vec<Message>]) -> Vec<Result<ExchangeTable, Error>> {
    let draft = |rank: usize| TableDraft::new(rank, lists.len(), cap, lists[rank].clone());
    finish((0..lists.len()).map(draft).collect())
}

fn alone(cap: usize, lengths: &[usize]) -> ExchangeTable {
    build(cap, &[lengths.iter().map(|&n| Message::new(0, 0, n)).collect()]).remove(0).unwrap()
}

#[test]
fn buffers_fill_exactly_and_are_never_refilled() {
    for (cap, lengths, sizes) in [
        (8, &[4, 4, 8][..], &[8, 8][..]),
        (8, &[8], &[8]),
        (8, &[5, 7, 1, 3], &[5, 8, 3]),
        (8, &[0, 8, 0], &[8]),
        (0, &[0], &[0]),
        (8, &[], &[]),
        (usize::MAX, &[usize::MAX, 1], &[usize::MAX, 1]),
    ] {
        let table = alone(cap, lengths);
        assert_eq!((table.sends().buffer_sizes(), table.receives().buffer_sizes()), (sizes, sizes));
    }
}

#[test]
fn one_bad_message_fails_every_rank_alike() {
    for (message, kind) in [
        (Message::new(1, 0, 9), MessageTooLong),
        (Message::new(0, 0, 1), WrongSender),
        (Message::new(1, 3, 1), BadRank),
    ] {
        let tables = build(8, &[vec![], vec![Message::new(1, 0, 1), message], vec![]]);
        assert!(tables.iter().all(|table| *table == tables[0]));
        assert_eq!(refusal(tables[0].clone()), kind);
    }
    let caps = [(0, 8), (1, 8), (2, 9)].map(|(rank, cap)| TableDraft::new(rank, 3, cap, vec![]));
    assert!(finish(caps.into()).into_iter().all(|table| refusal(table) == Mismatch));
}

#[test]
fn a_rank_hears_only_of_its_own_messages() {
    let draft = TableDraft::new(0, 3, 8, vec![Message::new(0, 1, 1); 100]);
    assert_eq!(Vec::from_iter(draft.notices().iter().map(Vec::len)), [16, 16 + 32 * 100, 16]);
}

#[test]
fn damaged_notices_are_refused() {
    let draft = TableDraft::new(0, 1, 8, vec![Message::new(0, 0, 1)]);
    let notice = draft.notices().remove(0);
    let repeated = [&notice[..], &notice[16..]].concat();
    for bytes in [&notice[..0], &notice[..9], &notice[..24], &repeated] {
        assert_eq!(refusal(draft.clone().finish(&[bytes])), Malformed);
    }
    assert_eq!(refusal(draft.finish(&[&notice, &notice])), Mismatch);
}

#[test]
fn buffers_are_checked() {
    let table = alone(8, &[5, 7]);
    assert_eq!(table.sends().check_buffers([5, 9]), Ok(()));
    assert_eq!(refusal(table.sends().check_buffers([12])), BadBuffers);
    assert_eq!(refusal(table.sends().check_buffers([5, 6])), BadBuffers);
}

/// Checks `packing` against the job's (message, tag) list, of which `mine` picks its share.
fn check(packing: &Packing, cap: usize, job: &[(Message, usize)], mine: impl Fn(Message) -> bool) {
    let expected = job.iter().copied().enumerate().filter(|&(_, (message, _))| mine(message));
    assert!(packing.entries().iter().map(|e| (e.id(), (e.message(), e.tag()))).eq(expected));
    let mut rest = packing.entries();
    for (buffer, &size) in packing.buffer_sizes().iter().enumerate() {
        let total =
            |count: usize| rest[..count].iter().map(|e| e.message().byte_len()).sum::<usize>();
        let fitting = (1..=rest.len()).rfind(|&count| total(count) <= cap).unwrap();
        for (i, entry) in rest[..fitting].iter().enumerate() {
            assert_eq!((entry.buffer(), entry.range()), (buffer, total(i)..total(i + 1)));
        }
        assert_eq!(size, total(fitting));
        rest = &rest[fitting..];
    }
    assert!(rest.is_empty());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn tables_match_the_job_wide_list(sends in vec(vec((0..60usize, 0..=8usize), 0..9), 1..6)) {
        let list = |rank: usize| {
            sends[rank].iter().map(|&(to, bytes)| Message::new(rank, to % sends.len(), bytes)).collect()
        };
        let lists: Vec<Vec<_>> = (0..sends.len()).map(list).collect();
        let job = Vec::from_iter(lists.iter().flat_map(|list| list.iter().copied().zip(0..)));
        let tables = Vec::from_iter(build(8, &lists).into_iter().map(Result::unwrap));
        let announcements = Vec::from_iter(tables.iter().map(ExchangeTable::announcement));
        for (rank, table) in tables.iter().enumerate() {
            check(table.sends(), 8, &job, |message| message.sender() == rank);
            check(table.receives(), 8, &job, |message| message.receiver() == rank);
            prop_assert_eq!(table.job_messages(&announcements).unwrap(), lists.concat());
        }
    }
}
