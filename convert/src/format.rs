//! The formats that can be written, by name or by a file's extension.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use tensorwire_codec::Preamble;

use crate::error::error;
use crate::flat::WriteFlat;
use crate::numpy::{npy, npz};
use crate::{Error, Result, Sink, hurray, safetensors};

/// A format that can be written. It parses from its name or extension, in any letter case.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub(crate) name: &'static str,
    pub(crate) family: Family,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Family {
    Twr,
    /// Named dense tensors and nothing else.
    Flat {
        write: WriteFlat,
        column_major: bool,
    },
    /// A Hugging Face folder, which is flat too.
    Folder,
    /// Another's format that keeps nesting and layouts.
    Nested(Create),
}

type Create = for<'a> fn(&'a mut dyn Write, &Preamble) -> Result<Box<dyn Sink + 'a>>;

impl Format {
    /// The tensorwire format.
    pub const TWR: Self = Self { name: "twr", family: Family::Twr };

    /// Every format.
    fn all() -> impl Iterator<Item = Self> {
        let flat = |name, write: WriteFlat, column_major| Self {
            name,
            family: Family::Flat { write, column_major },
        };
        let nested = |name, create: Create| Self { name, family: Family::Nested(create) };
        [
            Self::TWR,
            flat("safetensors", safetensors::write, false),
            Self { name: "hf", family: Family::Folder },
            flat("npy", npy::write, true),
            flat("npz", npz::write, true),
            nested("hrry", hurray::create_file),
            nested("hurray-stream", hurray::create_stream),
        ]
        .into_iter()
    }

    /// The format that `path`'s extension names; for `-`, the tensorwire format. Fails with `Misuse`.
    pub fn of_path(path: &Path) -> Result<Self> {
        if path == "-" {
            return Ok(Self::TWR);
        }
        let known = path.extension().and_then(|extension| extension.to_str()?.parse().ok());
        known.filter(|format: &Self| !format.is_folder()).ok_or_else(|| {
            let names = Self::names(Self::all().filter(|format| !format.is_folder()));
            error!(Misuse, "the extension does not name a format ({names})")
                .within(path)
                .with_hint("end the name with one of these, or name the format with --to")
        })
    }

    /// Whether this is the tensorwire format, which alone can be compressed or a delta.
    pub fn is_twr(&self) -> bool {
        matches!(self.family, Family::Twr)
    }

    /// Whether the output is a folder, and not one file.
    pub fn is_folder(&self) -> bool {
        matches!(self.family, Family::Folder)
    }

    fn names(formats: impl Iterator<Item = Self>) -> String {
        formats.map(|format| format.name).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let bare = name.strip_prefix('.').unwrap_or(name);
        let known = Self::all().find(|format| format.name.eq_ignore_ascii_case(bare));
        known.ok_or_else(|| {
            error!(Misuse, "unknown format {name:?}; the formats are {}", Self::names(Self::all()))
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
