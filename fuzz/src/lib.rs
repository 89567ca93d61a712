//! What each fuzz target does with its bytes. A target returns for any input, and panics on a fault.
//!
//! The logic is here, in an ordinary library, so that `cargo test` replays the corpus on stable Rust.

mod archive;
mod coded;
mod coding;
mod dense;
mod formats;
mod live;
mod messages;
mod recovery;
mod reference;
mod round_trip;
pub mod sketch;
mod views;

use fastrand::Rng;
use tensorwire_codec::Limits;

pub use self::archive::archive;
pub use self::coded::compress_delta_stream;
pub use self::coding::{block_compress, block_delta};
pub use self::formats::{hurray, numpy, safetensors};
pub use self::live::live;
pub use self::messages::messages;
pub use self::round_trip::round_trip;

/// Any bytes give the decoder and each view of the reader one result, however they are split.
pub fn decoder(input: &[u8]) {
    views::agree(input, small_limits(), &mut rng_of(input));
}

/// As [`decoder`], for a [`sketch`] whose checksums are made right. What is accepted can be made
/// dense, dequantized, exported and written again.
pub fn repaired(input: &[u8]) {
    let reading = views::agree(&sketch::seal(input), small_limits(), &mut rng_of(input));
    reading.items.iter().for_each(dense::check);
    reference::check_rewrite(&reading.items);
    formats::export(&reading);
}

/// Defines a target's binary. Without `cargo fuzz`, it replays the files that it is given.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $crate::$name(input));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let replay = |path| std::fs::read(path).map(|input| $crate::$name(&input));
            std::env::args_os().skip(1).try_for_each(replay)
        }
    };
}

/// Limits that a fuzzer can pass, and below which nothing takes long.
fn small_limits() -> Limits {
    Limits::default().with_max_item_bytes(1 << 16).with_max_descriptor_bytes(1 << 12)
}

/// Choices that follow from the input, so that a finding can be replayed.
fn rng_of(input: &[u8]) -> Rng {
    Rng::with_seed(crc32fast::hash(input).into())
}

/// A length from 1 to `most`, of which every order of magnitude is as likely.
fn any_len(rng: &mut Rng, most: usize) -> usize {
    let scale = rng.u32(..20);
    rng.usize(1..=1 << scale).min(most)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    /// Each file of the target's corpus, which must not be empty.
    fn corpus(target: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
        assert!(!files.is_empty(), "{target} has no corpus");
        files
    }

    macro_rules! replay {
        ($($target:ident),+) => {$(
            #[test]
            fn $target() {
                for (path, input) in corpus(stringify!($target)) {
                    println!("{}", path.display());
                    crate::$target(&input);
                }
            }
        )+};
    }

    replay!(
        archive,
        block_compress,
        block_delta,
        compress_delta_stream,
        decoder,
        hurray,
        live,
        messages,
        numpy,
        repaired,
        round_trip,
        safetensors
    );
}
