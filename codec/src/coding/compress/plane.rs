//! One plane of a tile: a chain of steps, and then the values that are left, raw or as runs.

use std::mem::swap;

use arrayvec::ArrayVec;

use super::buffer::Buffer;
use super::plan::Plan;
use super::step::Step;
use crate::coding::error::{CodingError, Result, require};
use crate::coding::input::Input;
use crate::coding::kernels::{Ahead, Kernels, SLACK};

pub(super) const MAX_STEPS: usize = 32;
/// Shorter runs, on average, are slow to write and gain little over a step.
pub(super) const MIN_RUN: usize = 16;

const RAW: u8 = 0;
const RUNS: u8 = 1;
const FIELD: u8 = 2;
const ONE: u8 = 3;
const THREE: u8 = 4;

pub(super) struct PlaneCoder {
    kernels: &'static dyn Kernels,
    /// The values that the last step passed on, and room for those that the next will.
    rest: Buffer,
    spare: Buffer,
    codes: Buffer,
    run_ends: Vec<u32>,
}

impl PlaneCoder {
    pub(super) fn new(kernels: &'static dyn Kernels) -> Self {
        let [rest, spare, codes] = Default::default();
        Self { kernels, rest, spare, codes, run_ends: Vec::new() }
    }

    /// Appends the first `count` values of `plane`, which has [`SLACK`] after them.
    pub(super) fn encode(
        &mut self,
        plan: &Plan,
        plane: &[u8],
        count: usize,
        ahead: &mut Ahead,
        stored: &mut Vec<u8>,
    ) {
        let Self { kernels, rest, spare, codes, run_ends } = self;
        let mut runs = |values: &[u8], limit, stored: &mut Vec<u8>| {
            write_runs(*kernels, values, limit, run_ends, stored)
        };
        // A tile of padding or of untouched rows may lie among others that have no runs.
        let starts_with_run =
            plane[..count.min(2 * MIN_RUN)].iter().all(|&value| value == plane[0]);
        if (plan.may_have_runs || starts_with_run)
            && runs(&plane[..count], plan.expected(count), stored)
        {
            return;
        }
        let (start, mut left, mut values) = (stored.len(), count, plane);
        for &step in &plan.steps {
            let stride = step.stride(left);
            let codes = codes.first(stride + SLACK);
            codes.fill(0);
            let passed = kernels.take(step, values, left, codes, spare.first(left + SLACK), ahead);
            match step {
                Step::Field(mask) => stored.extend([FIELD, mask]),
                // The sample promised more than this tile has.
                _ if passed == left || left < 8 => continue,
                Step::One(symbol) => stored.extend([ONE, symbol]),
                Step::Three([a, b, c]) => stored.extend([THREE, a, b, c]),
            }
            if !matches!(step, Step::Field(_)) {
                stored.extend((passed as u16).to_le_bytes());
            }
            stored.extend_from_slice(&codes[..stride]);
            swap(rest, spare);
            (left, values) = (passed, &*rest.first(passed + SLACK));
        }
        if !plan.steps.is_empty() {
            let values = &values[..left];
            if !runs(values, left, stored) {
                write_raw(values, stored);
            }
            if stored.len() - start <= count {
                return;
            }
            stored.truncate(start);
        }
        write_raw(&plane[..count], stored);
    }

    /// Reads a plane of `count` values. They are in `buffer`, unless the input holds them raw.
    pub(super) fn decode<'a, 'input: 'a>(
        &mut self,
        input: &mut Input<'input>,
        count: usize,
        ahead: &mut Ahead,
        buffer: &'a mut Buffer,
    ) -> Result<&'a [u8]> {
        let mut steps = ArrayVec::<_, MAX_STEPS>::new();
        let mut left = count;
        loop {
            let step = match input.byte()? {
                RAW if steps.is_empty() => return input.bytes(count),
                RAW => break buffer.first(left).copy_from_slice(input.bytes(left)?),
                RUNS => break read_runs(input, buffer.first(left))?,
                FIELD => Step::Field(input.byte()?),
                ONE => Step::One(input.byte()?),
                THREE => Step::Three(input.array()?),
                _ => return Err(CodingError::Malformed("a plane has an unknown tag")),
            };
            require(matches!(step.bits(), 1 | 2 | 4), "a field does not have 1, 2 or 4 bits")?;
            require(!steps.is_full(), "a plane has too many steps")?;
            let passed = match step {
                Step::Field(_) => left,
                _ => u16::from_le_bytes(input.array()?).into(),
            };
            require(passed <= left, "a step passes on more values than it has")?;
            let codes = input.bytes(step.stride(left))?;
            require(padding_is_zero(step, codes, left), "an unused code is not zero")?;
            steps.push((step, codes, left, passed));
            left = passed;
        }
        for &(step, codes, count, passed) in steps.iter().rev() {
            let (rest, values) = (buffer.first(count + SLACK), self.spare.first(count + SLACK));
            let used = self.kernels.put(step, codes, rest, values, count, ahead);
            require(used == passed, "a step's codes disagree with its count")?;
            swap(buffer, &mut self.spare);
        }
        Ok(buffer.first(count))
    }
}

fn padding_is_zero(step: Step, codes: &[u8], count: usize) -> bool {
    let (bits, stride) = (step.bits() as usize, codes.len());
    (count..stride * 8 / bits).all(|at| codes[at % stride] >> (at / stride * bits) == 0)
}

fn write_raw(values: &[u8], stored: &mut Vec<u8>) {
    stored.push(RAW);
    stored.extend_from_slice(values);
}

/// Appends `values` as runs if those are long and take under `limit` bytes, and says whether it
/// did.
fn write_runs(
    kernels: &dyn Kernels,
    values: &[u8],
    limit: usize,
    ends: &mut Vec<u32>,
    stored: &mut Vec<u8>,
) -> bool {
    let Some(last) = values.len().checked_sub(1) else { return false };
    let most = (values.len() / MIN_RUN).min(limit / 2);
    let Some(ends) = kernels.mismatches(1, &values[..last], &values[1..], most, ends) else {
        return false;
    };
    let (start, mut first) = (stored.len(), 0);
    stored.push(RUNS);
    for end in ends.iter().map(|&end| end as usize).chain([last]) {
        stored.push(values[end]);
        let mut repeats = end - first;
        while repeats >= 0x80 {
            stored.push(repeats as u8 | 0x80);
            repeats >>= 7;
        }
        stored.push(repeats as u8);
        first = end + 1;
    }
    let fits = stored.len() - start <= limit;
    if !fits {
        stored.truncate(start);
    }
    fits
}

fn read_runs(input: &mut Input<'_>, mut values: &mut [u8]) -> Result<()> {
    while !values.is_empty() {
        let (value, repeats) = (input.byte()?, input.varint()?);
        let run = values.split_off_mut(..=repeats);
        run.ok_or(CodingError::Malformed("a run passes the end of its plane"))?.fill(value);
    }
    Ok(())
}
