//! On tokio's current-thread runtime a task reads the socket, so that a delivery costs no switch
//! between threads.
//!
//! The connection's thread stops watching the socket once that task has read it, and only looks at it
//! from time to time. It watches again when the task has not read between two looks: the link is idle,
//! or a handler blocks the runtime. Other runtimes get no such task, since their service runs on
//! another thread than their reactor.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::reading::Found;
use crate::socket::Shared;
use crate::thread::SOCKET;

/// The thread reads at each look, so no bytes wait longer than this while a handler blocks the runtime.
/// It is well below the core's shortest wait for the broker, which is 100 ms.
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// What the task and the thread know of each other. Either may read at any time, so a stale value
/// costs only a wake-up.
#[derive(Default)]
pub(crate) struct TaskReads {
    since_last_look: AtomicBool,
    is_known_to_thread: AtomicBool,
}

/// Starts the task, if the caller is in such a runtime. It ends with the connection.
pub(crate) fn start(shared: &Arc<Shared>) -> Option<()> {
    // tokio panics if the runtime was built without I/O, and has no way to ask.
    let runtime = Handle::try_current().ok().filter(|_| cfg!(panic = "unwind"));
    let runtime = runtime.filter(|it| it.runtime_flavor() == RuntimeFlavor::CurrentThread)?;
    let tcp = shared.lock().socket.as_ref()?.tcp.clone();
    let copy = tcp.as_fd().try_clone_to_owned().ok()?;
    let watched = catch_unwind(|| tokio::net::TcpStream::from_std(copy.into())).ok()?.ok()?;
    runtime.spawn(read(Arc::clone(shared), tcp, watched));
    Some(())
}

async fn read(shared: Arc<Shared>, tcp: Arc<TcpStream>, watched: tokio::net::TcpStream) {
    let TaskReads { since_last_look, is_known_to_thread } = &shared.task_reads;
    while watched.readable().await.is_ok() {
        // `WouldBlock` makes tokio wait for more.
        let is_full = watched.try_io(tokio::io::Interest::READABLE, || match shared.read(&tcp) {
            Found::FullBuffer => Ok(()),
            Found::Nothing | Found::SomeBytes => Err(ErrorKind::WouldBlock.into()),
        });
        if !since_last_look.swap(true, Relaxed) && !is_known_to_thread.load(Relaxed) {
            shared.wake_thread();
        }
        if shared.lock().state.has_ended() {
            return;
        } else if is_full.is_ok() {
            tokio::task::yield_now().await;
        }
    }
}

/// When the thread next looks whether the task still reads. It is absent while the thread watches
/// the socket.
#[derive(Default)]
pub(crate) struct NextLook(Option<Instant>);

impl NextLook {
    /// Looks if that is due, and returns when it next is.
    pub(crate) fn update(
        &mut self,
        shared: &Shared,
        registry: &Registry,
        tcp: &TcpStream,
    ) -> io::Result<Option<Instant>> {
        if self.0.is_some_and(|next_look| Instant::now() < next_look) {
            return Ok(self.0);
        }
        let task_reads = shared.task_reads.since_last_look.swap(false, Relaxed);
        if shared.task_reads.is_known_to_thread.swap(task_reads, Relaxed) != task_reads {
            let both = Interest::READABLE | Interest::WRITABLE;
            let interest = if task_reads { Interest::WRITABLE } else { both };
            registry.reregister(&mut SourceFd(&tcp.as_raw_fd()), SOCKET, interest)?;
        }
        self.0 = task_reads.then(|| Instant::now() + LOOK_EVERY);
        Ok(self.0)
    }
}
