//! Asks Linux which user holds a TCP socket of this machine.
//!
//! `sock_diag(7)` answers with one look-up, however many sockets there are. Kernels and sandboxes
//! that lack it list them all in `/proc/net`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::peer::canonical;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const HEADER_LEN: usize = 16;
const REQUEST_LEN: u32 = 72;

#[derive(Debug, PartialEq)]
struct Record {
    user: u32,
    /// Zero if no process holds the socket. Its user then reads as root.
    inode: u64,
}

pub(super) fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether `user`, as the kernel has named it to this process, is certain to be this process's own.
pub fn is_own_user(user: u32) -> bool {
    user == own_user() && !may_be_anyone(user)
}

/// The user of the socket at `local` that is connected to `remote`. Neither is a mapped address.
pub(super) fn user_of(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    match look_up(local, remote).or_else(|_| scan(local, remote))? {
        None | Some(Record { inode: 0, .. }) => Err(io::Error::other("no process here holds it")),
        Some(Record { user, .. }) if may_be_anyone(user) => {
            Err(io::Error::other("it may be outside this user namespace"))
        }
        Some(Record { user, .. }) => Ok(user),
    }
}

/// A user namespace shows all the users that it does not map under one id.
fn may_be_anyone(user: u32) -> bool {
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid");
    let maps_all = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    user == overflow.ok().and_then(|id| id.trim().parse().ok()).unwrap_or(65534)
        && !fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_all)
}

fn look_up(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Record>> {
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let ports = [local.port().to_be_bytes(), remote.port().to_be_bytes()].concat();
    let request = [
        // `nlmsghdr`, with no sequence number or sender.
        &REQUEST_LEN.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        // `inet_diag_req_v2`, for any state, interface and cookie.
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &[0xff; 4],
        &ports,
        &padded(local.ip()),
        &padded(remote.ip()),
        &[0; 4],
        &[0xff; 8],
    ];
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let kernel = net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    net::send(&kernel, &request.concat(), SendFlags::empty())?;
    let mut reply = [0; 256];
    net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
    // The same error stands for no such socket and for no support for TCP.
    if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    // `inet_diag_msg`. For want of the connection, it may describe a listener on the same port.
    let found = &reply[HEADER_LEN..];
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| found[at + byte]));
    Ok((found[4..8] == ports).then(|| Record { user: word(64), inode: word(68).into() }))
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn scan(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Record>> {
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        for line in BufReader::new(File::open(table)?).lines() {
            if let Some((_, record)) = parse_row(&line?).filter(|row| row.0 == [local, remote]) {
                return Ok(Some(record));
            }
        }
    }
    Ok(None)
}

fn parse_row(line: &str) -> Option<([SocketAddr; 2], Record)> {
    let fields = Vec::from_iter(line.split_whitespace());
    let [_, local, remote, _, _, _, _, user, _, inode, ..] = fields[..] else { return None };
    let record = Record { user: user.parse().ok()?, inode: inode.parse().ok()? };
    Some(([parse_address(local)?, parse_address(remote)?], record))
}

/// The address is printed as 32-bit words in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let words = u128::from_str_radix(host, 16).ok()?;
    let octet = |at: usize| ((words >> (96 - at / 4 * 32)) as u32).to_ne_bytes()[at % 4];
    let host = match host.len() {
        8 => IpAddr::from((words as u32).to_ne_bytes()),
        _ => IpAddr::from(std::array::from_fn::<u8, 16, _>(octet)),
    };
    Some(canonical(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?)))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_tables_name_the_user_of_an_open_socket_and_none_for_a_closed_one() {
        for (bound, dialled) in
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]
        {
            // Not every machine has IPv6.
            if dialled.contains(':') && TcpListener::bind("[::1]:0").is_err() {
                continue;
            }
            let listener = TcpListener::bind((bound, 0)).unwrap();
            let near = listener.local_addr().unwrap();
            let dialer = TcpStream::connect((dialled, near.port())).unwrap();
            let (_accepted, far) = listener.accept().unwrap();
            assert_eq!(user_of(far, near).unwrap(), own_user());
            if let Ok(found) = look_up(far, near) {
                assert_eq!(found, scan(far, near).unwrap());
            }
            drop(dialer);
            assert!(user_of(far, near).is_err());
            assert!(user_of(near, SocketAddr::new(near.ip(), 1)).is_err(), "that is the listener");
        }
    }
}
