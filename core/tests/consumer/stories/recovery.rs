//! Opening a generation, losing it, and handing over to the next.

use crate::script::{consuming, fresh, publishing};

#[test]
fn a_generation_connects_declares_sets_qos_and_only_then_consumes() {
    let story = "
        poll            -> consumer Connect
        answer consumer -> consumer OpenChannel
        answer consumer -> consumer Declare(0)
        answer consumer -> consumer Declare(1)
        answer consumer -> consumer Qos
        answer consumer -> consumer Consume
        show phase      -> Opening(Consume)
        answer consumer
        show phase      -> Consuming
    ";
    fresh("declarations=2", story);
}

#[test]
fn nothing_is_sent_for_an_old_delivery_when_the_new_channel_reuses_its_tag() {
    let story = "
        deliver 1 2                        -> start 1
        end consumer disconnected          -> forget
        finish 1 ack
        wait 50ms..100ms Backoff(Consumer) -> consumer Connect
        open consumer
        finish 1 drop
        deliver 1                          -> start 1
        finish 1 ack                       -> ack 1
        show counters                      -> received=3 handled=1 abandoned=2 stale=2
    ";
    consuming("", story);
}

#[test]
fn an_ack_that_was_due_is_not_sent_on_a_lost_channel() {
    let story = "
        deliver 1                 -> start 1
        quietly finish 1 ack
        end consumer disconnected -> forget
    ";
    consuming("", story);
}

#[test]
fn every_old_handler_ends_before_a_new_generation_opens() {
    let story = "
        deliver 1 2               -> start 1, start 2
        end consumer disconnected -> forget
        finish 1 ack
        wait 5s Grace             -> drop handlers
        show phase                -> Draining
        show deadline             -> none
        finish 2 interrupted      -> consumer Connect
        show terminal             -> none
    ";
    consuming("concurrency=2", story);
}

#[test]
fn handlers_are_told_of_the_loss_before_they_are_dropped() {
    let story = "
        deliver 1                 -> start 1
        end consumer disconnected -> forget, drop handlers
    ";
    consuming("grace=0s", story);
}

#[test]
fn an_old_generations_grace_does_not_touch_the_new_ones_handlers() {
    let story = "
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer
        deliver 1                 -> start 1
        pass 60s
    ";
    consuming("", story);
}

#[test]
fn a_deleted_queue_is_reported_until_it_is_back() {
    let story = "
        cancel                    -> forget, consumer Close
        show phase                -> Closing
        answer consumer
        show phase                -> BackingOff
        show end_reason              -> Cancelled
        wait 50ms..100ms Backoff  -> consumer Connect
        answer consumer           -> consumer OpenChannel
        answer consumer           -> consumer Qos
        answer consumer           -> consumer Consume
        end consumer 404
        show end_reason              -> Fault { step: Some(Consume), fault: NotFound }
        wait 100ms..200ms Backoff -> consumer Connect
        open consumer
        show end_reason              -> none
    ";
    consuming("external", story);
}

#[test]
fn a_cancel_a_close_and_a_lost_connection_together_open_one_generation() {
    let story = "
        quietly cancel
        quietly end consumer 404
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        end consumer disconnected generation=1
        cancel generation=1
        open consumer
        show generation           -> 2
        show stale                -> 3
    ";
    consuming("", story);
}

#[test]
fn a_close_that_hangs_shuts_the_socket_and_still_waits_for_proof() {
    let story = "
        cancel                     -> forget, consumer Close
        wait 10s Channel(Consumer) -> consumer Abort
        pass 600s
        show phase                 -> Aborting
        answer consumer
        show end_reason               -> Cancelled
        wait 50ms..100ms Backoff   -> consumer Connect
    ";
    consuming("", story);
}

#[test]
fn the_brokers_ack_timeout_opens_a_new_generation_and_drops_the_late_outcome() {
    let story = "
        deliver 1        -> start 1
        pass 1800s
        end consumer 406 -> forget
        show end_reason     -> Fault { step: None, fault: PreconditionFailed }
        pass 1s
        finish 1 ack     -> consumer Connect
    ";
    consuming("", story);
}

#[test]
fn a_confirm_for_a_lost_generation_acks_nothing_in_the_next() {
    let story = "
        deliver 2                 -> start 2
        finish 2 reply            -> reply 2
        end consumer disconnected -> forget
        wait 50ms..100ms Backoff  -> consumer Connect
        open consumer
        deliver 1 2               -> start 1
        finish 1 ack              -> ack 1, start 2
        finish 2 reply            -> reply 2
        confirm 2 first taken
        confirm 2 taken           -> ack 2
    ";
    publishing("prefetch=2", story);
}

#[test]
fn a_late_caller_is_not_taken_for_a_silent_broker() {
    let story = "
        poll             -> consumer Connect
        quietly answer consumer
        pass 60s         -> consumer OpenChannel
        open consumer
        quietly cancel
        pass 60s         -> forget, consumer Close
        wait 10s Channel -> consumer Abort
    ";
    fresh("", story);
}

/// Each step of opening, with the lines that lead up to it.
fn steps() -> impl Iterator<Item = (&'static str, String)> {
    const STEPS: [&str; 5] = ["Connect", "OpenChannel", "Declare(0)", "Qos", "Consume"];
    STEPS.into_iter().scan(String::new(), |lines, step| {
        let command = if lines.is_empty() { "poll" } else { "answer consumer" };
        *lines += &format!("{command} -> consumer {step}\n");
        Some((step, lines.clone()))
    })
}

fn starts_over(before: &str, failure: &str) {
    let (_, every_step) = steps().last().unwrap();
    let again = every_step.replace("poll", "wait 50ms..100ms Backoff");
    fresh("declarations=1", &format!("{before}{failure}\n{again}"));
}

#[test]
fn a_failure_at_any_step_starts_the_whole_opening_over() {
    for (step, before) in steps() {
        let abort = if step == "OpenChannel" { "consumer Abort" } else { "" };
        let failure = format!(
            "end consumer disconnected -> {abort}
            show end_reason -> Fault {{ step: Some({step}), fault: Disconnected }}"
        );
        starts_over(&before, &failure);
    }
}

#[test]
fn a_hang_at_any_step_times_out_and_starts_the_whole_opening_over() {
    for (step, before) in steps() {
        let ending = match step {
            "Connect" | "OpenChannel" => "consumer Abort",
            _ => "consumer Close\nanswer consumer",
        };
        let hang = format!("wait 10s Channel -> {ending}\nshow end_reason -> TimedOut({step})");
        starts_over(&before, &hang);
    }
}

#[test]
fn a_queue_that_has_vanished_and_a_retry_that_came_early_are_counted() {
    let story = "
        vanish
        early-retry
        early-retry
        show counters -> vanished=1 early_retries=2
    ";
    consuming("", story);
}
