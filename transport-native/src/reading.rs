//! One read of the socket, by the connection's thread or by its reading task.

use std::io::{self, ErrorKind, Read};

use mio::net::TcpStream;

use crate::socket::{Locked, Shared};
use crate::wire::Reader;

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

impl Reading {
    pub(crate) fn new(is_encrypted: bool) -> Self {
        let plain = is_encrypted.then(Vec::new);
        Self { buffer: vec![0; READ_BYTES], plain, reader: Reader::new() }
    }
}

impl Shared {
    /// Reads once, and gives the connection what has come. An error ends the connection.
    pub(crate) fn read(&self, tcp: &TcpStream) -> Found {
        self.try_read(tcp).unwrap_or_else(|error| {
            self.fail(error);
            Found::Nothing
        })
    }

    fn try_read(&self, mut tcp: &TcpStream) -> io::Result<Found> {
        let mut reading = self.reading();
        let Reading { buffer, plain, reader } = &mut *reading;
        let count = match tcp.read(buffer) {
            Ok(0) => return Err(io::Error::other(CLOSED)),
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Found::Nothing),
            Err(error) => return Err(error),
        };
        let (mut bytes, mut is_closed) = (&buffer[..count], false);
        if let Some(plain) = plain {
            is_closed = decrypt(bytes, plain, &mut self.lock())?;
            bytes = plain;
        }
        let read = reader.read(bytes, &self.limits());

        // The closure owns the guard, so that no task is woken under it.
        self.change(move |Locked { state, .. }| {
            let reader = &mut reading.reader;
            reader.ready.drain(..).for_each(|(channel, incoming)| state.receive(channel, incoming));
            read.unwrap_or_else(|violation| state.on_violation(&violation));
            state.on_bytes();
            if let Some(tuning) = state.agreed() {
                reader.frame_max = tuning.frame_max;
            }
            if is_closed {
                state.on_lost(CLOSED);
            }
        });
        Ok(if count == READ_BYTES { Found::FullBuffer } else { Found::SomeBytes })
    }

    pub(crate) fn fail(&self, error: io::Error) {
        self.change(|locked| {
            let why = explained(error, locked);
            locked.state.on_lost(why.to_string());
        });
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
