//! Mutual proof of a shared secret by HMAC challenge and response; see the spec's handshake page.

use std::io::{self, Read, Write};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::NetOptions;
use crate::{Error, ErrorKind, Result};

const MAGIC: [u8; 4] = *b"\x89TWH";
const VERSION: u8 = 1;
const NONCE_LEN: usize = 32;
const ACCEPTED: u8 = 1;

/// Which end of a connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The end that speaks first.
    Dialer,
    /// The end that answers.
    Listener,
}

/// Runs the handshake over any connected stream, and returns the other end's greeting. It reads no
/// byte beyond the handshake, and waits as long as `stream` does.
pub fn handshake(
    stream: &mut (impl Read + Write),
    side: Side,
    options: &NetOptions,
) -> Result<Vec<u8>> {
    handshake_if(stream, side, options, || Ok(()))
}

/// As [`handshake`]. `admit` has its say after the other end's hello, while that end waits.
pub(super) fn handshake_if(
    stream: &mut (impl Read + Write),
    side: Side,
    options: &NetOptions,
    admit: impl FnOnce() -> Result<()>,
) -> Result<Vec<u8>> {
    let ours = hello(&options.greeting)?;
    if side == Side::Dialer {
        send(stream, &ours)?;
    }
    let (theirs, greeting) = receive_hello(stream)?;
    admit()?;
    let proof = |prover: Side| {
        let mac =
            Hmac::<Sha256>::new_from_slice(&options.secret).expect("HMAC takes keys of any length");
        let [first, second] =
            if side == Side::Dialer { [&ours, &theirs] } else { [&theirs, &ours] };
        mac.chain_update([prover as u8]).chain_update(first).chain_update(second)
    };
    let check = |stream: &mut _, prover| {
        let given: [u8; 32] = receive(stream)?;
        proof(prover).verify_slice(&given).map_err(|_| wrong_secret())
    };
    let our_proof = proof(side).finalize().into_bytes();
    // The dialer proves itself first, so that a stranger gets nothing to guess the secret from.
    if side == Side::Dialer {
        send(stream, &our_proof)?;
        if receive(stream)? != [ACCEPTED] {
            return Err(wrong_secret());
        }
        check(stream, Side::Listener)?;
    } else {
        send(stream, &ours)?;
        check(stream, Side::Dialer).inspect_err(|_| _ = send(stream, &[0]))?;
        send(stream, &[&[ACCEPTED], &our_proof[..]].concat())?;
    }
    Ok(greeting)
}

fn hello(greeting: &[u8]) -> Result<Vec<u8>> {
    let len = u16::try_from(greeting.len())
        .map_err(|_| Error::new(ErrorKind::Misuse, "a greeting is at most 65,535 bytes"))?;
    let mut nonce = [0; NONCE_LEN];
    getrandom::fill(&mut nonce).map_err(io::Error::from)?;
    Ok([&MAGIC[..], &[VERSION], &nonce, &len.to_le_bytes(), greeting].concat())
}

/// The other end's whole hello, and the greeting in it.
fn receive_hello(stream: &mut impl Read) -> Result<(Vec<u8>, Vec<u8>)> {
    if receive(stream)? != MAGIC {
        return Err(refused("the other end does not speak the tensorwire handshake"));
    }
    let [version] = receive(stream)?;
    if version != VERSION {
        return Err(refused(format!(
            "the other end speaks handshake version {version}, not {VERSION}"
        )));
    }
    let (nonce, len) = (receive::<NONCE_LEN>(stream)?, receive(stream)?);
    let mut greeting = vec![0; u16::from_le_bytes(len).into()];
    receive_into(stream, &mut greeting)?;
    Ok(([&MAGIC[..], &[version], &nonce, &len, &greeting].concat(), greeting))
}

fn send(stream: &mut impl Write, bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes)?;
    Ok(stream.flush()?)
}

fn receive<const N: usize>(stream: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    receive_into(stream, &mut bytes).map(|()| bytes)
}

fn receive_into(stream: &mut impl Read, bytes: &mut [u8]) -> Result<()> {
    stream.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => refused(
            "the other end closed the connection during the handshake, as it does to another \
             user when there is no secret",
        ),
        _ => error.into(),
    })
}

fn wrong_secret() -> Error {
    refused("the two ends do not hold the same secret")
}

fn refused(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Refused, cause)
}
