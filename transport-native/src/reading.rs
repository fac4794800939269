//! One read of the socket, by the connection's thread or by its reading task.

use std::io::{self, ErrorKind, Read};

use mio::net::TcpStream;

use crate::socket::{Locked, Shared};
use crate::wire::{Reader, Violation};

const READ_BYTES: usize = 128 << 10;
const CLOSED: &str = "the broker closed the connection";

/// Its lock keeps reads in order, and is taken before the connection's other locks.
pub(crate) struct Reading {
    buffer: Vec<u8>,
    /// Under TLS, what the buffer's bytes decrypt to.
    plain: Option<Vec<u8>>,
    reader: Reader,
}

/// What a read has found. On Unix a short one shows that nothing is left, unless the stream has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Found {
    Nothing,
    SomeBytes,
    FullBuffer,
}

enum End {
    Violation(Violation),
    Lost(io::Error),
}

impl Reading {
    pub(crate) fn new(is_encrypted: bool) -> Self {
        let plain = is_encrypted.then(Vec::new);
        Self { buffer: vec![0; READ_BYTES], plain, reader: Reader::new() }
    }

    /// What came before an end is left in the reader.
    fn read(&mut self, mut tcp: &TcpStream, shared: &Shared) -> Result<Found, End> {
        let closed = || End::Lost(io::Error::other(CLOSED));
        let count = match tcp.read(&mut self.buffer) {
            Ok(0) => return Err(closed()),
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Found::Nothing),
            Err(error) => return Err(End::Lost(error)),
        };
        let (mut bytes, mut is_closed) = (&self.buffer[..count], false);
        if let Some(plain) = &mut self.plain {
            is_closed = decrypt(bytes, plain, &mut shared.lock()).map_err(End::Lost)?;
            bytes = plain;
        }
        self.reader.read(bytes, &shared.limits()).map_err(End::Violation)?;
        match count {
            _ if is_closed => Err(closed()),
            READ_BYTES => Ok(Found::FullBuffer),
            _ => Ok(Found::SomeBytes),
        }
    }
}

impl Shared {
    /// Reads once, and gives the connection what has come. An error ends the connection.
    pub(crate) fn read(&self, tcp: &TcpStream) -> Found {
        let mut reading = self.reading();
        let found = reading.read(tcp, self);
        if matches!(found, Ok(Found::Nothing)) {
            return Found::Nothing;
        }
        // The closure owns the guard, so the other reader waits for this change, and no task is woken
        // under it.
        self.change(move |locked| {
            let (reader, state) = (&mut reading.reader, &mut locked.state);
            reader.ready.drain(..).for_each(|(channel, incoming)| state.receive(channel, incoming));
            state.on_bytes();
            if let Some(tuning) = state.agreed() {
                reader.frame_max = tuning.frame_max;
            }
            found.unwrap_or_else(|end| {
                match end {
                    End::Violation(violation) => locked.state.on_violation(&violation),
                    End::Lost(error) => locked.on_lost(error),
                }
                Found::Nothing
            })
        })
    }
}

impl Locked {
    pub(crate) fn on_lost(&mut self, error: io::Error) {
        let why = explained(error, self);
        self.state.on_lost(why.to_string());
    }
}

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn decrypt(bytes: &[u8], plain: &mut Vec<u8>, locked: &mut Locked) -> io::Result<bool> {
    plain.clear();
    #[cfg(feature = "tls")]
    if let Some(crate::socket::Socket { tls: Some(tls), .. }) = &mut locked.socket {
        return tls.decrypt(bytes, plain);
    }
    Ok(false)
}

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn explained(error: io::Error, locked: &Locked) -> io::Error {
    #[cfg(feature = "tls")]
    if let Some(crate::socket::Socket { tls: Some(tls), .. }) = &locked.socket {
        return tls.explain(error);
    }
    error
}
