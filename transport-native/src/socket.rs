//! What a connection's thread shares with its users: the protocol's state and the socket's writing
//! half under one lock, and its reading half under another.

use std::io::{self, Write};
use std::mem;
use std::net::Shutdown;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use mio::net::TcpStream;

use crate::connection::ConnectionState;
use crate::reading::Reading;
use crate::wire::{BodyLimits, Output};

pub(crate) struct Shared {
    locked: Mutex<Locked>,
    /// It has a lock of its own, so that the thread can parse while others ack.
    limits: Mutex<BodyLimits>,
    reading: Mutex<Reading>,
    #[cfg(all(unix, feature = "tokio"))]
    pub(crate) task_reads: crate::reading_task::TaskReads,
    thread_waker: mio::Waker,
}

pub(crate) struct Locked {
    pub(crate) state: ConnectionState,
    /// It is present from when TCP has connected until the connection ends.
    pub(crate) socket: Option<Socket>,
}

pub(crate) struct Socket {
    pub(crate) tcp: Arc<TcpStream>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::tls::Tls>,
    /// A write would block, so the thread goes on with it when the socket has room.
    pub(crate) is_full: bool,
}

impl Shared {
    pub(crate) fn new(
        state: ConnectionState,
        is_encrypted: bool,
        thread_waker: mio::Waker,
    ) -> Self {
        Self {
            locked: Mutex::new(Locked { state, socket: None }),
            limits: Mutex::default(),
            reading: Mutex::new(Reading::new(is_encrypted)),
            #[cfg(all(unix, feature = "tokio"))]
            task_reads: Default::default(),
            thread_waker,
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Locked> {
        lock(&self.locked)
    }

    pub(crate) fn limits(&self) -> MutexGuard<'_, BodyLimits> {
        lock(&self.limits)
    }

    pub(crate) fn reading(&self) -> MutexGuard<'_, Reading> {
        lock(&self.reading)
    }

    pub(crate) fn wake_thread(&self) {
        // It fails only if the system is out of resources, and the socket wakes the thread too.
        let _ = self.thread_waker.wake();
    }

    /// Makes a change, writes what is due, and wakes whoever the change concerns.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Locked) -> T) -> T {
        let mut locked = self.lock();
        let result = change(&mut locked);
        locked.flush();
        if locked.state.has_ended() {
            locked.socket.take().inspect(Socket::shut);
            self.wake_thread();
        }
        let wakers = mem::take(&mut locked.state.wakers);
        drop(locked);
        wakers.into_iter().for_each(Waker::wake);
        result
    }
}

impl Locked {
    /// Writes as much as the socket takes without blocking.
    pub(crate) fn flush(&mut self) {
        let Some(socket) = self.socket.as_mut().filter(|socket| !socket.is_full) else { return };
        if let Err(error) = socket.write(&mut self.state.output) {
            socket.is_full = true;
            // The thread reports the end, after it has read any reason that the broker gave.
            if error.kind() != io::ErrorKind::WouldBlock {
                socket.shut();
            }
        }
    }
}

impl Socket {
    fn write(&mut self, output: &mut Output) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(output, &self.tcp);
        }
        while !output.unwritten().is_empty() {
            output.on_written((&*self.tcp).write(output.unwritten())?);
        }
        Ok(())
    }

    fn shut(&self) {
        // It fails only if the peer has already reset the connection.
        let _ = self.tcp.shutdown(Shutdown::Both);
    }
}

/// Ignores poisoning: no user code runs under these locks, so the panic is already reported.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
