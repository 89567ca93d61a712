//! Writes what the codec can save of a damaged stream.

use std::io::Write;
use std::path::Path;

use tensorwire_codec::Salvage;

use crate::{FileOptions, InputFile, ReadAt, Recovery, Result, Writer};

/// Saves every intact item of the file `input` as the file `output`, which may be the same, and
/// returns what was found. Damage is no error: see [`Recovery::is_sound`].
pub fn recover(input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<Recovery<InputFile>> {
    let recovery = Recovery::new(InputFile::open(input)?)?;
    let options = recovery.write_options();
    let mut writer = Writer::create_with(output, options, FileOptions::default())?;
    writer.write_recovered(&recovery)?;
    writer.finish()?;
    Ok(recovery)
}

impl<W: Write> Writer<W> {
    /// Writes all that `recovery` keeps, in the memory of one block or one long value. Make the
    /// writer with its [`write_options`](Recovery::write_options).
    pub fn write_recovered(&mut self, recovery: &Recovery<impl ReadAt>) -> Result<()> {
        recovery.replay(|step| match step {
            Salvage::Head(head) => self.write_head(&head),
            Salvage::Block(block) => self.write_payload(block),
            Salvage::DeltaHead(head) => self.write_delta_head(&head),
            Salvage::DeltaBlock(block) => self.write_delta_block(&block),
        })
    }
}
