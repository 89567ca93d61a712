//! Writes what the codec can save of a damaged stream.

use std::io::Write;
use std::path::Path;

use crate::{Event, FileOptions, InputFile, ReadAt, Recovery, Result, WriteOptions, Writer};

/// Saves every intact item of the file `input` as the file `output`, which may be the same, and
/// returns what was found. Damage is no error: see [`Recovery::is_sound`].
pub fn recover(input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<Recovery<InputFile>> {
    let recovery = Recovery::new(InputFile::open(input)?)?;
    let options = WriteOptions::default().with_preamble(recovery.preamble().clone());
    let mut writer = Writer::create_with(output, options, FileOptions::default())?;
    writer.write_recovered(&recovery)?;
    writer.finish()?;
    Ok(recovery)
}

impl<W: Write> Writer<W> {
    /// Writes all that `recovery` keeps, in the memory of one block or one long value.
    pub fn write_recovered(&mut self, recovery: &Recovery<impl ReadAt>) -> Result<()> {
        recovery.replay(|event| match event {
            Event::Head(head) => self.write_head(&head),
            Event::Block(block) => self.write_payload(block),
            _ => Ok(()),
        })
    }
}
