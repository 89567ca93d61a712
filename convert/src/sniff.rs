//! Says what a file is when it is not what was hoped for. People pass failed downloads, pointers
//! and pickles under a model's name, and each has its own remedy.

use std::io::Read;

use crate::error::{DOWNLOAD_AGAIN, error};
use crate::window::read_error;
use crate::{Error, Result};

/// The first bytes of an input, by which it is recognised.
pub(crate) fn read_start(input: impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(512).read_to_end(&mut start).map_err(read_error)?;
    Ok(start)
}

/// A zip archive starts with a member or, if it has none, with its end record.
pub(crate) fn is_zip(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// The refusal of `what`, which only Python's unpickler can read.
pub(crate) fn pickled(what: &str) -> Error {
    error!(NotAStream, "this is {what}; a pickle can run code, so this reader never loads one").with_hint(
        "with PyTorch and the tensorwire wheel, `python -m tensorwire convert` or tensorwire.convert imports it safely",
    )
}

/// Why an input that begins with `start` is not the `expected` kind of file.
pub(crate) fn refusal(start: &[u8], expected: &str) -> Error {
    const UNPACK: &str = "unpack it first";
    const EXPORT: &str = "export its tensors as safetensors or .npz first";
    let text = as_text(start).to_ascii_lowercase();
    let (what, hint) = match start {
        [] => return error!(Empty, "the input is empty (0 bytes)"),
        [0x80, 2..=5, ..] => return pickled("a Python pickle, as from an old torch.save"),
        _ if is_zip(start) => ("a zip archive", UNPACK),
        [b'G', b'G', b'U', b'F', ..] => ("a GGUF model", EXPORT),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", EXPORT),
        [b'P', b'A', b'R', b'1', ..] => ("a Parquet file", EXPORT),
        [0x1f, 0x8b, ..] => ("compressed with gzip", UNPACK),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", UNPACK),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", UNPACK),
        [b'B', b'Z', b'h', ..] => ("compressed with bzip2", UNPACK),
        [0, 5, 0x16, 7, ..] => ("a macOS resource fork", "use the file whose name lacks the ._"),
        _ if start.get(257..262) == Some(b"ustar") => ("a tar archive", UNPACK),
        _ if start.iter().all(|&byte| byte == 0) && start.len() > 8 => {
            ("zero-filled at its start, as an incomplete download is", DOWNLOAD_AGAIN)
        }
        _ if text.starts_with("version https://") && text.contains("oid sha256:") => (
            "a Git LFS pointer, not the data that it points to",
            "fetch the data with `git lfs pull`",
        ),
        _ if text.starts_with("/annex/objects/") => {
            ("a git-annex pointer, not the data that it points to", "fetch it with `git annex get`")
        }
        _ if text.starts_with('<') => (
            "an HTML or XML web page, as a failed download leaves",
            "check the address and your access to it, and download the file itself",
        ),
        _ if !text.is_empty() && !text.contains(|c: char| c.is_control() && !c.is_whitespace()) => {
            let line: String = as_text(start).lines().flat_map(str::chars).take(60).collect();
            return error!(NotAStream, "not {expected}: this is text that starts {line:?}");
        }
        _ if start.len() < 10 => {
            let error =
                error!(Truncated, "truncated: {} bytes are too short for {expected}", start.len());
            return error.with_hint(DOWNLOAD_AGAIN);
        }
        _ => return error!(NotAStream, "not {expected}: it starts with {:02x?}", &start[..8]),
    };
    error!(NotAStream, "not {expected}: this is {what}").with_hint(hint)
}

/// `start` as text, without its byte order mark and leading space.
pub(crate) fn as_text(start: &[u8]) -> String {
    encoding_rs::UTF_8.decode(start).0.trim_start().into()
}
