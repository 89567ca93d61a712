//! `tensorwire demo`

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{Cursor, Write};
use std::path::Path;
use std::time::Duration;
use std::{fs, panic, thread};

use tensorwire_blocking_driver::net::{Listener, NetOptions};
use tensorwire_blocking_driver::{
    Cast, Composite, DType, Error, Item, Rule, Tensor, Value, Writer,
};
use tensorwire_convert::{
    ConvertOptions, Input, convert_to_writer, delta_to_writer, diff, list, share, size, verify,
};

use super::recv::{first_sender, receive};
use super::send::send;
use crate::args::{LimitArgs, OutputArgs};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire demo";

/// Send a small model over TCP, catch a flipped bit, compress, and make a delta
///
/// Needs no input or set-up, and leaves nothing behind.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {}

impl Args {
    pub(crate) fn run(self) -> Result {
        let mut report = Vec::new();
        let toured = Self::tour(&mut report);
        to_stdout(|out| out.write_all(&report))?;
        toured
    }

    fn tour(out: &mut dyn Write) -> Result {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model.twr");

        writeln!(out, "1. Make a small model")?;
        let model = model(1000)?;
        writeln!(out, "{}", indented(list(input(&model))?))?;

        writeln!(out, "2. Stream it over loopback TCP to a file")?;
        writeln!(out, "{}", indented(transfer(&model, &path)?))?;

        writeln!(out, "3. Verify the file, and compare it with the model")?;
        write!(out, "{}", indented(verify(Input::new(&path))?))?;
        let comparison = diff(input(&model), Input::new(&path))?;
        writeln!(out, "{}", indented(&comparison))?;
        if !comparison.is_same() {
            return Err(Failure::new("the file differs from the model"));
        }

        let mut damaged = fs::read(&path)?;
        let offset = damaged.len() * 2 / 3;
        damaged[offset] ^= 1;
        writeln!(out, "4. Flip one bit, in byte {offset}, and verify again")?;
        let Err(caught) = verify(input(&damaged)) else {
            return Err(Failure::new("the flipped bit went unnoticed"));
        };
        writeln!(out, "{}", indented(format!("caught: {}", caught.cause())))?;
        savings(out, &model)?;
        Ok(writeln!(
            out,
            "Next, try your own: tensorwire convert model.safetensors model.twr --compress"
        )?)
    }
}

/// What compression and a delta make of `model`, once each has given it back.
fn savings(out: &mut dyn Write, model: &[u8]) -> Result {
    let show = |coded: &[u8], decoded: Input, expected: &[u8]| {
        if !diff(decoded, input(expected))?.is_same() {
            return Err(Failure::new("the model did not come back as it was"));
        }
        let (stored, whole) = (coded.len() as u64, expected.len() as u64);
        let saving =
            format!("{} in place of {}: {}", size(stored), size(whole), share(stored, whole));
        Ok(saving + ", and every bit comes back")
    };
    let (options, mut compressed, mut delta) = (ConvertOptions::default(), Vec::new(), Vec::new());

    writeln!(out, "5. Compress the model")?;
    convert_to_writer(input(model), &mut compressed, &options.clone().with_compression(true))?;
    writeln!(out, "{}", indented(show(&compressed, input(&compressed), model)?))?;

    writeln!(
        out,
        "6. Nudge its weights as a step of fine-tuning would, and store only the change"
    )?;
    let tuned = self::model(1001)?;
    delta_to_writer(input(model), input(&tuned), &mut delta, &options)?;
    Ok(writeln!(out, "{}", indented(show(&delta, input(&delta).with_base(input(model)), &tuned)?))?)
}

/// A bell-shaped number of deviation 1, which depends on `seed` alone.
fn normal(seed: impl Hash) -> f32 {
    let bits = BuildHasherDefault::<DefaultHasher>::new().hash_one(seed);
    let sum: f32 = (0..4).map(|part| f32::from((bits >> (16 * part)) as u16) / 65_535.0).sum();
    (sum - 2.0) * 3f32.sqrt()
}

/// A two-layer network of random `bfloat16` weights, which drift with its `step`, as a stream.
fn model(step: u32) -> Result<Vec<u8>> {
    let (cast, made) = (Cast::new(&DType::Float32, &DType::BFloat16)?, Cell::new(0u64));
    let weights = |key: &str, shape: &[u64]| {
        let mut tensor = Tensor::zeroed(DType::BFloat16, shape)?;
        let first = made.replace(made.get() + tensor.spec().element_count());
        let masters = (first..made.get()).map(|at| 0.1 * normal(at) + 3e-6 * normal((at, step)));
        cast.apply(&Vec::from_iter(masters.flat_map(f32::to_le_bytes)), tensor.values_mut())?;
        Ok::<_, Error>(Item::keyed(key, tensor))
    };
    let layer = || {
        let members = [weights("weight", &[256, 256])?, weights("bias", &[256])?];
        Composite::new(Rule::Map, members).map(Item::new)
    };
    let mut writer = Writer::new(Vec::new());
    writer.write_item(&weights("embedding", &[1024, 256])?)?;
    writer.write_item(&Item::keyed("layers", Composite::new(Rule::List, [layer()?, layer()?])?))?;
    writer.write_item(&Item::keyed("step", Value::from(step)))?;
    writer.finish()?;
    Ok(writer.into_inner())
}

fn input(stream: &[u8]) -> Input {
    Input::pipe("the model", Cursor::new(stream.to_vec()))
}

/// Runs both ends of a transfer, and says how it went.
fn transfer(model: &[u8], path: &Path) -> Result<String> {
    // Only Linux can tell that the sender is this user, and the model is no secret.
    let options = NetOptions::default().with_insecure(cfg!(not(target_os = "linux")));
    let listener = Listener::bind("127.0.0.1:0", &options)?;
    let address = listener.local_addr().to_string();
    let output = OutputArgs { output: path.into(), ..OutputArgs::default() };
    let receiver = thread::Builder::new().spawn(move || {
        let sender = first_sender(listener, Duration::MAX)?;
        receive(sender, &output, LimitArgs::default(), Bar::hidden())
    })?;
    let model = model.to_vec();
    let totals = send(move || Ok(input(&model)), &address, options, false)?;
    receiver.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
    Ok(format!("sent to {address} and confirmed: {totals}"))
}

fn indented(report: impl ToString) -> String {
    report.to_string().lines().flat_map(|line| ["   ", line, "\n"]).collect()
}
