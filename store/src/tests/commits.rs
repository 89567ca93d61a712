//! However saves interleave, fail or are killed, the folder holds a whole checkpoint.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, io, thread};

use fastrand::Rng;
use tempfile::TempDir;
use tensorwire_blocking_driver::{DType, ErrorKind, Item, Limits, Result, Tensor};
use tensorwire_mesh::{DistArray, MeshShape, Placement};

use super::watched::Watched;
use crate::reader::fetch;
use crate::store::Store;
use crate::{Checkpoint, SaveOptions, Series, Writer};

fn save_on(store: Arc<dyn Store>, ranks: usize, step: u8) -> Result<()> {
    let (mesh, shape) = (MeshShape::new([("x", ranks)]).unwrap(), [ranks as u64]);
    let item = Item::keyed("w", Tensor::copy_from(DType::UInt8, shape, &vec![step; ranks])?);
    let mut writer = Writer::create_in(store, ranks, &SaveOptions::default())?;
    writer.write_sharded(&item, &DistArray::new(&shape, &mesh, &[Placement::Shard(0)]).unwrap())?;
    writer.finish()
}

fn save(folder: &Path, step: u8) {
    save_on(Watched::new(folder, |_| Ok(())), 2, step).unwrap();
}

fn saved(step: u8) -> TempDir {
    TempDir::new().inspect(|folder| save(folder.path(), step)).unwrap()
}

fn step_of(checkpoint: &Checkpoint) -> Result<u8> {
    let item = checkpoint.read(&checkpoint.entry(&["w"].into())?)?;
    let values = item.as_tensor().unwrap().values();
    assert!(values.iter().all(|&value| value == values[0]), "a mix: {values:?}");
    Ok(values[0])
}

fn standing(folder: &Path) -> u8 {
    step_of(&Checkpoint::open(folder).unwrap()).unwrap()
}

fn file_count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn failure() -> Result<()> {
    Err(io::Error::other("the store is gone").into())
}

#[test]
fn saves_that_interleave_or_are_killed_lose_nothing_that_was_committed() {
    let (mut rng, mut outcomes_seen) = (Rng::with_seed(1), [0; 2]);
    for _ in 0..60 {
        let folder = saved(0);
        let (mut saves, mut commits) = (Vec::new(), vec![0]);
        // A save tells when it is about to make a call, and waits for its turn. Once the turns
        // stop, all its calls fail, which leaves the folder as a kill does.
        for step in 1..=3 {
            let ((tell, told), (allow, allowed)) = (mpsc::channel(), mpsc::channel());
            let allowed = Mutex::new(allowed);
            let store = Watched::new(folder.path(), move |_| {
                _ = tell.send(());
                allowed.lock().unwrap().recv().or_else(|_| failure())
            });
            let thread = thread::spawn(move || save_on(store, 2, step));
            told.recv().unwrap();
            saves.push((step, told, allow, thread));
        }
        while !saves.is_empty() {
            let (which, kills) = (rng.usize(..saves.len()), rng.u8(..12) == 0);
            let (_, told, allow, _) = &saves[which];
            let goes_on = !kills
                && (0..rng.usize(1..12)).all(|_| {
                    let goes_on = allow.send(()).is_ok() && told.recv().is_ok();
                    commits.push(standing(folder.path()));
                    goes_on
                });
            if !goes_on {
                let (step, _, allow, thread) = saves.swap_remove(which);
                drop(allow);
                let outcome = thread.join().unwrap().map_err(|error| error.kind());
                let expected =
                    if commits.contains(&step) { Ok(()) } else { Err(ErrorKind::Replaced) };
                assert!(kills || outcome == expected, "{outcome:?} for {step} after {commits:?}");
                outcomes_seen[usize::from(outcome.is_ok())] += usize::from(!kills);
            }
        }
        assert_eq!(commits.last(), Some(&standing(folder.path())));
        save(folder.path(), 9);
        assert_eq!((standing(folder.path()), file_count(folder.path())), (9, 3));
    }
    assert!(outcomes_seen.iter().all(|&count| count > 20), "{outcomes_seen:?}");
}

#[test]
fn a_save_tells_the_truth_whichever_call_fails() {
    for failing in 0.. {
        let (folder, calls) = (saved(0), Arc::new(AtomicUsize::new(0)));
        let (counter, failed) = (calls.clone(), Arc::new(Mutex::new(String::new())));
        let name = failed.clone();
        let store = Watched::new(folder.path(), move |call| {
            if counter.fetch_add(1, Relaxed) != failing {
                return Ok(());
            }
            *name.lock().unwrap() = call.into();
            failure()
        });
        let (outcome, failed) = (save_on(store, 2, 1), failed.lock().unwrap().clone());
        match standing(folder.path()) {
            0 => assert!(outcome.is_err() && file_count(folder.path()) == 3, "{failed}"),
            _ => assert!(outcome.is_ok() || failed == "sync", "{failed}: {outcome:?}"),
        }
        if calls.load(Relaxed) <= failing {
            return assert!(failing > 15 && outcome.is_ok());
        }
    }
}

#[test]
fn old_files_go_only_once_the_commit_is_on_the_disk() {
    let (folder, calls) = (saved(0), Arc::new(Mutex::new(Vec::new())));
    let log = calls.clone();
    let store = Watched::new(folder.path(), move |call| {
        log.lock().unwrap().push(call.to_owned());
        Ok(())
    });
    save_on(store, 2, 1).unwrap();
    let calls = calls.lock().unwrap().join(" ");
    assert!(calls.ends_with("commit reply sync list delete get sync delete delete"), "{calls}");
}

#[test]
fn a_reader_that_races_a_save_says_so() {
    let mut replaced = 0;
    // Some of so many files are not kept open.
    for (ranks, racing) in [(2, 0), (2, 1), (2, 2), (2, 3), (70, 71)] {
        let folder = TempDir::new().unwrap();
        save_on(Watched::new(folder.path(), |_| Ok(())), ranks, 0).unwrap();
        let (calls, path) = (AtomicUsize::new(0), folder.path().to_owned());
        let store = Watched::new(folder.path(), move |_| {
            (calls.fetch_add(1, Relaxed) == racing).then(|| save(&path, 1));
            Ok(())
        });
        let manifest = fetch(&*store).unwrap();
        let read =
            Checkpoint::open_in(store, &manifest, Limits::default(), (0, 1)).and_then(|open| {
                save(folder.path(), 2);
                step_of(&open)
            });
        match read {
            Ok(step) => assert_eq!(step, u8::from(racing == 0)),
            Err(error) => {
                assert_eq!(
                    (error.kind(), error.file()),
                    (ErrorKind::Replaced, Some(folder.path()))
                );
                replaced += 1;
            }
        }
    }
    assert_eq!(replaced, 3);
}

#[test]
fn so_does_a_reader_whose_step_is_pruned() {
    let root = TempDir::new().unwrap();
    let series = Series::new(&root).unwrap();
    save(&series.folder(1), 1);
    let open = Checkpoint::open(series.folder(1)).unwrap();
    series.prune(2, 0, &SaveOptions::default());
    assert_eq!(open.verify().unwrap_err().kind(), ErrorKind::Replaced);
}

#[test]
fn a_url_is_refused_on_every_path() {
    let (url, options) = ("nosuchscheme://bucket/run", SaveOptions::default());
    let errors = [
        Writer::create(url, 1, &options).err(),
        crate::PendingSave::begin(url, &options).err(),
        Checkpoint::open(url).err(),
        Checkpoint::fetch_manifest(url).err(),
    ];
    assert!(errors.iter().all(|e| e.as_ref().unwrap().kind() == ErrorKind::Unsupported));
    assert!(!Path::new("nosuchscheme:").exists());
}

#[test]
#[cfg(unix)]
fn the_manifest_keeps_its_permissions() {
    use std::os::unix::fs::PermissionsExt;

    let folder = saved(0);
    let manifest = folder.path().join("manifest.twr");
    fs::set_permissions(&manifest, PermissionsExt::from_mode(0o640)).unwrap();
    save(folder.path(), 1);
    assert_eq!(fs::metadata(manifest).unwrap().permissions().mode() & 0o777, 0o640);
}
