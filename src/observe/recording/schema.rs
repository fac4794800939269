//! The entries of a recording as they are stored. These types are a copy of the consumer's inputs
//! and actions, so that the consumer is free to change while old files keep opening.
//!
//! Postcard numbers variants by their place. Never change or remove a variant or a field here. Add
//! a variant at the end of its enum, and raise the format's version if the last one is released.

use std::num::NonZeroU16;
use std::time::Duration;

use leveret_core::channel::ChannelEvent;
use leveret_core::{Confirm, FaultKind, PublishId, Settlement, Tag, Time, channel, consumer};
use serde::{Deserialize, Serialize};

/// A stored type, and the type of the consumer that it stands for.
pub(super) trait Stored {
    type Live;

    fn of(live: Self::Live) -> Self;

    fn live(self) -> Self::Live;
}

impl<T: Stored> Stored for Option<T> {
    type Live = Option<T::Live>;

    fn of(live: Self::Live) -> Self {
        live.map(T::of)
    }

    fn live(self) -> Self::Live {
        self.map(T::live)
    }
}

/// Defines stored types, and converts them by the names of their variants and fields. When the
/// consumer's type no longer has the same shape, this fails to compile: write that `impl` by hand.
macro_rules! stored {
    ($($same:ty),* ; as they are) => {$(
        impl Stored for $same {
            type Live = Self;
            fn of(live: Self) -> Self { live }
            fn live(self) -> Self { self }
        }
    )*};
    ($(struct $from:ident::$name:ident { $($field:tt as $as:ident: $ty:ty),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub(super) struct $name { $(pub(super) $as: $ty),* }
        impl Stored for $name {
            type Live = $from::$name;
            fn of(live: Self::Live) -> Self { Self { $($as: Stored::of(live.$field)),* } }
            fn live(self) -> Self::Live { $from::$name { $($field: self.$as.live()),* } }
        }
    )*};
    ($(enum $from:ident::$name:ident { $($variant:ident $(($one:ident: $one_ty:ty))? $({ $($field:ident: $ty:ty),* })?),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub(super) enum $name { $($variant $(($one_ty))? $({ $($field: $ty),* })?),* }
        impl Stored for $name {
            type Live = $from::$name;
            fn of(live: Self::Live) -> Self {
                match live {$(
                    $from::$name::$variant $(($one))? $({ $($field),* })? =>
                        Self::$variant $((Stored::of($one)))? $({ $($field: Stored::of($field)),* })?,
                )*}
            }
            fn live(self) -> Self::Live {
                match self {$(
                    Self::$variant $(($one))? $({ $($field),* })? =>
                        $from::$name::$variant $(($one.live()))? $({ $($field: $field.live()),* })?,
                )*}
            }
        }
    )*};
}

// The types of `leveret_core` among these are public API, which cannot change either.
stored!(bool, u8, u16, u32, u64, NonZeroU16, Duration, Tag, PublishId, Settlement, FaultKind; as they are);

stored! {
    struct channel::Generation { 0 as number: u64 }
    struct channel::Bucket { 0 as index: u8 }
    struct consumer::SlotId { 0 as index: u16 }
    struct consumer::Key { 0 as hash: u64 }
    struct consumer::Rate { interval as interval: Duration, burst as burst: NonZeroU16 }
    struct consumer::Ticket {
        generation as generation: Generation, slot as slot: SlotId, tag as tag: Tag, attempt as attempt: u32
    }
}

stored! {
    enum channel::Role { Consumer, Publisher }
    enum channel::Target { Bucket(bucket: Bucket), DeadLetter }
    enum channel::Step {
        Connect, OpenChannel, Declare(index: u16), Qos, Consume, Confirms, Restore(target: Target), Cancel
    }
    enum channel::Command { Step(step: Step), Close, Abort }
    enum consumer::Address { Fixed, Requested, Missing }
    enum consumer::PublishFailure {
        Returned, Nacked, TimedOut, ChannelEnded, Unsendable, Refused(fault: FaultKind)
    }
    enum consumer::Cause {
        Retry, DeadLetter, Error, Panic, Timeout, Undecodable, UnknownType, Reply(failure: PublishFailure)
    }
    enum consumer::Verdict {
        Ack,
        Reply(address: Address),
        Retry { cause: Cause, after: Option<Duration> },
        DeadLetter(cause: Cause),
        Drop,
        Fatal,
        Interrupted,
        Emit { messages: NonZeroU16, reply: Option<Address> },
    }
    enum consumer::Control {
        Pause, Resume, Concurrency(jobs: NonZeroU16), Prefetch(count: NonZeroU16), RateLimit(rate: Option<Rate>)
    }
    enum consumer::SlotUpdate { Keep(slot: SlotId), Release(slot: SlotId), Unchanged }
    enum consumer::Publication {
        Reply(address: Address),
        Copy { target: Target, cause: Cause, lossy: bool },
        Emit { messages: NonZeroU16 },
    }
    enum consumer::Action {
        Settle { settlement: Settlement, slot: SlotId },
        Publish {
            id: PublishId, generation: Generation, slot: SlotId, publication: Publication, attempt: u32, release: bool
        },
        Channel { role: Role, generation: Generation, command: Command },
        Forget(generation: Generation),
        TimeOut(slot: SlotId),
        DropHandlers,
    }
}

/// One call that can change a consumer, with its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Entry {
    Handled(Input, SlotUpdate),
    Polled(Option<Action>),
    /// The job's tickets follow.
    Claimed,
    Ticket(Ticket),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub(super) generation: Generation,
    pub(super) tag: Tag,
    pub(super) bytes: u64,
    pub(super) key: Option<Key>,
    pub(super) attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Input {
    StepDone(Role, Generation),
    Ended(Role, Generation, FaultKind),
    Cancelled(Generation),
    Delivered(Arrival),
    Withheld(Arrival),
    Finished(Ticket, Verdict),
    Confirmed(Generation, PublishId, Confirm),
    Blocked(Generation, bool),
    Shutdown,
    WorkerLost,
    Control(Control),
    // These are new in version 2.
    Redelivered { arrival: Arrival, returns: u32 },
    FinishedWithOutput { ticket: Ticket, verdict: Verdict, bytes: u32 },
    LoginRefused(Role, Generation),
    Progress { generation: Generation, sent: Time, confirmed: Time },
}

/// An event that only one role's channel can have is stored without the role.
impl Stored for Input {
    type Live = consumer::Input;

    fn of(live: consumer::Input) -> Self {
        let stored = |consumer::Arrival { generation, tag, bytes, key, attempt, .. }| Arrival {
            generation: Stored::of(generation),
            key: Stored::of(key),
            tag,
            bytes,
            attempt,
        };
        match live {
            consumer::Input::Delivered(it) if it.returns == 0 => Self::Delivered(stored(it)),
            consumer::Input::Delivered(it) => {
                Self::Redelivered { arrival: stored(it), returns: it.returns }
            }
            consumer::Input::Withheld(it) => Self::Withheld(stored(it)),
            consumer::Input::Finished { ticket, verdict, output_bytes } => {
                match (Stored::of(ticket), Stored::of(verdict), output_bytes) {
                    (ticket, verdict, 0) => Self::Finished(ticket, verdict),
                    (ticket, verdict, bytes) => Self::FinishedWithOutput { ticket, verdict, bytes },
                }
            }
            consumer::Input::Shutdown => Self::Shutdown,
            consumer::Input::WorkerLost => Self::WorkerLost,
            consumer::Input::Control(control) => Self::Control(Stored::of(control)),
            consumer::Input::Channel { role, generation, event } => {
                let (role, generation) = (Stored::of(role), Stored::of(generation));
                match event {
                    ChannelEvent::StepDone => Self::StepDone(role, generation),
                    ChannelEvent::Ended(fault) => Self::Ended(role, generation, fault),
                    ChannelEvent::LoginRefused => Self::LoginRefused(role, generation),
                    ChannelEvent::Cancelled => Self::Cancelled(generation),
                    ChannelEvent::Confirmed(id, confirm) => {
                        Self::Confirmed(generation, id, confirm)
                    }
                    ChannelEvent::Blocked(is_blocked) => Self::Blocked(generation, is_blocked),
                    ChannelEvent::Progress(channel::Progress { sent, confirmed }) => {
                        Self::Progress { generation, sent, confirmed }
                    }
                }
            }
        }
    }

    fn live(self) -> consumer::Input {
        let live = |Arrival { generation, tag, bytes, key, attempt }, returns| consumer::Arrival {
            generation: generation.live(),
            key: key.live(),
            tag,
            bytes,
            attempt,
            returns,
        };
        let finished = |ticket: Ticket, verdict: Verdict, output_bytes| consumer::Input::Finished {
            ticket: ticket.live(),
            verdict: verdict.live(),
            output_bytes,
        };
        let (role, generation, event) = match self {
            Self::Delivered(arrival) => return consumer::Input::Delivered(live(arrival, 0)),
            Self::Redelivered { arrival, returns } => {
                return consumer::Input::Delivered(live(arrival, returns));
            }
            Self::Withheld(arrival) => return consumer::Input::Withheld(live(arrival, 0)),
            Self::Finished(ticket, verdict) => return finished(ticket, verdict, 0),
            Self::FinishedWithOutput { ticket, verdict, bytes } => {
                return finished(ticket, verdict, bytes);
            }
            Self::Shutdown => return consumer::Input::Shutdown,
            Self::WorkerLost => return consumer::Input::WorkerLost,
            Self::Control(control) => return consumer::Input::Control(control.live()),
            Self::StepDone(role, generation) => (role, generation, ChannelEvent::StepDone),
            Self::Ended(role, generation, fault) => (role, generation, ChannelEvent::Ended(fault)),
            Self::LoginRefused(role, generation) => (role, generation, ChannelEvent::LoginRefused),
            Self::Cancelled(generation) => (Role::Consumer, generation, ChannelEvent::Cancelled),
            Self::Confirmed(it, id, confirm) => {
                (Role::Publisher, it, ChannelEvent::Confirmed(id, confirm))
            }
            Self::Blocked(it, is_blocked) => {
                (Role::Publisher, it, ChannelEvent::Blocked(is_blocked))
            }
            Self::Progress { generation, sent, confirmed } => (
                Role::Publisher,
                generation,
                ChannelEvent::Progress(channel::Progress { sent, confirmed }),
            ),
        };
        consumer::Input::Channel { role: role.live(), generation: generation.live(), event }
    }
}
