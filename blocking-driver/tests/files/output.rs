//! An output file is whole or absent, unless it is written forward for others to follow.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use tensorwire_blocking_driver::*;

use crate::support::*;

fn written(path: &Path) -> OutputFile {
    let mut file = OutputFile::create(path, FileOptions::default()).unwrap();
    file.write_all(b"new").unwrap();
    file
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn forward(path: &Path) -> Writer<OutputFile> {
    Writer::create_with(path, WriteOptions::default(), FileOptions::default().with_atomic(false))
        .unwrap()
}

#[test]
fn only_a_commit_replaces_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let state = || (fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count());
    fs::write(&path, "old").unwrap();
    drop(written(&path));
    let mut aborted = Writer::create(&path).unwrap();
    aborted.write_item(&sample(1)[1]).and(aborted.abort("no")).unwrap();
    drop(aborted);
    assert_eq!(state(), (b"old".into(), 1));
    let mut file = written(&path);
    assert_eq!(state().0, b"old");
    file.commit().unwrap();
    assert_eq!(state(), (b"new".into(), 1));
}

#[test]
fn finishing_a_stream_commits_its_file_however_the_writer_was_made() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let mut writer = Writer::new(OutputFile::create(&path, FileOptions::default()).unwrap());
    writer.finish().unwrap();
    assert_eq!(fs::read(&path).unwrap(), encode(&[], WriteOptions::default()));
    let mut file = writer.into_inner();
    assert_eq!([file.commit().is_ok(), file.write(b"late").is_ok()], [true, false]);
}

#[test]
fn changing_memory_gives_the_same_bytes_and_no_more_than_the_item_holds() {
    let (folder, payload) = (tempfile::tempdir().unwrap(), noise(1_500_001, 1));
    let head = Head::new(TensorSpec::new(DType::UInt8, [payload.len() as u64]).unwrap());
    for atomic in [true, false] {
        let [steady, changing] = [Writer::write_payload, Writer::write_changing].map(|write| {
            let path = folder.path().join("out");
            let file = FileOptions::default().with_atomic(atomic).with_sync(false);
            let mut writer = Writer::create_with(&path, WriteOptions::default(), file).unwrap();
            writer.write_head(&head).and(write(&mut writer, &payload)).unwrap();
            assert_eq!(write(&mut writer, b"x").unwrap_err().kind(), ErrorKind::Misuse);
            writer.finish().unwrap();
            fs::read(path).unwrap()
        });
        assert!(steady == changing);
    }
}

#[test]
fn a_commit_that_failed_never_succeeds_later() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let mut file = written(&path);
    fs::create_dir(&path).unwrap();
    assert_eq!([file.commit().is_ok(), file.commit().is_ok()], [false; 2]);
}

#[test]
fn permissions_are_the_old_files_or_the_usual_ones() {
    let folder = tempfile::tempdir().unwrap();
    let [usual, ours] = ["usual", "ours"].map(|name| folder.path().join(name));
    fs::write(&usual, "").unwrap();
    written(&ours).commit().unwrap();
    assert_eq!(mode(&ours), mode(&usual));
    fs::set_permissions(&ours, Permissions::from_mode(0o640)).unwrap();
    written(&ours).commit().unwrap();
    assert_eq!(mode(&ours), 0o640);
}

#[test]
fn a_symlinks_target_is_replaced_or_made() {
    let folder = tempfile::tempdir().unwrap();
    let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
    symlink("target", &link).unwrap();
    for _ in ["dangling", "in place"] {
        written(&link).commit().unwrap();
        assert!(link.is_symlink() && fs::read(&target).unwrap() == b"new");
        fs::write(&target, "old").unwrap();
    }
}

#[test]
fn a_fifo_is_written_forward() {
    let (folder, items) = (tempfile::tempdir().unwrap(), sample(1));
    let path = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    thread::scope(|scope| {
        let read = scope.spawn(|| fs::read(&path).unwrap());
        let mut writer = Writer::create(&path).unwrap();
        items.iter().for_each(|item| writer.write_item(item).unwrap());
        writer.finish().unwrap();
        drop(writer);
        assert_eq!(read.join().unwrap(), encode(&items, WriteOptions::default()));
    });
    assert!(fs::metadata(&path).unwrap().file_type().is_fifo());
}

#[test]
fn a_follower_gets_each_item_once_it_is_flushed() {
    let (folder, items) = (tempfile::tempdir().unwrap(), sample(1));
    let path = folder.path().join("live");
    let mut writer = forward(&path);
    let mut hasty = Reader::follow(&path, Duration::from_millis(1)).unwrap();
    let patient = Reader::follow(&path, Duration::from_secs(60)).unwrap();
    let patient = thread::spawn(|| patient.collect::<Result<Vec<_>>>());
    for item in &items {
        assert_eq!(hasty.read_item().unwrap_err().kind(), ErrorKind::TimedOut);
        writer.write_item(item).and(writer.flush()).unwrap();
        assert_eq!(hasty.read_item().unwrap().as_ref(), Some(item));
    }
    writer.finish().unwrap();
    assert_eq!(hasty.read_item().unwrap(), None);
    assert_eq!(patient.join().unwrap().unwrap(), items);
}

#[test]
fn a_file_that_shrinks_under_its_readers_is_truncated() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("live");
    let mut writer = forward(&path);
    writer.write_item(&sample(1)[0]).and(writer.flush()).unwrap();
    let mut follower = Reader::follow(&path, Duration::from_secs(60)).unwrap();
    follower.read_item().unwrap();
    writer.finish().unwrap();
    let archive = Archive::open(&path).unwrap();
    fs::write(&path, "").unwrap();
    assert_eq!(follower.read_item().unwrap_err().kind(), ErrorKind::Truncated);
    assert_eq!(archive.load().unwrap_err().kind(), ErrorKind::Truncated);
}
