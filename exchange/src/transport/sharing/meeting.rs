//! Hands the memory of a link from one process to the other, over sockets in Linux's abstract
//! namespace. Those have no file to leave behind, and are unknown to other network namespaces.
//!
//! Any user can see such a socket and connect to it. So each end checks the other's user, and the
//! visitor shows a token that only the TCP connection has carried. Nothing here waits.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Resource, getrlimit};
use tensorwire_blocking_driver::net::is_own_user;

use super::memory::{Mapping, allocate};
use super::ring::{Ring, Rings};
use super::{Attempt, Invitation, Seat};
use crate::transport::Direction;

/// How many callers may be waiting, strangers included.
const BACKLOG: usize = 16;

/// The dialer's part: a socket that awaits one visitor.
pub(super) struct Host {
    listener: OwnedFd,
    invitation: Invitation,
}

impl Host {
    pub(super) fn new() -> io::Result<Self> {
        let (listener, invitation) = (socket()?, Invitation { name: random()?, token: random()? });
        net::bind(&listener, &address(invitation)?)?;
        net::listen(&listener, BACKLOG as i32)?;
        Ok(Self { listener, invitation })
    }

    pub(super) fn invitation(&self) -> Invitation {
        self.invitation
    }

    /// Takes what the visitor has brought.
    pub(super) fn receive(self, seat: Seat, link: &TcpStream) -> Attempt {
        let outbound = self.next_ring(Direction::Out, link)?;
        Ok(Arc::new(Rings::new(self.next_ring(Direction::In, link)?, outbound, seat)))
    }

    fn next_ring(&self, direction: Direction, link: &TcpStream) -> io::Result<Ring> {
        let mut outcome = Err(io::Error::other("the other end did not come"));
        for _ in 0..=BACKLOG {
            let caller = match net::accept_with(&self.listener, SocketFlags::CLOEXEC) {
                Err(rustix::io::Errno::AGAIN) => break,
                caller => caller?,
            };
            outcome = self.admit(&caller).and_then(|memory| ring(direction, caller, memory, link));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The memory that `caller` has sent, if it is the visitor.
    fn admit(&self, caller: &OwnedFd) -> io::Result<OwnedFd> {
        check_user(caller)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut token, mut control) = ([0; 16], RecvAncillaryBuffer::new(&mut space));
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(caller, &mut [IoSliceMut::new(&mut token)], &mut control, flags)?;
        if u128::from_le_bytes(token) != self.invitation.token {
            return Err(io::Error::other("a caller had the wrong token"));
        }
        let memory = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        memory.ok_or_else(|| io::Error::other("the memory's descriptor did not arrive"))
    }
}

/// The listener's part: makes the memory of each direction, and brings it to the host.
pub(super) fn visit(invitation: Invitation, seat: Seat, link: &TcpStream) -> Attempt {
    let bring = |direction| {
        let memory = allocate()?;
        ring(direction, call(invitation, &memory)?, memory, link)
    };
    let inbound = bring(Direction::In)?;
    Ok(Arc::new(Rings::new(inbound, bring(Direction::Out)?, seat)))
}

/// Connects to the host, and leaves it the token and `memory`.
pub(super) fn call(invitation: Invitation, memory: &OwnedFd) -> io::Result<OwnedFd> {
    let (socket, descriptors) = (socket()?, [memory.as_fd()]);
    net::connect(&socket, &address(invitation)?)?;
    check_user(&socket)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (token, mut control) =
        (invitation.token.to_le_bytes(), SendAncillaryBuffer::new(&mut space));
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(&socket, &[IoSlice::new(&token)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(socket)
}

fn ring(
    direction: Direction,
    socket: OwnedFd,
    memory: OwnedFd,
    link: &TcpStream,
) -> io::Result<Ring> {
    let socket = UnixStream::from(socket);
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(link.read_timeout()?)?;
    socket.set_write_timeout(link.write_timeout()?)?;
    Ok(Ring::new(direction, socket, Mapping::new(&memory)?))
}

/// A link takes one descriptor more than over TCP, which a process that runs short cannot spare.
fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    // A new descriptor has the lowest number that is free.
    match getrlimit(Resource::Nofile).current {
        Some(limit) if socket.as_raw_fd() as u64 >= limit / 2 => {
            Err(io::Error::other("half of this process's descriptors are in use"))
        }
        _ => Ok(socket),
    }
}

fn address(Invitation { name, .. }: Invitation) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("tensorwire-{name:032x}").as_bytes())?)
}

fn check_user(socket: &OwnedFd) -> io::Result<()> {
    // `rustix` cannot represent the credentials of a peer in another PID namespace.
    match getsockopt(socket, PeerCredentials)?.uid() {
        user if is_own_user(user) => Ok(()),
        user => Err(io::Error::other(format!("the other end belongs to another user (id {user})"))),
    }
}

fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(u128::from_le_bytes(bytes))
}
