//! Carries `tracing`'s events to Python's `logging`.
//!
//! Threads in the background never take the GIL, which may be gone when they log. They queue their
//! events, and the next call that has it passes them on.

use std::fmt::{self, Write};
use std::sync::LazyLock;

use crossbeam_channel::{Receiver, Sender};
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// Past this many events, the oldest are dropped.
const BACKLOG: usize = 1024;

/// A logger's name, a level and a text.
type Line = (&'static str, u8, String);

static QUEUE: LazyLock<(Sender<Line>, Receiver<Line>)> =
    LazyLock::new(|| crossbeam_channel::bounded(BACKLOG));

struct Queueing;

pub(crate) fn install() {
    // It fails only when it has been done before.
    _ = tracing::subscriber::set_global_default(Queueing);
}

pub(crate) fn forward(py: Python<'_>) -> PyResult<()> {
    for (name, level, text) in QUEUE.1.try_iter().take(BACKLOG) {
        let logger = py.import("logging")?.call_method1("getLogger", (name,))?;
        logger.call_method1("log", (level, "%s", text))?;
    }
    Ok(())
}

impl Subscriber for Queueing {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("tensorwire")
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let is_live = event.metadata().target().starts_with("tensorwire_exchange::live");
        let name = if is_live { "tensorwire.live" } else { "tensorwire.distributed" };
        if QUEUE.0.is_full() {
            _ = QUEUE.1.try_recv();
        }
        _ = QUEUE.0.try_send((name, level, text));
    }

    // No span is enabled, so these are never called.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
