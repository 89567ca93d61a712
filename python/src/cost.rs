//! What an item costs as Python objects, so that `max_item_bytes` holds for those too.
//!
//! The figures are upper bounds for CPython on 64 bits, with NumPy or PyTorch.

use tensorwire_blocking_driver::{
    Body, Budget, DType, Head, Item, Key, Limits, Outline, Result, Value, check_headroom,
};

/// A node, the object that it becomes, and their places in lists and in a dict.
const MEMBER: u64 = 768;
/// An array or tensor, and the objects that lend it our memory.
const TENSOR: u64 = 1024;

/// Refuses a whole item whose objects would pass the limits, or the memory that is left.
pub(crate) fn check_item(item: &Item, limits: Limits) -> Result<()> {
    let mut budget = Budget::new(limits);
    budget.charge_item(item)?;
    let cost = item.walk().map(|part| match part.body() {
        Body::Value(value) => of_member(part) + of_value(value),
        Body::Tensor(_) => of_member(part) + TENSOR,
        _ => of_member(part),
    });
    spend(&mut budget, cost.sum())
}

/// Counts the objects for one head of a tree that Python builds itself.
pub(crate) fn charge_head(head: &Head, budget: &mut Budget) -> Result<()> {
    let body = match head.body() {
        Outline::Value(value) => of_value(value),
        Outline::Tensor(_) => TENSOR,
        _ => 0,
    };
    spend(budget, of_member(head) + body)
}

fn spend(budget: &mut Budget, bytes: u64) -> Result<()> {
    budget.spend(bytes).and_then(|()| check_headroom(bytes))
}

fn of_member<B>(item: &Item<B>) -> u64 {
    let attributes = item.attributes().iter().map(|(name, value)| of_text(name) + of_value(value));
    MEMBER + item.key().and_then(Key::as_str).map_or(0, of_text) + attributes.sum::<u64>()
}

fn of_value(value: &Value) -> u64 {
    match value {
        Value::String(text) => of_text(text),
        Value::Numbers(numbers) => {
            let object = match numbers.dtype() {
                // These are made once, when Python starts.
                DType::Bool | DType::UInt8 => 0,
                DType::Int64 | DType::UInt64 => 48,
                _ => 32,
            };
            numbers.len() as u64 * (size_of::<usize>() as u64 + object)
        }
        other => other.payload().len() as u64,
    }
}

/// Every character of a `str` is as wide as its widest.
fn of_text(text: &str) -> u64 {
    (if text.is_ascii() { text.len() } else { 4 * text.chars().count() }) as u64
}
