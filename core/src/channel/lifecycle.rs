use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Backoff, Command, Generation, Step, Timeouts};
use crate::Time;
use crate::random::Random;

/// What a channel is for, which decides the steps that open it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    /// It sends this many declarations, and then consumes a queue.
    Consuming { declarations: u16 },
    /// It publishes with confirms.
    Publishing,
    /// It publishes requests with confirms, and consumes their direct replies.
    Calling,
    /// It sends this many declarations, and does nothing else.
    Declaring { declarations: u16 },
}

impl Purpose {
    fn step_after(self, step: Step) -> Option<Step> {
        let declare = |index, of| if index < of { Step::Declare(index) } else { Step::Qos };
        Some(match (step, self) {
            (Step::Connect, _) => Step::OpenChannel,
            (Step::OpenChannel, Self::Consuming { declarations }) => declare(0, declarations),
            (Step::OpenChannel, Self::Declaring { .. }) => Step::Declare(0),
            (Step::OpenChannel, _) => Step::Confirms,
            (Step::Declare(index), Self::Declaring { declarations }) => {
                Step::Declare(index.checked_add(1).filter(|&next| next < declarations)?)
            }
            (Step::Declare(index), Self::Consuming { declarations }) => {
                declare(index.saturating_add(1), declarations)
            }
            (Step::Qos, _) | (Step::Confirms, Self::Calling) => Step::Consume,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum State {
    /// There is no channel, and none is tried before the backoff ends.
    Down,
    Opening(Step),
    /// It is in use, and may have one request open.
    Up {
        since: Time,
        request: Option<Step>,
    },
    Closing,
    /// Its socket is being shut. The transport always reports that, so this has no timeout.
    Aborting,
}

/// One channel after another: each is opened step by step, used and closed, and its socket is shut
/// if the close hangs. The next follows after a backoff. There are never two at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lifecycle {
    purpose: Purpose,
    step_timeout: Duration,
    state: State,
    generation: Generation,
    /// The command that has yet to be polled. A later one replaces it.
    command: Option<Command>,
    /// When the step or the close times out, or when the backoff ends.
    deadline: Time,
    backoff: Backoff,
    /// Nothing was wrong with the channel that is closing, so the next needs no backoff.
    closes_by_choice: bool,
}

impl Lifecycle {
    /// Lifecycles with the same seed back off in step.
    pub fn new(purpose: Purpose, timeouts: &Timeouts, seed: u64) -> Self {
        Self {
            purpose,
            step_timeout: timeouts.step,
            state: State::Down,
            generation: Generation::default(),
            command: None,
            deadline: Time::ZERO,
            backoff: Backoff::new(timeouts, Random::new(seed)),
            closes_by_choice: false,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. })
    }

    /// Whether it is up and can take a request.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Up { request: None, .. })
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.state, State::Opening(_))
    }

    /// Whether there is no channel, and no command left for the last one.
    pub fn is_down(&self) -> bool {
        matches!(self.state, State::Down) && self.command.is_none()
    }

    /// Whether `generation` is that of a channel that is opening, up or closing.
    pub fn is_current(&self, generation: Generation) -> bool {
        self.generation == generation && !matches!(self.state, State::Down)
    }

    /// The step that the driver has been asked for, and has yet to report.
    #[inline]
    pub fn awaited_step(&self) -> Option<Step> {
        match self.state {
            _ if self.command.is_some() => None,
            State::Opening(step) => Some(step),
            State::Up { request, .. } => request,
            State::Down | State::Closing | State::Aborting => None,
        }
    }

    /// When [`on_timeout`](Self::on_timeout) is due.
    #[inline]
    pub fn timeout(&self) -> Option<Time> {
        let is_closing = matches!(self.state, State::Closing) && self.command.is_none();
        (is_closing || self.awaited_step().is_some()).then_some(self.deadline)
    }

    /// When the next channel may be opened.
    #[inline]
    pub fn reopens_at(&self) -> Option<Time> {
        self.is_down().then_some(self.deadline)
    }

    /// A step's timeout starts here, so that a slow driver is not mistaken for a silent broker.
    pub fn poll_command(&mut self, now: Time) -> Option<Command> {
        let command = self.command.take()?;
        if command != Command::Abort {
            self.deadline = now + self.step_timeout;
        }
        Some(command)
    }

    pub fn open(&mut self) {
        self.generation.0 += 1;
        self.take_step(Step::Connect);
    }

    /// Takes a step of opening, or sends a request on a channel that is up.
    pub fn take_step(&mut self, step: Step) {
        self.state = match self.state {
            State::Up { since, .. } => State::Up { since, request: Some(step) },
            _ => State::Opening(step),
        };
        self.command = Some(Command::Step(step));
    }

    /// Goes on to the next step, and returns the one that is done, if one was awaited.
    pub fn on_step_done(&mut self, now: Time) -> Option<Step> {
        let done = self.awaited_step()?;
        match (self.state, self.purpose.step_after(done)) {
            (State::Up { since, .. }, _) => self.state = State::Up { since, request: None },
            (_, Some(next)) => self.take_step(next),
            (_, None) => self.state = State::Up { since: now, request: None },
        }
        Some(done)
    }

    /// Restarts the timeout of a step of opening or a close, which the broker could not answer earlier.
    pub fn restart_step(&mut self, from: Time) {
        if self.is_opening() || self.state == State::Closing {
            self.deadline = self.deadline.max(from + self.step_timeout);
        }
    }

    /// Closes the channel with the handshake. The next one waits for the backoff.
    pub fn close(&mut self, now: Time) {
        match self.state {
            State::Down | State::Closing | State::Aborting => {}
            State::Opening(Step::Connect | Step::OpenChannel) => self.go_down(now, None),
            State::Opening(_) | State::Up { .. } => {
                self.reset_backoff_if_stable(now);
                self.state = State::Closing;
                self.command = Some(Command::Close);
            }
        }
    }

    /// Closes a healthy channel. If the close succeeds, the next can be opened at once.
    pub fn close_by_choice(&mut self, now: Time) {
        self.close(now);
        self.closes_by_choice = self.state == State::Closing;
    }

    /// Closes a channel whose step has timed out, or shuts the socket where no close can help.
    pub fn on_timeout(&mut self, now: Time) {
        match self.state {
            State::Opening(Step::Connect | Step::OpenChannel) => self.abort(now),
            State::Closing => {
                self.closes_by_choice = false;
                self.state = State::Aborting;
                self.command = Some(Command::Abort);
            }
            _ => self.close(now),
        }
    }

    /// Shuts the socket, and does not wait for the transport to report that.
    pub fn abort(&mut self, now: Time) {
        if self.state != State::Down {
            self.go_down(now, Some(Command::Abort));
        }
    }

    pub fn on_ended(&mut self, now: Time) {
        // A connection that fails to give a channel may never give one again, so it is replaced.
        let replace = self.state == State::Opening(Step::OpenChannel);
        self.reset_backoff_if_stable(now);
        self.go_down(now, replace.then_some(Command::Abort));
    }

    /// The channel has ended as part of opening, so the next needs no backoff.
    pub fn reopen(&mut self, now: Time) {
        self.closes_by_choice = true;
        self.go_down(now, None);
    }

    /// For a channel whose end is a message's fault, and says nothing of the broker's health.
    pub fn reset_backoff(&mut self) {
        self.backoff.reset();
    }

    fn go_down(&mut self, now: Time, command: Option<Command>) {
        (self.state, self.command) = (State::Down, command);
        let by_choice = core::mem::take(&mut self.closes_by_choice);
        self.deadline = if by_choice { now } else { now + self.backoff.next() };
    }

    fn reset_backoff_if_stable(&mut self, now: Time) {
        if let State::Up { since, .. } = self.state {
            self.backoff.reset_if_stable(now.since(since));
        }
    }
}
