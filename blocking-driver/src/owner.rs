//! Tells an object's own process from a child that inherited it through `fork`.

use std::process;

use crate::{Error, ErrorKind, Result};

/// The process that made an object.
///
/// A forked child shares the object's files and sockets with its parent, but has none of its
/// threads, and may find its locks held for ever. So the object asks this before it does anything,
/// and in a child fails, or when dropped does nothing. Each question costs a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u32);

impl Owner {
    /// The calling process.
    pub fn current() -> Self {
        Self(process::id())
    }

    /// Whether the caller is a forked child of the owner.
    pub fn is_inherited(self) -> bool {
        self != Self::current()
    }

    /// Fails with [`Misuse`](ErrorKind::Misuse) in a forked child. `what` is a noun, such as "writer".
    pub fn check(self, what: &str) -> Result<()> {
        if !self.is_inherited() {
            return Ok(());
        }
        let message =
            format!("this {what} belongs to process {}: a forked child must make its own", self.0);
        Err(Error::new(ErrorKind::Misuse, message))
    }
}
