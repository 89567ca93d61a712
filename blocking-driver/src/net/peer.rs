//! Who may be at the other end of a connection that no secret guards.

use std::net::{SocketAddr, TcpStream};

use super::Side;
#[cfg(target_os = "linux")]
use super::socket_table::{own_user, user_of};
use crate::{Error, ErrorKind, Result};

const ROOT: u32 = 0;

/// Refuses a socket of another user of this machine, or one whose user is not known. It must be
/// called while the other end is waiting for an answer, since a closed socket has no user.
pub(super) fn check_user(stream: &TcpStream, side: Side) -> Result<()> {
    let (near, far) = (canonical(stream.local_addr()?), canonical(stream.peer_addr()?));
    // A listener elsewhere has chosen to do without a secret, and has no user here.
    if side == Side::Dialer && !far.ip().is_loopback() {
        return Ok(());
    }
    let refused = |cause| {
        Error::new(ErrorKind::Refused, format!("{cause}, which takes a secret or `insecure`"))
    };
    match user_of(far, near) {
        Ok(peer) if admits(side, own_user(), peer) => Ok(()),
        Ok(peer) => Err(refused(format!("the other end belongs to another user (id {peer})"))),
        Err(error) => {
            let cause = format!("the system cannot tell which user is at the other end ({error})");
            Err(refused(cause).with_cause(error))
        }
    }
}

/// Root may connect to anyone's listener, so it does not ask whose that is.
fn admits(side: Side, own: u32, peer: u32) -> bool {
    peer == own || peer == ROOT || (side == Side::Dialer && own == ROOT)
}

/// An IPv6 socket shows an IPv4 connection with mapped addresses.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

#[cfg(not(target_os = "linux"))]
fn user_of(_: SocketAddr, _: SocketAddr) -> std::io::Result<u32> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn own_user() -> u32 {
    u32::MAX
}
