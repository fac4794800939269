//! The journal: one ordered list of the broker's records, the observers' observations and the
//! simulator's own actions.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use leveret_core::channel::{Generation, Role};
use leveret_core::consumer::{Control, Key, Publication, Settings, SlotId, Status, Verdict};
use leveret_core::message::Bytes;
use leveret_core::{Tag, Time};
use smallvec::SmallVec;

use crate::broker::{self, Broker, Record};
use crate::chaos::ChaosState;
use crate::choice::{ChoiceSource, Choices};
use crate::clock::Clock;
use crate::executor::TaskId;
use crate::fault::{Fault, Moment};
use crate::lock;
use crate::net::Net;
use crate::timeline::Tone;
use crate::waits::Waits;

/// Identifies one process of a replica, from its start to its exit or crash. The broker model calls
/// it a `ReplicaId`.
pub(crate) type ProcessId = usize;
/// Identifies a job. Jobs are numbered from 0 over all processes.
pub(crate) type JobId = usize;

/// The verdict of each member of a job, with the text of its error.
pub(crate) type Results = SmallVec<[(Verdict, Option<String>); 1]>;

pub(crate) type Entry = (Time, Event);

/// One entry of the journal. It is `repr(u8)` because every checker matches on it, and a separate
/// tag is faster to read than one that the compiler packs into a field.
#[derive(Clone, Debug, PartialEq)]
#[repr(u8)]
pub(crate) enum Event {
    Broker(Record),

    /// A replica has started a process, which takes the next [`ProcessId`].
    Started {
        replica: usize,
    },
    StopAsked {
        process: ProcessId,
    },
    Exited {
        process: ProcessId,
        error: Option<String>,
    },
    Killed {
        process: ProcessId,
    },
    /// The process is not run until it is thawed.
    Frozen {
        process: ProcessId,
    },
    Thawed {
        process: ProcessId,
    },
    /// A background task has started. The one with no name runs the tasks of `tokio::spawn`.
    TaskStarted {
        process: ProcessId,
        worker: TaskId,
        name: Option<String>,
    },
    /// The role of the connection in the [`Record::Dialled`] just before.
    DialledAs(Role),

    Subscribed {
        process: ProcessId,
        queue: String,
        settings: Box<Settings>,
    },
    /// The queue stops, and its process does not.
    Leaves {
        process: ProcessId,
        queue: usize,
    },
    /// The next [`Event::Publishing`] is for a delivery that no handler has had.
    Isolating {
        process: ProcessId,
        queue: usize,
        slot: SlotId,
        tag: Tag,
    },
    /// The task's own code kills its process.
    Aborted {
        worker: TaskId,
    },
    /// A handler has started a job, which takes the next [`JobId`].
    JobStarted {
        process: ProcessId,
        queue: usize,
        worker: TaskId,
        members: Arc<[Member]>,
    },
    /// A handler has come to a wait. It is written only while a fault is tied to one.
    JobWaits {
        job: JobId,
    },
    JobEnded {
        job: JobId,
        results: Results,
    },
    Publishing {
        process: ProcessId,
        queue: usize,
        slot: SlotId,
        publication: Publication,
    },
    Controlled {
        process: ProcessId,
        queue: usize,
        control: Control,
        is_by_store: bool,
    },
    Observed {
        process: ProcessId,
        queue: usize,
        status: Box<Status>,
    },

    FaultInjected {
        replica: Option<usize>,
        fault: Fault,
    },
    /// A fault has struck one message, handler or fake, which `subject` names.
    FaultAimed {
        replica: Option<usize>,
        fault: Fault,
        subject: String,
        messages: Vec<usize>,
    },
    /// A task has reached a pause in a fake. It is written only while a fault is tied to a wait.
    FakeCalled {
        worker: TaskId,
    },
    /// A fault that lasted is over.
    FaultEnded(Fault),
    /// A fake has failed or paused at this point.
    FakeFault {
        worker: TaskId,
        point: String,
        pause: Option<std::time::Duration>,
    },
    Note {
        worker: Option<TaskId>,
        text: String,
    },
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Database(Box<DatabaseStep>),
    /// No task can run.
    Idle,
}

/// Something that has happened in a process's session with the database.
#[derive(Clone, Debug)]
pub(crate) struct DatabaseStep {
    pub(crate) process: ProcessId,
    pub(crate) task: TaskId,
    pub(crate) job: Option<JobId>,
    pub(crate) moment: Option<Moment>,
    pub(crate) tone: Tone,
    /// It is empty if the timeline has no line for the step.
    pub(crate) text: String,
    /// The same with the statement's values.
    pub(crate) with_values: Option<String>,
    /// Who has the lock that the statement waits for.
    pub(crate) holder: Option<(ProcessId, Option<JobId>)>,
}

/// Values are left out, so that a service may store the real time or a random id.
impl PartialEq for DatabaseStep {
    fn eq(&self, other: &Self) -> bool {
        let fields = |it: &Self| (it.process, it.task, it.job, it.moment, it.holder);
        fields(self) == fields(other) && self.text == other.text
    }
}

/// One delivery of a job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) tag: Tag,
    pub(crate) generation: Generation,
    pub(crate) slot: SlotId,
    pub(crate) attempt: u32,
    pub(crate) redelivered: bool,
    pub(crate) key: Option<Key>,
    pub(crate) body: Bytes,
}

/// What the simulator shares with the code that runs inside it.
pub(crate) struct SimShared {
    pub(crate) net: Net,
    pub(crate) clock: Arc<Clock>,
    pub(crate) choices: Choices,
    pub(crate) chaos: Mutex<ChaosState>,
    pub(crate) waits: Waits,
    pub(crate) jobs_started: AtomicUsize,
    pub(crate) queue_losses: Mutex<crate::observer::QueueLosses>,
    unread: Mutex<Vec<Entry>>,
    has_unread: AtomicBool,
}

impl SimShared {
    pub(crate) fn new(source: ChoiceSource) -> Self {
        let choices = Choices::new(source);
        let mut broker = Broker::new(broker::Settings::default(), choices.clone());
        broker.ledger().start();
        let (clock, chaos, waits, jobs_started, queue_losses, unread, has_unread) =
            Default::default();
        Self {
            net: Net::new(broker),
            clock,
            choices,
            chaos,
            waits,
            jobs_started,
            queue_losses,
            unread,
            has_unread,
        }
    }

    pub(crate) fn write(&self, event: Event) {
        let mut unread = lock(&self.unread);
        self.copy_ledger(&mut unread);
        unread.push((self.clock.now(), event));
        self.has_unread.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn has_unread(&self) -> bool {
        self.has_unread.load(Ordering::Relaxed) || self.net.has_records()
    }

    /// Moves the unread entries to the end of `entries`.
    #[inline]
    pub(crate) fn read_into(&self, entries: &mut Vec<Entry>) {
        if self.has_unread.load(Ordering::Relaxed) {
            self.has_unread.store(false, Ordering::Relaxed);
            entries.append(&mut lock(&self.unread));
        }
        self.copy_ledger(entries);
    }

    #[inline]
    fn copy_ledger(&self, entries: &mut Vec<Entry>) {
        if self.net.has_records() {
            self.net.take_records(|time, record| entries.push((time, Event::Broker(record))));
        }
    }
}
