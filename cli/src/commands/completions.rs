//! `tensorwire completions`

use clap_complete::{Shell, generate};

use crate::failure::Result;
use crate::show::to_stdout;

const EXAMPLES: &str = "\
Examples:
  source <(tensorwire completions bash)
  tensorwire completions fish > ~/.config/fish/completions/tensorwire.fish";

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The shell to complete for
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self, mut grammar: clap::Command) -> Result {
        // `generate` would panic on a closed pipe.
        let mut script = Vec::new();
        generate(self.shell, &mut grammar, "tensorwire", &mut script);
        Ok(to_stdout(|out| out.write_all(&script))?)
    }
}
