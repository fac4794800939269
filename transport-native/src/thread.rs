//! A connection's thread. It connects, reads, keeps the heartbeats, and finishes writes that would
//! have blocked. No handler can hold it up.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_core::port::Endpoint;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::connection::ConnectionState;
use crate::reading::Found;
use crate::socket::{Locked, Shared, Socket};

pub(crate) const SOCKET: Token = Token(0);
const WAKER: Token = Token(1);

struct ConnectionThread {
    shared: Arc<Shared>,
    poll: Poll,
    events: Events,
}

/// The thread ends with the connection, or after the name lookup if that is still running.
pub(crate) fn start(state: ConnectionState, endpoint: Endpoint) -> io::Result<Arc<Shared>> {
    let poll = Poll::new()?;
    let waker = mio::Waker::new(poll.registry(), WAKER)?;
    let shared = Arc::new(Shared::new(state, endpoint.tls.is_some(), waker));
    let mut thread =
        ConnectionThread { shared: shared.clone(), poll, events: Events::with_capacity(4) };
    std::thread::Builder::new().name("leveret-native".into()).spawn(move || {
        if let Err(error) = thread.run(&endpoint) {
            thread.shared.change(|locked| locked.on_lost(error));
        }
    })?;
    Ok(shared)
}

impl ConnectionThread {
    fn run(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        #[cfg(feature = "tls")]
        let tls = endpoint
            .tls
            .as_ref()
            .map(|tls| crate::tls::Tls::new(tls, &endpoint.host))
            .transpose()?;
        #[cfg(not(feature = "tls"))]
        if endpoint.tls.is_some() {
            return Err(io::Error::other("this transport was built without the feature \"tls\""));
        }
        let tcp = Arc::new(self.connect(endpoint)?);
        let socket = Socket {
            tcp: tcp.clone(),
            #[cfg(feature = "tls")]
            tls,
            is_full: false,
        };
        self.shared.change(|locked| locked.socket = Some(socket));
        self.serve(&tcp)
    }

    /// Tries each of the host's addresses in turn.
    fn connect(&mut self, endpoint: &Endpoint) -> io::Result<TcpStream> {
        let mut connected = Err(io::Error::other("the host has no address"));
        for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs()? {
            connected = connected.or_else(|_| self.connect_to(address));
        }
        connected
    }

    fn connect_to(&mut self, address: SocketAddr) -> io::Result<TcpStream> {
        let mut tcp = TcpStream::connect(address)?;
        self.poll.registry().register(&mut tcp, SOCKET, Interest::READABLE | Interest::WRITABLE)?;
        while !self.shared.lock().state.has_ended() {
            self.wait(None)?;
            if let Some(error) = tcp.take_error()? {
                return Err(error);
            }
            match tcp.peer_addr() {
                Err(error) if error.kind() == ErrorKind::NotConnected => {}
                connected => return connected.and(tcp.set_nodelay(true)).map(|()| tcp),
            }
        }
        Err(ErrorKind::ConnectionAborted.into())
    }

    fn wait(&mut self, until: Option<Instant>) -> io::Result<()> {
        let timeout = until.map(|time| time.saturating_duration_since(Instant::now()));
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }

    /// Each round reads once, so a broker that never pauses cannot hold up the heartbeats.
    fn serve(&mut self, tcp: &TcpStream) -> io::Result<()> {
        let (mut next_tick, mut is_ending) = (None, false);
        #[cfg(all(unix, feature = "tokio"))]
        let mut next_look = crate::reading_task::NextLook::default();
        loop {
            // mio reports each change once, so this waits only when nothing can be left to read.
            is_ending |= self.events.iter().any(|event| event.is_read_closed() || event.is_error());
            let may_have_more = match self.shared.read(tcp) {
                Found::Nothing => false,
                Found::SomeBytes => is_ending || cfg!(not(unix)),
                Found::FullBuffer => true,
            };
            let has_ended = self.shared.change(|Locked { state, socket }| {
                if let Some(tuning) = state.agreed() {
                    tick_if_due(&mut next_tick, tuning.heartbeat_seconds, state);
                }
                socket.iter_mut().for_each(|socket| socket.is_full = false);
                state.has_ended()
            });
            if has_ended {
                return Ok(());
            }
            let times = next_tick.into_iter();
            #[cfg(all(unix, feature = "tokio"))]
            let times = times.chain(next_look.update(&self.shared, self.poll.registry(), tcp)?);
            if !may_have_more {
                self.wait(times.min())?;
            }
        }
    }
}

impl Drop for ConnectionThread {
    // After a panic, the connection's users would otherwise wait for ever.
    fn drop(&mut self) {
        self.shared.change(|locked| locked.state.on_lost("the connection's thread has ended"));
    }
}

/// Ticks that a suspended process has missed count as one, so it reads before it blames the broker.
fn tick_if_due(
    next_tick: &mut Option<Instant>,
    heartbeat_seconds: u16,
    state: &mut ConnectionState,
) {
    let now = Instant::now();
    if next_tick.take_if(|time| *time <= now).is_some() {
        state.on_tick();
    }
    if heartbeat_seconds > 0 {
        next_tick.get_or_insert(now + Duration::from_secs(heartbeat_seconds.into()) / 2);
    }
}
