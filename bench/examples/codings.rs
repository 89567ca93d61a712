//! The Rust side of `bench/python/codings.py`, which has the peers.
//!
//! It is given two streams of like tensors, a base and a new state. For each line of its input it does
//! the job of that name on one thread, checks the result, and prints the seconds that the job took.

use std::io::{self, Write};
use std::time::Instant;

use tensorwire_blocking_driver::{Key, Reader, Tensor, WriteOptions, Writer, set_threads};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type State = Vec<(Key, Tensor)>;

fn main() -> Result<()> {
    set_threads(1);
    let mut paths = std::env::args().skip(1);
    let mut next_state = || load(&paths.next().ok_or("usage: codings BASE NEW")?);
    let (base, new) = (next_state()?, next_state()?);
    let (mut compressed, mut delta) = (Vec::new(), Vec::new());
    compress(&base, &mut compressed)?;
    make_delta(&base, &new, &mut delta)?;
    let mut target: Vec<_> = base.iter().map(|(_, tensor)| tensor.values().to_vec()).collect();

    for job in io::stdin().lines() {
        let job = job?;
        let (before, after) = if job == "decompress" { (&new, &base) } else { (&base, &new) };
        for (payload, (_, tensor)) in target.iter_mut().zip(before) {
            payload.copy_from_slice(tensor.values());
        }
        let start = Instant::now();
        let expected = match job.as_str() {
            "compress" => compress(&base, io::sink()).map(|()| before),
            "decompress" => decompress(&compressed, &base, &mut target).map(|()| after),
            "make a delta" => make_delta(&base, &new, io::sink()).map(|()| before),
            "apply a delta" => apply(&delta, &mut target).map(|()| after),
            _ => Err(format!("no job is called {job:?}").into()),
        }?;
        let seconds = start.elapsed().as_secs_f64();
        if !target.iter().eq(expected.iter().map(|(_, tensor)| tensor.values())) {
            return Err(format!("{job} gave other bytes").into());
        }
        println!("{seconds}");
    }
    Ok(())
}

fn load(path: &str) -> Result<State> {
    let (mut reader, mut state) = (Reader::open(path)?, State::new());
    while let Some(item) = reader.read_item()? {
        let key = item.key().cloned();
        state.push(key.zip(item.into_tensor()).ok_or("an item is not a named tensor")?);
    }
    Ok(state)
}

fn compress(state: &State, sink: impl Write) -> Result<()> {
    let mut writer = Writer::with_options(sink, WriteOptions::default().with_compression(true))?;
    for (key, tensor) in state {
        writer.write_tensor(key.clone(), tensor.spec(), tensor.values())?;
    }
    writer.finish()?;
    Ok(())
}

fn decompress(stream: &[u8], like: &State, target: &mut [Vec<u8>]) -> Result<()> {
    let mut reader = Reader::from_slice(stream);
    for ((_, tensor), payload) in like.iter().zip(target) {
        reader.read_into(tensor.spec(), payload)?;
    }
    reader.read_head()?;
    Ok(())
}

fn make_delta(base: &State, new: &State, sink: impl Write) -> Result<()> {
    let mut writer = Writer::with_options(sink, WriteOptions::default().with_delta(true))?;
    for ((_, old), (key, new)) in base.iter().zip(new) {
        writer.write_delta(key.clone(), new.spec(), old.values(), new.values())?;
    }
    writer.finish()?;
    Ok(())
}

/// In place, with each tensor all or nothing.
fn apply(stream: &[u8], target: &mut [Vec<u8>]) -> Result<()> {
    let mut reader = Reader::from_slice(stream);
    for payload in target {
        reader.read_head()?;
        reader.read_delta()?.apply(payload)?;
    }
    reader.read_head()?;
    Ok(())
}
