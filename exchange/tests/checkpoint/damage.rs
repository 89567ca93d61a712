//! A file that is not the one that was saved is refused by name, by a job and without one.

use std::fs;
use std::path::{Path, PathBuf};

use tensorwire_exchange::ErrorKind;
use tensorwire_exchange::checkpoint::Checkpoint;

use crate::support::*;

fn flip(file: &Path, offset: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[offset] ^= 1 << (offset % 8);
    fs::write(file, bytes).unwrap();
}

fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_wrong_file_is_refused_by_name() {
    /// Spoils rank 1's file, given the folder's files and those of another save of the same shapes.
    type Spoil = fn(&[PathBuf], &[PathBuf]);
    let cases: [(&str, Spoil); 6] = [
        ("'w'", |own, _| flip(&own[2], 30_000)),
        ("missing", |own, _| fs::remove_file(&own[2]).unwrap()),
        ("not the file that the manifest lists", |own, other| {
            _ = fs::copy(&other[2], &own[2]).unwrap()
        }),
        ("not the file that the manifest lists", |own, other| {
            fs::copy(&own[2], &other[2]).unwrap();
            fs::rename(&own[3], &own[2]).unwrap();
            fs::copy(&other[2], &own[3]).unwrap();
        }),
        ("bytes instead of", |own, _| {
            fs::write(&own[2], &fs::read(&own[2]).unwrap()[..999]).unwrap()
        }),
        ("not a regular file", |own, _| {
            fs::remove_file(&own[2]).and_then(|()| fs::create_dir(&own[2])).unwrap();
        }),
    ];
    let stored = [weight("w", &[300, 200], "x=3", "shard:0")];
    for (cause, spoil) in cases {
        let (folder, other) = (saved(3, &stored, 1), saved(3, &stored, 2));
        let own = files(folder.path());
        spoil(&own, &files(other.path()));

        let wanted = [weight("w", &[300, 200], "x=4", "shard:1")];
        let mut outcomes = job(4, |group| load_weights(group, folder.path(), &wanted, 1).map(drop));
        let open = || Checkpoint::open(&folder);
        outcomes.push(open().and_then(|checkpoint| checkpoint.verify()));
        outcomes.push(open().and_then(|c| c.read(&c.entry(&["w"].into())?)).map(drop));
        for outcome in outcomes {
            let error = assert_refused(outcome, ErrorKind::Damaged, name(&own[2]));
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

#[test]
fn verify_finds_a_flip_in_any_byte_of_any_file() {
    let folder = saved(2, &[weight("w", &[4, 3], "x=2", "shard:1")], 1);
    let verify = || Checkpoint::open(&folder).and_then(|checkpoint| checkpoint.verify());
    for file in files(folder.path()) {
        for offset in 0..byte_len(&file) as usize {
            flip(&file, offset);
            let error = verify().expect_err("a flip passed");
            assert!(error.to_string().contains(name(&file)), "byte {offset}: {error}");
            flip(&file, offset);
        }
    }
    verify().unwrap();
}

#[test]
fn damage_to_one_tensor_leaves_the_others_readable() {
    let weights = ["first", "second"].map(|name| weight(name, &[100, 100], "x=2", "shard:0"));
    let folder = saved(2, &weights, 1);
    flip(&files(folder.path())[1], 10_000);
    job(2, |group| {
        let outcome = load_weights(group, folder.path(), &weights, 1);
        let error = assert_refused(outcome, ErrorKind::Damaged, "'first'");
        assert_eq!(error.path(), Some(&weights[0].path()));
        assert_eq!(error.file(), Some(&*files(folder.path())[1]));
        assert!(error.offset().is_some_and(|offset| offset < 10_000));
        load_weights(group, folder.path(), &weights[1..], 1).unwrap();
    });
}
