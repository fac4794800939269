//! One role's channels, as their commands and reports show them.

use leveret_core::channel::{ChannelEvent, Command, Generation, Progress, Role, Step};
use leveret_core::consumer::{Input, Settings};
use leveret_core::{FaultKind, Time};

use super::{Checked, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum State {
    Down,
    /// A step of opening awaits its answer.
    Asked(Step),
    /// This step of opening comes next.
    Due(Step),
    Up,
    /// It is up, with a request open.
    Requesting(Step),
    /// It can no longer be used, and has yet to be closed.
    Leaving,
    Closing,
    Aborting,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel {
    role: Role,
    pub(crate) generation: Generation,
    pub(crate) state: State,
    /// When the timeout of its last command started.
    since: Time,
    last_connect: Option<Time>,
    pub(super) up_at: Option<Time>,
    pub(super) is_blocked: bool,
    last_command: Time,
}

impl Channel {
    pub(super) fn new(role: Role) -> Self {
        let generation = Generation(0);
        Self {
            role,
            generation,
            state: State::Down,
            since: Time::ZERO,
            last_connect: None,
            up_at: None,
            is_blocked: false,
            last_command: Time::ZERO,
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.state, State::Up | State::Requesting(_))
    }

    /// The step that awaits its answer.
    pub(crate) fn asked(&self) -> Option<Step> {
        if let State::Asked(step) | State::Requesting(step) = self.state {
            Some(step)
        } else {
            None
        }
    }

    /// What a healthy transport would report next.
    pub(crate) fn answer(&self) -> Option<Input> {
        match self.state {
            State::Closing | State::Aborting => Some(self.end(FaultKind::Requested)),
            _ => self.asked().map(|_| self.step_done()),
        }
    }

    pub(crate) fn step_done(&self) -> Input {
        self.event(ChannelEvent::StepDone)
    }

    pub(crate) fn end(&self, fault: FaultKind) -> Input {
        self.event(ChannelEvent::Ended(fault))
    }

    pub(crate) fn event(&self, event: ChannelEvent) -> Input {
        super::event(self.role, self.generation, event)
    }

    /// When the machine must stop waiting for the transport.
    pub(super) fn timeout(&self, settings: &Settings) -> Option<Time> {
        let waits = self.asked().is_some() || self.state == State::Closing;
        let is_excused = self.is_blocked && matches!(self.state, State::Asked(_));
        (waits && !is_excused).then(|| self.since + settings.timeouts.step)
    }

    /// A step of opening has no clock during an alarm, and its whole time after one.
    pub(super) fn on_alarm(&mut self, now: Time, blocked: bool) {
        if std::mem::replace(&mut self.is_blocked, blocked) && matches!(self.state, State::Asked(_))
        {
            self.since = now;
        }
    }

    /// A step of opening or a close waits behind the publishes that other channels sent before it.
    pub(super) fn on_progress(&mut self, progress: Progress) {
        if matches!(self.state, State::Asked(_) | State::Closing)
            && progress.sent <= self.last_command
        {
            self.since = self.since.max(progress.confirmed);
        }
    }

    pub(super) fn is_overdue(&self, now: Time, settings: &Settings) -> bool {
        self.timeout(settings).is_some_and(|time| time <= now)
    }

    pub(super) fn answered(&mut self, now: Time, settings: &Settings, step: Step) {
        self.is_blocked &= step != Step::OpenChannel;
        let mut steps = vec![Step::Connect, Step::OpenChannel];
        match self.role {
            Role::Publisher => steps.push(Step::Confirms),
            Role::Consumer => {
                steps.extend((0..settings.declarations).map(Step::Declare));
                steps.extend([Step::Qos, Step::Consume]);
            }
        }
        if step == Step::Consume {
            self.up_at = Some(now);
        }
        let next = steps.into_iter().skip_while(|&other| other != step).nth(1);
        self.state = next.map_or(State::Up, State::Due);
    }

    /// It is closed by choice, so the next need not wait.
    pub(super) fn skip_backoff(&mut self) {
        self.last_connect = None;
    }

    /// It has been up since this time, and has no request open.
    pub(super) fn up_since(&self) -> Option<Time> {
        self.up_at.filter(|_| self.state == State::Up)
    }

    /// It is not wanted any more.
    pub(super) fn leave(&mut self) {
        if self.precedes_channel() {
            self.state = State::Down;
        } else if self.is_up() || matches!(self.state, State::Asked(_) | State::Due(_)) {
            self.state = State::Leaving;
        }
    }

    pub(super) fn precedes_channel(&self) -> bool {
        matches!(self.state, State::Asked(Step::Connect | Step::OpenChannel))
            || self.state == State::Due(Step::OpenChannel)
    }

    pub(super) fn execute(
        &mut self,
        now: Time,
        generation: Generation,
        command: Command,
    ) -> Checked {
        if command == Command::Step(Step::Connect) {
            ensure(self.state == State::Down, "5: no new channel before the old one has closed")?;
            ensure(self.last_connect < Some(now), "10: time passes between attempts to connect")?;
            self.last_connect = Some(now);
            self.generation.0 += 1;
            self.is_blocked = false;
            self.state = State::Due(Step::Connect);
        }
        ensure(generation == self.generation, "a command names the latest generation")?;
        (self.since, self.last_command) = (now, now);
        self.state = match (command, self.state) {
            (Command::Step(step), State::Due(due)) if step == due => State::Asked(step),
            (Command::Step(step @ (Step::Cancel | Step::Restore(_))), State::Up) => {
                State::Requesting(step)
            }
            (Command::Step(_), _) => return Err("steps come one at a time, and in order"),
            (Command::Close, State::Down | State::Closing | State::Aborting) => {
                return Err("only an open channel is closed");
            }
            (Command::Close, _) => {
                ensure(!self.precedes_channel(), "only an open channel is closed")?;
                State::Closing
            }
            (Command::Abort, State::Leaving | State::Closing) => State::Aborting,
            (Command::Abort, _) => State::Down,
        };
        Ok(())
    }
}
