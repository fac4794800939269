use std::time::Duration;

use leveret_core::consumer::{Consumer, Phase, Settings, Status, Terminal};
use leveret_core::service::Action::{CloseConnections, ClosePublisher, StopQueue};
use leveret_core::service::{Action, NotAdded, QueueId, Supervisor};
use leveret_core::topology::DeclarerState;

use crate::second;

fn opening() -> Status {
    Consumer::new(Settings::default(), 1).status()
}

fn consuming() -> Status {
    Status { phase: Phase::Consuming, ..opening() }
}

/// All that is due at second 100, when connections may take 10 seconds to close.
fn actions(supervisor: &mut Supervisor) -> Vec<Action> {
    std::iter::from_fn(|| supervisor.poll_action(second(100), Duration::from_secs(10)))
        .take(9)
        .collect()
}

fn ready_with_two_queues() -> (Supervisor, [QueueId; 2]) {
    let mut supervisor = Supervisor::default();
    let queues = [supervisor.add_queue(), supervisor.add_queue()];
    queues.iter().for_each(|&id| supervisor.on_queue_status(id, &consuming()));
    (supervisor, queues)
}

#[test]
fn it_is_ready_only_while_it_has_queues_and_all_are_ready() {
    assert!(!Supervisor::default().is_ready());
    let (mut supervisor, [first, _]) = ready_with_two_queues();
    assert!(supervisor.is_ready() && !supervisor.is_stopping());

    supervisor.on_queue_status(first, &opening());

    assert!(!supervisor.is_ready());
    assert_eq!(actions(&mut supervisor), []);
}

#[test]
fn a_queue_that_is_added_while_it_runs_must_become_ready_too() {
    let (mut supervisor, earlier) = ready_with_two_queues();

    let added = supervisor.add_queue();

    assert!(!earlier.contains(&added) && !supervisor.is_ready());
    supervisor.on_queue_status(added, &consuming());
    assert!(supervisor.is_ready());
}

#[test]
fn a_removed_queue_stops_once_and_the_service_stays_ready() {
    let (mut supervisor, [first, _]) = ready_with_two_queues();

    supervisor.remove_queue(first);
    assert_eq!(actions(&mut supervisor), [StopQueue(first)]);
    supervisor.remove_queue(first);
    supervisor.on_queue_status(first, &opening());
    assert!(supervisor.is_ready());
    supervisor.on_queue_stopped(first, Some(second(1)));

    assert_eq!(actions(&mut supervisor), []);
    assert!(supervisor.is_ready() && !supervisor.is_stopping());
}

#[test]
fn the_deadline_of_a_queue_that_was_removed_does_not_bind_the_shutdown() {
    let (mut supervisor, [first, last]) = ready_with_two_queues();
    supervisor.remove_queue(first);
    supervisor.on_queue_stopped(first, Some(second(1)));

    supervisor.shutdown();
    assert_eq!(actions(&mut supervisor), [StopQueue(last)]);
    supervisor.on_queue_stopped(last, Some(second(125)));

    assert_eq!(actions(&mut supervisor), [ClosePublisher(Some(second(125)))]);
}

#[test]
fn a_removed_queue_that_stops_during_the_shutdown_binds_it_only_if_nothing_else_does() {
    for (of_last, closed_by) in [(Some(second(125)), 125), (None, 101)] {
        let (mut supervisor, [first, last]) = ready_with_two_queues();
        supervisor.remove_queue(first);
        supervisor.shutdown();
        assert_eq!(actions(&mut supervisor), [StopQueue(first), StopQueue(last)]);

        supervisor.on_queue_stopped(first, Some(second(101)));
        supervisor.on_queue_stopped(last, of_last);

        assert_eq!(actions(&mut supervisor), [ClosePublisher(Some(second(closed_by)))]);
    }
}

#[test]
fn queues_stop_before_the_publisher_and_connections_close_last_by_the_earliest_deadline() {
    for (deadline, closed_by) in [(105, 105), (125, 110)] {
        let (mut supervisor, [first, last]) = ready_with_two_queues();

        supervisor.shutdown();
        assert!(!supervisor.is_ready() && supervisor.is_stopping());
        assert_eq!(actions(&mut supervisor), [StopQueue(first), StopQueue(last)]);
        supervisor.on_queue_stopped(last, Some(second(deadline)));
        assert_eq!(actions(&mut supervisor), []);
        supervisor.on_queue_stopped(first, Some(second(126)));
        assert_eq!(actions(&mut supervisor), [ClosePublisher(Some(second(deadline)))]);
        supervisor.on_publisher_closed(None);

        assert_eq!(actions(&mut supervisor), [CloseConnections(second(closed_by))]);
        supervisor.shutdown();
        assert_eq!(actions(&mut supervisor), []);
    }
}

#[test]
fn one_queues_terminal_error_stops_them_all_and_any_that_is_added_later() {
    let (mut supervisor, [first, last]) = ready_with_two_queues();

    supervisor.on_queue_status(last, &Status { terminal: Some(Terminal::Fatal), ..opening() });
    let late = supervisor.add_queue();

    assert_eq!(actions(&mut supervisor), [first, last, late].map(StopQueue));
}

#[test]
fn a_publisher_without_a_service_ends_by_closing_its_connection() {
    let mut supervisor = Supervisor::default();

    supervisor.on_publisher_closed(Some(second(103)));

    assert_eq!(actions(&mut supervisor).last(), Some(&CloseConnections(second(103))));
}

#[test]
fn the_publisher_closes_after_the_last_task_and_by_the_tasks_deadline() {
    let mut supervisor = Supervisor::default();
    (0..2).for_each(|_| supervisor.add_task());
    let timeout = Duration::from_secs(30);
    assert!(supervisor.is_ready() && supervisor.drop_tasks_at(second(1), timeout).is_none());

    supervisor.shutdown();

    let just_before_the_deadline = Some(second(31) + Duration::from_millis(950));
    assert_eq!(supervisor.drop_tasks_at(second(2), timeout), just_before_the_deadline);
    assert_eq!(supervisor.drop_tasks_at(second(9), timeout), just_before_the_deadline);
    assert!(!supervisor.on_task_ended(true), "the service was stopping already");
    assert!(!supervisor.is_ready() && actions(&mut supervisor).is_empty());
    supervisor.on_task_ended(false);
    assert_eq!(actions(&mut supervisor), [ClosePublisher(Some(second(32)))]);
}

#[test]
fn a_task_that_fails_stops_every_queue_and_one_that_finishes_stops_none() {
    let (mut supervisor, queues) = ready_with_two_queues();
    (0..2).for_each(|_| supervisor.add_task());

    assert!(!supervisor.on_task_ended(false) && supervisor.is_ready());
    assert!(supervisor.on_task_ended(true));

    assert_eq!(actions(&mut supervisor), queues.map(StopQueue));
    assert!(!supervisor.have_queues_stopped());
    queues.into_iter().for_each(|id| supervisor.on_queue_stopped(id, None));
    assert!(supervisor.have_queues_stopped());
}

#[test]
fn an_optional_queue_does_not_count_for_readiness_and_its_own_error_stops_it_alone() {
    let (mut supervisor, _) = ready_with_two_queues();
    let tenant = supervisor.add_optional_queue(Vec::new()).unwrap();
    assert!(supervisor.is_ready() && supervisor.may_run(tenant));

    let terminal = Some(Terminal::Mismatch { declaration: 0 });
    supervisor.on_queue_status(tenant, &Status { terminal, ..opening() });
    assert_eq!((actions(&mut supervisor), supervisor.is_ready()), (vec![StopQueue(tenant)], true));

    supervisor
        .on_queue_status(tenant, &Status { terminal: Some(Terminal::WorkerLost), ..opening() });
    assert_eq!(supervisor.add_optional_queue(Vec::new()), Err(NotAdded::Stopping));
}

#[test]
fn a_queue_waits_for_every_earlier_subscription_of_its_name() {
    let (mut supervisor, [first, _]) = ready_with_two_queues();
    assert_eq!(supervisor.add_optional_queue(vec![first]), Err(NotAdded::Subscribed));
    supervisor.remove_queue(first);
    let second = supervisor.add_optional_queue(vec![first]).unwrap();
    supervisor.remove_queue(second);
    let third = supervisor.add_optional_queue(vec![first, second]).unwrap();

    supervisor.on_queue_stopped(second, None);
    assert!(!supervisor.may_run(third));
    supervisor.on_queue_stopped(first, None);
    assert!(supervisor.may_run(third));
}

#[test]
fn queues_wait_for_the_services_exchanges_and_a_refusal_of_those_stops_it() {
    let (mut supervisor, [first, _]) = ready_with_two_queues();
    supervisor.on_declarer(DeclarerState::Declaring);
    assert!(!supervisor.may_run(first) && !supervisor.is_stopping());
    supervisor.on_declarer(DeclarerState::Refused);
    assert!(supervisor.may_run(first) && supervisor.is_stopping());
}

#[test]
fn it_has_ended_only_once_it_closes_the_connections() {
    let mut supervisor = Supervisor::default();
    supervisor.shutdown();
    assert!(matches!(actions(&mut supervisor)[..], [ClosePublisher(_)]) && !supervisor.has_ended());
    supervisor.on_publisher_closed(None);
    assert!(
        matches!(actions(&mut supervisor)[..], [CloseConnections(_)]) && supervisor.has_ended()
    );
}
