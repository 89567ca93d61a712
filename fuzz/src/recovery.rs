//! Recovery, held to the result of the streaming decoder.

use tensorwire_blocking_driver::{Item, Limits, Recovery, Tensor, WriteOptions, Writer};

use crate::reference::{self, Reading};
use crate::small_limits;

/// Checks that what is saved of `wire` is a valid stream, and all of a sound one. Returns its items.
pub(crate) fn agree(wire: &[u8], expected: &Reading) -> Vec<Item> {
    let recovery = match Recovery::with_limits(wire, small_limits()) {
        Ok(recovery) => recovery,
        Err(error) if expected.end.is_ok() => panic!("a sound stream is refused: {error}"),
        Err(_) => return Vec::new(),
    };
    assert_eq!(
        recovery.is_sound(),
        expected.end.is_ok(),
        "{:?}",
        (recovery.faults(), expected.end)
    );
    // A claimed count can ask for 65,536 nulls, which would take most of a fuzzer's time.
    if recovery.lost().len() > 1000 {
        return Vec::new();
    }
    let options = WriteOptions::default().with_preamble(recovery.preamble().clone());
    let mut writer = Writer::with_options(Vec::new(), options).unwrap();
    writer.write_recovered(&recovery).and_then(|()| writer.finish()).expect("the plan is valid");
    let saved = reference::decode_whole(&writer.into_inner(), Limits::default());
    saved.end.expect("what is saved can be read");
    if recovery.is_sound() {
        assert!(recovery.lost().is_empty());
        assert_eq!(saved.preamble, expected.preamble);
        reference::assert_same_but_for_ties(&saved.items, &expected.items);
    }
    saved.items
}

/// Every tensor that was `saved` after some damage is one of the `original`'s.
pub(crate) fn check_no_wrong_tensor(saved: &[Item], original: &Reading) {
    fn tensors(items: &[Item]) -> impl Iterator<Item = &Tensor> {
        items.iter().flat_map(Item::walk).filter_map(Item::as_tensor)
    }
    // If the damage hits a cancel, nothing says that the item before it was withdrawn.
    if !original.has_cancel {
        assert!(tensors(saved).all(|tensor| tensors(&original.items).any(|known| known == tensor)));
    }
}
