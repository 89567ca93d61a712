//! Routes with no I/O, and so with no buffer between a system and its bytes.

use std::hint::black_box;

use anyhow::{Result, ensure};
use bytes::Bytes;
use tensorwire_blocking_driver::Buffer;

use super::Consumer;
use crate::measure::{Case, Check, timed};
use crate::systems::System;

fn encoded(system: &impl System) -> Result<Bytes> {
    let mut wire = Vec::new();
    system.send_all(&mut wire)?;
    Ok(Buffer::copy_from(&wire)?.into())
}

/// A system without checksums has `crc32fast` run over what it shows, which makes the work the same.
pub(super) fn view<S: System>(system: S) -> Result<Case> {
    let wire = encoded(&system)?;
    let mut sent = crc32fast::Hasher::new();
    system.workload().payloads().for_each(|bytes| sent.update(bytes));
    let sent = sent.finalize();
    Ok(Case::new(S::NAME, move |_| {
        // Memory differs in speed by where it lies, so no system keeps one place for every trial.
        let wire = Bytes::from(Buffer::copy_from(&wire)?);
        let mut shown = Vec::with_capacity(1024);
        let show = |bytes: &[u8]| {
            if !S::VERIFIES {
                black_box(crc32fast::hash(bytes));
            }
            // This panics if the bytes are a copy.
            shown.push(wire.slice_ref(bytes));
        };
        let ((), time) = timed(|| system.view(&wire, show))?;
        let mut seen = crc32fast::Hasher::new();
        shown.iter().for_each(|bytes| seen.update(bytes));
        ensure!(seen.finalize() == sent, "the view does not show what was sent");
        Ok(time)
    }))
}

pub(super) fn decode<S: System>(system: S) -> Result<Case> {
    let wire = encoded(&system)?;
    Ok(Case::new(S::NAME, move |check| {
        let mut consumer = Consumer::new(&system, None, check);
        let ((), time) = timed(|| consumer.drain(system.decoder(&wire)?))?;
        consumer.check_last().map(|()| time)
    }))
}

pub(super) fn encode<S: System>(system: S) -> Case {
    let (mut wire, mut checked_crc) = (Vec::new(), 0);
    Case::new(S::NAME, move |check| {
        wire.clear();
        let ((), time) = timed(|| system.send_all(&mut wire))?;
        let crc = crc32fast::hash(&wire);
        if check == Check::Everything {
            Consumer::new(&system, None, check).take_all(&wire[..])?;
            checked_crc = crc;
        }
        ensure!(crc == checked_crc, "the bytes are not those that were checked");
        Ok(time)
    })
}
