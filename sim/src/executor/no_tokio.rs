//! What stands in for `on_tokio` without the feature `tokio`. It does nothing.

use std::any::Any;
use std::task::Waker;
use std::time::Duration;

use leveret_core::Time;

use super::{LookAhead, Woken};
use crate::journal::ProcessId;

pub(super) struct Runtimes;

pub(super) struct ScenarioContext;

impl ScenarioContext {
    pub(super) fn within(&self, code: impl FnOnce()) {
        code();
    }
}

impl Runtimes {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn add(&mut self, _: Option<ProcessId>, _: Waker) {}

    pub(super) fn remove(&mut self, _: ProcessId) -> Option<Box<dyn Any + Send>> {
        None
    }

    pub(super) fn shut_down(&mut self) {}

    pub(super) fn scenario_context(&self) -> ScenarioContext {
        ScenarioContext
    }

    pub(super) fn within<T>(&self, _: Option<ProcessId>, _: Time, code: impl FnOnce() -> T) -> T {
        code()
    }

    pub(super) fn run_one_task(&self, _: Option<ProcessId>, _: Time) -> bool {
        false
    }

    pub(super) fn wake_ready(&self) {}

    pub(super) fn has_tasks(&self) -> bool {
        false
    }

    pub(super) fn count_tasks(&self, _: ProcessId) -> usize {
        0
    }

    pub(super) fn is_nested(&self) -> bool {
        false
    }

    pub(super) fn set_frozen(&mut self, _: ProcessId, _: bool) {}

    pub(super) fn set_scenario_clock(&self, _: Time) {}

    pub(super) fn is_ahead_of(&self, _: Time) -> bool {
        false
    }

    pub(super) fn time_of(&self, _: Option<ProcessId>) -> Option<Time> {
        None
    }

    pub(super) fn suspend(&mut self, _: Duration) {}

    pub(super) fn count_waiter(&mut self, _: Option<ProcessId>, _: bool) {}

    pub(super) fn look_first_at(&mut self, _: Option<ProcessId>) {}

    pub(super) fn look_ahead(
        &mut self,
        _: Time,
        _: LookAhead,
        _: impl FnMut(Option<ProcessId>, Time) -> Woken,
    ) -> Option<Time> {
        None
    }
}
