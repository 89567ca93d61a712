//! A progress bar on standard error, drawn only on a terminal and erased when its work ends.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const BAR: &str = "{msg} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
const SPINNER: &str = "{msg} {spinner} {bytes}, {bytes_per_sec}";

/// A bar that appears when an input is first read.
#[derive(Clone, Debug)]
pub(crate) struct Bar(ProgressBar);

impl Bar {
    pub(crate) fn new(verb: &'static str) -> Self {
        Self(ProgressBar::hidden().with_message(verb).with_finish(ProgressFinish::AndClear))
    }

    /// A bar that never appears.
    pub(crate) fn hidden() -> Self {
        Self::new("")
    }

    /// Erases the bar, even if another thread still holds it.
    pub(crate) fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl tensorwire_convert::Progress for Bar {
    fn start(&self, total_bytes: Option<u64>) {
        if self.0.message().is_empty() {
            return;
        }
        let style = ProgressStyle::with_template(total_bytes.map_or(SPINNER, |_| BAR));
        self.0.set_style(style.expect("the templates are valid").progress_chars("=> "));
        self.0.set_length(total_bytes.unwrap_or(0));
        self.0.set_draw_target(ProgressDrawTarget::stderr());
        self.0.reset();
        if !self.0.is_hidden() {
            self.0.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}
