//! `tensorwire demo`

use std::io::{Cursor, Write};
use std::path::Path;
use std::time::Duration;
use std::{fs, panic, thread};

use tensorwire_blocking_driver::net::{Listener, NetOptions};
use tensorwire_blocking_driver::{Composite, DType, Item, Rule, Tensor, Value, Writer};
use tensorwire_convert::{Input, diff, list, verify};

use super::recv::{first_sender, receive};
use super::send::send;
use crate::args::{LimitArgs, OutputArgs};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  tensorwire demo";

/// Stream a small model over loopback TCP, verify it, and catch a flipped bit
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
        let model = model()?;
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
        Ok(writeln!(out, "Next, try your own: tensorwire convert model.safetensors model.twr")?)
    }
}

/// A two-layer network and its step count, as a stream.
fn model() -> Result<Vec<u8>> {
    let weights = |key: &str, shape: &[u64]| {
        let count = shape.iter().product();
        let bytes: Vec<_> = (0..count).flat_map(|i: u64| (i as f32).sin().to_le_bytes()).collect();
        Tensor::copy_from(DType::Float32, shape, &bytes).map(|tensor| Item::keyed(key, tensor))
    };
    let layer = || {
        let members = [weights("weight", &[256, 256])?, weights("bias", &[256])?];
        Composite::new(Rule::Map, members).map(Item::new)
    };
    let mut writer = Writer::new(Vec::new());
    writer.write_item(&weights("embedding", &[1024, 256])?)?;
    writer.write_item(&Item::keyed("layers", Composite::new(Rule::List, [layer()?, layer()?])?))?;
    writer.write_item(&Item::keyed("step", Value::from(1000)))?;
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
    let output = OutputArgs { output: path.into(), to: None, no_atomic: false };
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
