use std::collections::{BTreeSet, VecDeque};
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use leveret_core::port::Endpoint;

use crate::frames::FrameLog;
use crate::{Method, SentMethod, SentSettlement, loopback_endpoint, loopback_url};

const PROTOCOL_HEADER_BYTES: usize = 8;
/// The type, the channel and the payload's size.
const FRAME_HEAD_BYTES: usize = 7;
/// How many reads from the broker may wait to be forwarded.
const QUEUED_READS: usize = 64;
/// A throttled connection forwards this much at a time.
const THROTTLED_BYTES: usize = 16 << 10;

/// A TCP proxy on loopback that fails on demand. Dropping it cuts its connections.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    state: Arc<Shared>,
}

/// What the proxy does to a chosen method frame from a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// Its connection is shut, and it never arrives.
    Cut,
    /// It is dropped, as are all later bytes of its connection.
    Swallow,
    /// A settlement names a tag that was never issued, so the broker closes its channel.
    SpoilTag,
    /// It arrives, and the proxy starts to [hold](Proxy::hold) what the broker sends.
    Hold,
    /// The frame passes, so that the next trap gets a later frame.
    Pass,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Debug, Default)]
struct State {
    mode: Mode,
    accepted: usize,
    refused: usize,
    connections: Vec<Arc<Connection>>,
    log: FrameLog,
    traps: VecDeque<(Method, Trap)>,
    rewrites: Vec<(Vec<u8>, Vec<u8>)>,
    holds: bool,
    delay: Duration,
    bytes_per_second: Option<u32>,
    publishing_only: bool,
}

/// What the proxy does with a new connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Pass,
    Swallow,
    Refuse,
    Stop,
}

#[derive(Debug)]
struct Connection {
    number: usize,
    client: TcpStream,
    broker: TcpStream,
    swallows: AtomicBool,
    client_has_closed: AtomicBool,
    is_publishing: AtomicBool,
}

impl Proxy {
    /// A proxy in front of the broker on that loopback port.
    #[must_use]
    pub fn to(broker_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let port = listener.local_addr().expect("a bound listener").port();
        let state = Arc::<Shared>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.lock().mode == Mode::Stop {
                    return;
                }
                if shared.accept(client, broker_port).is_err() {
                    shared.lock().refused += 1;
                }
            }
        });
        Self { port, state }
    }

    /// The broker's URL by way of this proxy.
    #[must_use]
    pub fn url(&self) -> String {
        loopback_url(self.port)
    }

    /// The broker's endpoint by way of this proxy.
    #[must_use]
    pub fn endpoint(&self) -> Endpoint {
        loopback_endpoint(self.port)
    }

    /// Makes [`cut`](Self::cut), [`refuse`](Self::refuse), [`hold`](Self::hold) and
    /// [`throttle`](Self::throttle) affect only connections whose name says that they publish.
    pub fn affect_only_publishing(&self) {
        self.state.lock().publishing_only = true;
    }

    /// Shuts both ends of every open connection. It does not affect new ones.
    pub fn cut(&self) {
        let state = &mut *self.state.lock();
        let (affected, others): (Vec<_>, _) =
            state.connections.iter().cloned().partition(|connection| state.affects(connection));
        affected.iter().for_each(|connection| connection.shut());
        state.connections = others;
    }

    /// Drops all bytes both ways, on present and new connections. Neither end sees the other's FIN.
    pub fn swallow(&self) {
        let mut state = self.state.lock();
        state.mode = Mode::Swallow;
        state
            .connections
            .iter()
            .for_each(|connection| connection.swallows.store(true, Ordering::SeqCst));
    }

    /// Closes each new connection at once. Present ones go on.
    pub fn refuse(&self) {
        self.state.lock().mode = Mode::Refuse;
    }

    /// Lets new connections through. One that has lost bytes stays swallowed.
    pub fn restore(&self) {
        self.state.lock().mode = Mode::Pass;
    }

    /// Sets a trap for the next `method` that a client sends, once all earlier traps have fired.
    pub fn trap(&self, method: Method, trap: Trap) {
        self.state.lock().traps.push_back((method, trap));
    }

    /// How many traps have not fired yet.
    #[must_use]
    pub fn traps_left(&self) -> usize {
        self.state.lock().traps.len()
    }

    /// Replaces bytes in clients' frames, so that a client can send what its library refuses to.
    pub fn rewrite<const N: usize>(&self, from: &[u8; N], to: &[u8; N]) {
        self.state.lock().rewrites.push((from.into(), to.into()));
    }

    /// Holds back what the broker sends, until [`release`](Self::release).
    pub fn hold(&self) {
        self.state.lock().holds = true;
    }

    /// Makes what the broker sends take this much longer, which adds as much to a round trip.
    pub fn delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// Limits each connection to this many bytes a second in each direction.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.state.lock().bytes_per_second = Some(bytes_per_second);
    }

    /// Passes on what was held.
    pub fn release(&self) {
        self.state.lock().holds = false;
        self.state.released.notify_all();
    }

    /// How many connections are open on the clients' side.
    #[must_use]
    pub fn open_connections(&self) -> usize {
        let state = self.state.lock();
        state
            .connections
            .iter()
            .filter(|connection| !connection.client_has_closed.load(Ordering::SeqCst))
            .count()
    }

    /// How many connections clients have ever made, the refused included.
    #[must_use]
    pub fn attempts(&self) -> usize {
        let state = self.state.lock();
        state.accepted + state.refused
    }

    /// Every ack, reject and nack so far, in order.
    #[must_use]
    pub fn settlements(&self) -> Vec<SentSettlement> {
        let state = self.state.lock();
        assert!(!state.log.saw_cumulative_nack, "a client sent a cumulative nack");
        state.log.settlements.clone()
    }

    /// Every method frame so far, in order.
    #[must_use]
    pub fn methods(&self) -> Vec<SentMethod> {
        self.state.lock().log.methods.clone()
    }

    /// How often clients have sent `method`.
    #[must_use]
    pub fn count(&self, method: Method) -> usize {
        self.state.lock().log.methods.iter().filter(|sent| sent.method == method).count()
    }

    /// The queues that clients have declared, leaving out mere checks.
    #[must_use]
    pub fn declared_queues(&self) -> BTreeSet<String> {
        self.state.lock().log.declared_queues.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().mode = Mode::Stop;
        self.state.lock().publishing_only = false;
        self.cut();
        self.release();
        // Wakes the listener's thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl State {
    fn affects(&self, connection: &Connection) -> bool {
        !self.publishing_only || connection.is_publishing.load(Ordering::SeqCst)
    }

    fn rate_of(&self, connection: &Connection) -> Option<u32> {
        self.bytes_per_second.filter(|_| self.affects(connection))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn accept(self: &Arc<Self>, client: TcpStream, broker_port: u16) -> io::Result<()> {
        let mut state = self.lock();
        // A publishing connection is refused later, once its login has shown its name.
        if state.mode == Mode::Stop || (state.mode == Mode::Refuse && !state.publishing_only) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let broker = TcpStream::connect((Ipv4Addr::LOCALHOST, broker_port))?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let connection = Arc::new(Connection {
            number: state.accepted,
            client,
            broker,
            swallows: AtomicBool::new(state.mode == Mode::Swallow),
            client_has_closed: AtomicBool::new(false),
            is_publishing: AtomicBool::new(false),
        });
        state.accepted += 1;
        state.connections.push(connection.clone());

        let (shared, upstream) = (self.clone(), connection.clone());
        thread::spawn(move || {
            let Err(_) = shared.relay_frames(&upstream);
            upstream.client_has_closed.store(true, Ordering::SeqCst);
            shared.forward_close(&upstream);
        });
        // Reading continues while earlier bytes wait, so that delays overlap as on a real network.
        let (sender, queued) = mpsc::sync_channel(QUEUED_READS);
        let (shared, downstream) = (self.clone(), connection.clone());
        thread::spawn(move || {
            let mut bytes = vec![0; 64 * 1024];
            while let Ok(count @ 1..) = (&downstream.broker).read(&mut bytes) {
                let due = Instant::now() + shared.lock().delay;
                let _ = sender.send((due, bytes[..count].to_vec()));
            }
        });
        let shared = self.clone();
        thread::spawn(move || {
            for (due, bytes) in queued {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let is_held = |state: &mut State| state.holds && state.affects(&connection);
                drop(shared.released.wait_while(shared.lock(), is_held));
                shared.forward(&connection, &connection.client, &bytes);
            }
            shared.forward_close(&connection);
        });
        Ok(())
    }

    fn relay_frames(&self, connection: &Connection) -> io::Result<std::convert::Infallible> {
        let mut client = BufReader::new(&connection.client);
        let mut frame = vec![0; PROTOCOL_HEADER_BYTES];
        client.read_exact(&mut frame)?;
        loop {
            self.forward(connection, &connection.broker, &frame);
            let mut head = [0; FRAME_HEAD_BYTES];
            client.read_exact(&mut head)?;
            let [_, _, _, size @ ..] = head;
            frame.clear();
            frame.extend(head);
            // The payload, and the frame's end mark.
            frame.resize(FRAME_HEAD_BYTES + u32::from_be_bytes(size) as usize + 1, 0);
            client.read_exact(&mut frame[FRAME_HEAD_BYTES..])?;
            self.inspect(connection, &mut frame);
        }
    }

    fn inspect(&self, connection: &Connection, frame: &mut [u8]) {
        let mut state = self.lock();
        for (from, to) in &state.rewrites {
            if let Some(at) = frame.windows(from.len()).position(|bytes| bytes == from) {
                frame[at..][..to.len()].copy_from_slice(to);
            }
        }
        let Some(method) = state.log.add(connection.number, frame) else { return };
        if method == Method::START_OK && String::from_utf8_lossy(frame).contains(" publishing") {
            connection.is_publishing.store(true, Ordering::SeqCst);
            if state.mode == Mode::Refuse && state.publishing_only {
                connection.shut();
            }
        }
        let is_live = !connection.swallows.load(Ordering::SeqCst);
        match state.traps.pop_front_if(|(awaited, _)| is_live && *awaited == method) {
            Some((_, Trap::Cut)) => connection.shut(),
            Some((_, Trap::Swallow)) => connection.swallows.store(true, Ordering::SeqCst),
            Some((_, Trap::SpoilTag)) => frame[FRAME_HEAD_BYTES + size_of::<Method>()] = 1,
            Some((_, Trap::Hold)) => state.holds = true,
            Some((_, Trap::Pass)) | None => {}
        }
    }

    fn forward(&self, connection: &Connection, mut to: &TcpStream, bytes: &[u8]) {
        let rate = self.lock().rate_of(connection);
        for chunk in bytes.chunks(if rate.is_some() { THROTTLED_BYTES } else { usize::MAX }) {
            // A write fails if that end has closed, which its reading thread handles.
            if connection.swallows.load(Ordering::SeqCst) || to.write_all(chunk).is_err() {
                return;
            }
            if let Some(rate) = rate {
                thread::sleep(Duration::from_secs_f64(chunk.len() as f64 / f64::from(rate)));
            }
        }
    }

    fn forward_close(&self, connection: &Connection) {
        if !connection.swallows.load(Ordering::SeqCst) {
            connection.shut();
            self.lock().connections.retain(|other| other.number != connection.number);
        }
    }
}

impl Connection {
    fn shut(&self) {
        for end in [&self.client, &self.broker] {
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}
