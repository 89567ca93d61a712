//! Ends the process on Ctrl-C or a request to terminate, leaving no temporary file behind.

use std::io;

use tensorwire_convert::discard_outputs;

/// Watches for signals from now on. The process still dies of the signal, as shells expect.
#[cfg(unix)]
pub(crate) fn watch() -> io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    let watcher = move || {
        // Once SIGXFSZ is caught, a write past `ulimit -f` fails like any other.
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            discard_outputs(|| _ = signal_hook::low_level::emulate_default_handler(signal));
        }
    };
    std::thread::Builder::new().spawn(watcher).map(drop)
}

/// Watches for Ctrl-C from now on.
#[cfg(not(unix))]
pub(crate) fn watch() -> io::Result<()> {
    ctrlc::set_handler(|| discard_outputs(|| std::process::exit(130))).map_err(io::Error::other)
}
