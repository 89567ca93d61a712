//! The commands. Each has a file, with its arguments, its help and a `run` method.

mod apply;
mod completions;
mod convert;
mod delta;
mod demo;
mod diff;
mod digest;
mod ls;
mod plan;
mod recover;
mod recv;
mod send;
mod shard;
mod stats;
mod verify;

use crate::failure::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Convert(convert::Args),
    Ls(ls::Args),
    Stats(stats::Args),
    Digest(digest::Args),
    Verify(verify::Args),
    Diff(diff::Args),
    Delta(delta::Args),
    Apply(apply::Args),
    Recover(recover::Args),
    Send(send::Args),
    Recv(recv::Args),
    Shard(shard::Args),
    Plan(plan::Args),
    Demo(demo::Args),
    Completions(completions::Args),
}

impl Command {
    /// `grammar` gives the whole command line, which completions describe.
    pub(crate) fn run(self, grammar: fn() -> clap::Command) -> Result {
        match self {
            Self::Convert(args) => args.run(),
            Self::Ls(args) => args.run(),
            Self::Stats(args) => args.run(),
            Self::Digest(args) => args.run(),
            Self::Verify(args) => args.run(),
            Self::Diff(args) => args.run(),
            Self::Delta(args) => args.run(),
            Self::Apply(args) => args.run(),
            Self::Recover(args) => args.run(),
            Self::Send(args) => args.run(),
            Self::Recv(args) => args.run(),
            Self::Shard(args) => args.run(),
            Self::Plan(args) => args.run(),
            Self::Demo(args) => args.run(),
            Self::Completions(args) => args.run(grammar()),
        }
    }
}
