//! A forked child leaves its parent's save alone. No other test may share this process.

#![cfg(unix)]

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use tensorwire_blocking_driver::{ErrorKind, Head, Value};
use tensorwire_store::{Checkpoint, SaveOptions, Writer};

#[test]
#[allow(unsafe_code)]
fn a_child_cannot_use_or_spoil_a_writer() {
    let (folder, step) = (tempfile::tempdir().unwrap(), Head::keyed("step", Value::from(1)));
    let mut writer = Writer::create(&folder, 70, &SaveOptions::default().with_sync(false)).unwrap();
    // SAFETY: the harness's other thread only waits, and so holds no lock.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        }
        ForkResult::Child => {
            let outcomes = [writer.write_flat(&step.into()), writer.finish()];
            let kinds = outcomes.map(|outcome| outcome.map_err(|error| error.kind()));
            std::process::exit((kinds != [Err(ErrorKind::Misuse); 2]).into());
        }
    }
    writer.write_flat(&step.into()).and_then(|()| writer.finish()).unwrap();
    let checkpoint = Checkpoint::open(&folder).unwrap();
    checkpoint.verify().unwrap();
    assert_eq!(checkpoint.top_level().unwrap().len(), 1);
}
