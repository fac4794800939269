//! Copies that fail, and the stalls that follow.

use leveret_core::consumer::MAX_BUCKETS;

use crate::script::publishing;

#[test]
fn a_refused_copy_is_tried_again_with_a_growing_pause_and_no_ack() {
    let story = "
        deliver 2               -> start 2
        finish 2 error          -> copy 2 to 5s for Error
        confirm 2 nacked
        show stalled            -> 1
        show stages             -> publishing=1
        wait 50ms..100ms Stall  -> copy 2 to 5s for Error
        confirm 2 nacked
        wait 100ms..200ms Stall -> copy 2 to 5s for Error
        show stalled            -> 1
        confirm 2 taken         -> ack 2
        show stalled            -> 0
    ";
    publishing("", story);
}

#[test]
fn stalled_copies_share_one_pause_which_starts_anew_when_all_are_through() {
    let story = "
        deliver 2 3 4           -> start 2, start 3, start 4
        finish 2 3 error        -> copy 2 to 5s for Error, copy 3 to 5s for Error
        confirm 2 3 nacked
        show stalled            -> 2
        wait 50ms..100ms Stall  -> copy 2 to 5s for Error, copy 3 to 5s for Error
        confirm 2 taken         -> ack 2
        confirm 3 nacked
        wait 100ms..200ms Stall -> copy 3 to 5s for Error
        confirm 3 taken         -> ack 3
        finish 4 error          -> copy 4 to 5s for Error
        confirm 4 nacked
        wait 50ms..100ms Stall  -> copy 4 to 5s for Error
    ";
    publishing("concurrency=3", story);
}

#[test]
fn each_queue_that_returns_copies_is_declared_again_once() {
    let story = "
        deliver 2 3 4          -> start 2, start 3, start 4
        finish 2 3 error       -> copy 2 to 5s for Error, copy 3 to 5s for Error
        finish 4 dead-letter   -> copy 4 to dlq for DeadLetter
        confirm 2 3 4 returned -> restore 5s
        answer consumer        -> restore dlq
        answer consumer
        wait 50ms..100ms Stall -> copy 2 to 5s for Error, copy 3 to 5s for Error, copy 4 to dlq for DeadLetter
    ";
    publishing("concurrency=3", story);
}

#[test]
fn only_the_originals_of_routed_copies_are_acked() {
    let story = "
        deliver 2 3 4      -> start 2, start 3, start 4
        finish 2 3 4 error -> copy 2 to 5s for Error, copy 3 to 5s for Error, copy 4 to 5s for Error
        quietly confirm 3 returned
        confirm 4 2 taken  -> ack 2, ack 4, restore 5s
    ";
    publishing("concurrency=3", story);
}

#[test]
fn a_copy_whose_link_is_cut_is_sent_again_and_the_old_confirm_acks_nothing() {
    let story = "
        deliver 2       -> start 2
        finish 2 error  -> copy 2 to 5s for Error
        end publisher disconnected
        quietly pass 100ms
        poll            -> publisher Connect
        open publisher  -> copy 2 to 5s for Error
        confirm 2 first taken
        confirm 2 taken -> ack 2
    ";
    publishing("", story);
}

#[test]
fn a_message_that_cannot_be_copied_takes_a_managed_queues_own_route() {
    let story = "
        deliver 2            -> start 2
        finish 2 error       -> copy 2 to 5s for Error
        confirm 2 unsendable -> reject 2
        show counters        -> received=2 handled=1 rejected=1 replied=1 failed_publishes=1
    ";
    publishing("", story);
}

#[test]
fn on_an_external_queue_it_is_dead_lettered_without_what_does_not_fit() {
    let story = "
        deliver 2              -> start 2
        finish 2 error         -> copy 2 to 5s for Error
        confirm 2 unsendable   -> trim 2 to dlq for Error
        confirm 2 unsendable
        wait 50ms..100ms Stall -> trim 2 to dlq for Error
        confirm 2 taken        -> ack 2
    ";
    publishing("external", story);
}

#[test]
fn a_declaration_that_hangs_ends_the_generation() {
    let story = "
        deliver 2            -> start 2
        finish 2 dead-letter -> copy 2 to dlq for DeadLetter
        confirm 2 returned   -> restore dlq
        pass 10s             -> forget, consumer Close
        show end_reason         -> TimedOut(Restore(DeadLetter))
        show stalled         -> 0
    ";
    publishing("", story);
}

#[test]
fn every_queue_of_the_largest_ladder_can_wait_to_be_declared_again() {
    let buckets: Vec<_> = (1..=MAX_BUCKETS).map(|ms| format!("{ms}ms")).collect();
    let queues = || buckets.iter().map(String::as_str).chain(["dlq"]);
    let mut story = String::new();
    // The first request goes unanswered while the others gather.
    for (tag, queue) in (2..).zip(["dlq"].into_iter().chain(queues())) {
        let (verdict, cause) = match queue {
            "dlq" => ("dead-letter".into(), "DeadLetter"),
            delay => (format!("retry-after={delay}"), "Retry"),
        };
        let request = if tag == 2 { "restore dlq" } else { "" };
        story += &format!(
            "deliver {tag}          -> start {tag}
            finish {tag} {verdict}  -> copy {tag} to {queue} for {cause}
            confirm {tag} returned  -> {request}
            wait 50ms..100ms Stall  -> copy {tag} to {queue} for {cause}
            confirm {tag} taken     -> ack {tag}\n"
        );
    }
    story.extend(queues().map(|queue| format!("answer consumer -> restore {queue}\n")));
    publishing(&format!("delays={}", buckets.join(",")), &story);
}

#[test]
fn a_copy_that_is_too_large_for_the_broker_is_found_and_takes_the_queues_own_route() {
    let story = "
        deliver 2 3 4            -> start 2, start 3, start 4
        finish 2 3 error         -> copy 2 to 5s for Error, copy 3 to 5s for Error
        end publisher 406
        finish 4 error
        wait 50ms..100ms Backoff -> publisher Connect
        open publisher           -> copy 2 to 5s for Error
        end publisher 406        -> reject 2
        wait 50ms..100ms Backoff -> publisher Connect
        open publisher           -> copy 3 to 5s for Error
        confirm 3 taken          -> ack 3, copy 4 to 5s for Error
    ";
    publishing("concurrency=3", story);
}

#[test]
fn a_refused_copy_that_has_no_other_route_stays_open_and_goes_only_alone() {
    for (options, fault) in [("external", "406"), ("", "403")] {
        let story = format!(
            "
            deliver 2 3      -> start 2
            finish 2 error   -> copy 2 to 5s for Error, start 3
            end publisher {fault}
            finish 3 error
            pass 1s          -> publisher Connect
            open publisher   -> copy 3 to 5s for Error
            confirm 3 taken  -> ack 3, copy 2 to 5s for Error
            show stalled     -> 1
            "
        );
        publishing(options, &story);
    }
}

#[test]
fn a_delivery_whose_bucket_stays_full_for_its_whole_delay_runs_again_in_place() {
    let story = "
        deliver 2        -> start 2
        finish 2 error   -> copy 2 to 5s for Error
        confirm 2 nacked
        pass 4990ms      -> copy 2 to 5s for Error
        confirm 2 nacked
        wait 10ms Stall  -> copy 2 to 5s for Error
        confirm 2 nacked -> start 2 (try 2)
        show stalled     -> 0
        finish 2 error   -> copy 2 to 10s for Error (try 2)
        show counters    -> received=2 handled=1 replied=1 failed_publishes=3 retried_in_place=1
    ";
    publishing("", story);
}

#[test]
fn that_happens_before_the_brokers_ack_timeout_and_never_to_a_dead_letter() {
    let story = "
        deliver 2 3          -> start 2
        finish 2 error       -> copy 2 to 3600s for Error, start 3
        finish 3 dead-letter -> copy 3 to dlq for DeadLetter
        confirm 2 3 nacked
        pass 1200s           -> copy 2 to 3600s for Error, copy 3 to dlq for DeadLetter
        confirm 2 3 nacked   -> start 2 (try 2)
        show stalled         -> 1
    ";
    publishing("delays=3600s", story);
}

#[test]
fn copies_and_replies_in_flight_stay_within_8_mebibytes() {
    let story = "
        deliver 2 3 4 5 bytes=4194304 -> start 2, start 3, start 4, start 5
        finish 2 3 4 dead-letter      -> copy 2 to dlq for DeadLetter, copy 3 to dlq for DeadLetter
        finish 5 bytes=9000000 reply
        confirm 2 taken               -> ack 2, copy 4 to dlq for DeadLetter
        confirm 3 taken               -> ack 3
        confirm 4 taken               -> ack 4, reply 5
    ";
    publishing("concurrency=4 max-bytes=4194304", story);
}
