//! The topology's requests, against a broker that is a function from a request to its refusal.

use leveret_core::FaultKind::{self, AccessRefused, Disconnected, NotFound, PreconditionFailed};
use leveret_core::message::{Table, Value};
use leveret_core::port::{Answer, Fault, Request};
use leveret_core::service::ChannelRoom;
use leveret_core::topology::{
    Next, Notice, Part, Pass, Topology, differing_argument, is_for_get_from_stream,
};

use crate::second;

const EMPTY: Answer = Answer::Queue { ready: 0, consumers: 0 };

fn declare(name: &str) -> Request {
    let arguments = [("x-queue-type".into(), "quorum".into()), ("x-message-ttl".into(), 5.into())];
    Request::DeclareQueue { name: name.into(), arguments: arguments.into() }
}

fn check(name: &str) -> Request {
    Request::CheckQueue { name: name.into() }
}

fn bind() -> Request {
    Request::Bind { queue: "q".into(), exchange: "e".into(), key: "k".into(), arguments: [].into() }
}

fn one(part: Part) -> Topology {
    Topology::new([(declare("q"), part)])
}

fn refusal(kind: FaultKind, cause: &str) -> Fault {
    Fault::new(kind, format!("400 NAME - {cause}"))
}

fn no_right() -> Fault {
    refusal(AccessRefused, "access to queue 'q' in vhost '/' refused for user 'u'")
}

fn absent() -> Fault {
    refusal(NotFound, "no queue 'q' in vhost '/'")
}

fn differs(argument: &str, current: &str) -> Fault {
    let start = format!("inequivalent arg '{argument}' for queue 'q' in vhost '/'");
    refusal(PreconditionFailed, &format!("{start}: received none but current is {current}"))
}

/// Runs a pass to its end. Returns the requests, and the refusal that ended it early.
fn run(
    topology: &mut Topology,
    pass: Pass,
    mut refuse: impl FnMut(&Request) -> Option<Fault>,
) -> (Vec<Request>, Option<Next>) {
    let (mut sent, mut from) = (Vec::new(), 0);
    while from < topology.declarations().len() {
        let mut next = topology.first_ask(pass, from);
        from = if pass == Pass::Open { from + 1 } else { usize::MAX };
        while let Some(ask) = next.take() {
            sent.push(Request::clone(&ask.request));
            assert!(sent.len() < 200, "it asks without end: {sent:?}");
            match refuse(&ask.request).map(|fault| topology.on_refusal(second(9), &ask, fault)) {
                None => next = topology.on_answer(&ask, &EMPTY),
                Some(Next::Reopen) => from = if pass == Pass::Open { 0 } else { ask.index },
                ended => return (sent, ended),
            }
        }
    }
    (sent, None)
}

fn consuming(mut topology: Topology, refuse: fn(&Request) -> Option<Fault>) -> Topology {
    assert_eq!(run(&mut topology, Pass::Open, refuse).1, None);
    topology.on_consuming();
    topology.take_notices();
    topology
}

fn only_checks(request: &Request) -> Option<Fault> {
    matches!(request, Request::DeclareQueue { .. }).then(no_right)
}

fn in_turn<const N: usize>(answers: [Option<Fault>; N]) -> impl FnMut(&Request) -> Option<Fault> {
    let mut answers = answers.into_iter();
    move |_| answers.next().flatten()
}

#[test]
fn what_the_user_may_not_declare_is_used_if_it_exists_or_cannot_be_checked() {
    for (checked, notice) in [(None, Notice::NotDeclared), (Some(no_right()), Notice::NotChecked)] {
        let mut topology = one(Part::DeadLetter);
        let ran = run(&mut topology, Pass::Open, in_turn([Some(no_right()), checked]));
        assert_eq!(ran, (vec![declare("q"), check("q")], None));
        assert_eq!(topology.take_notices(), [(0, notice)]);
    }
}

#[test]
fn a_missing_right_stops_a_service_that_starts_and_is_waited_out_by_one_that_has_consumed() {
    let refuse = |request: &Request| only_checks(request).or_else(|| Some(absent()));
    assert_eq!(run(&mut one(Part::Main), Pass::Open, refuse).1, Some(Next::Stop(no_right())));
    assert_eq!(one(Part::Main).on_consume_refused(no_right()), Next::Stop(no_right()));

    let mut topology = consuming(one(Part::DeadLetter), only_checks);
    assert_eq!(run(&mut topology, Pass::Open, refuse).1, Some(Next::Later(no_right())));
    assert_eq!(topology.on_consume_refused(no_right()), Next::Later(no_right()));
    assert!(topology.lacks(Part::DeadLetter) && !topology.lacks(Part::Main));
    assert_eq!(run(&mut topology, Pass::Open, |_| None), (vec![declare("q")], None));
    assert!(!topology.lacks(Part::DeadLetter));
}

#[test]
fn a_name_cannot_make_one_refusal_pass_for_another() {
    let in_use = refusal(AccessRefused, "queue 'access to' in vhost '/' in exclusive use");
    let other = refusal(PreconditionFailed, "queue ' - invalid arg 'x-priority' is odd");
    let stream = refusal(PreconditionFailed, "invalid arg 'x-priority' for queue 'q'");
    let mut topology = one(Part::Main);
    for fault in [in_use, other] {
        assert_eq!(topology.on_consume_refused(fault.clone()), Next::Later(fault));
    }
    assert_eq!(topology.on_consume_refused(stream.clone()), Next::Stop(stream));

    let denied = refusal(AccessRefused, "access to queue ' - inequivalent arg 'x-queue-type'");
    assert_eq!(differing_argument(denied.text()), None);
    let get = "basic.get not supported by stream queues";
    assert!(is_for_get_from_stream(&refusal(Disconnected, get)));
    assert!(!is_for_get_from_stream(&refusal(AccessRefused, &format!("access to queue '{get}'"))));
}

#[test]
fn the_arguments_of_a_queue_that_differs_are_learned_one_refusal_at_a_time() {
    let mut topology = one(Part::DeadLetter);
    let refusals = [differs("x-message-ttl", "none"), differs("x-max-length", "'7'")].map(Some);

    let (sent, ended) = run(&mut topology, Pass::Open, in_turn(refusals));

    let length = ("x-max-length".to_owned(), Value::I64(7));
    let arguments = [("x-queue-type".into(), "quorum".into()), length.clone()].into();
    assert_eq!((&sent[2], ended), (&Request::DeclareQueue { name: "q".into(), arguments }, None));
    let found = Table::from([("x-message-ttl".into(), Value::Void), length]);
    assert_eq!(topology.take_notices(), [(0, Notice::Differs { found, is_complete: true })]);
}

#[test]
fn a_broker_that_names_differences_without_end_is_asked_a_bounded_number_of_times() {
    for is_new in [false, true] {
        let (mut topology, mut count) = (one(Part::DeadLetter), 0);
        let (sent, ended) = run(&mut topology, Pass::Open, |request| {
            count += u32::from(is_new);
            only_checks(request).map(|_| differs(&format!("x-{count}"), "'1'"))
        });
        assert_eq!((sent.len(), ended), (if is_new { 34 } else { 3 }, None));
        let notices = topology.take_notices();
        assert!(matches!(notices[..], [(0, Notice::Differs { is_complete: false, .. })]));
    }
}

#[test]
fn each_part_may_differ_only_where_that_is_safe() {
    let cut_short = refusal(PreconditionFailed, "inequivalent arg 'x-expires' for queue 'qqq...");
    let cases = [
        (Part::Main, differs("x-max-length", "'1'"), false),
        (Part::DeadLetter, differs("durable", "'false'"), true),
        (Part::DeadLetter, cut_short.clone(), true),
        (Part::DeadLetter, refusal(PreconditionFailed, "cannot declare queue 'q': limit"), false),
        (Part::Bucket, differs("x-message-ttl", "'9'"), true),
        (Part::Bucket, differs("x-queue-type", "'classic'"), true),
        (Part::Bucket, differs("x-message-ttl", "none"), false),
        (Part::Bucket, differs("x-dead-letter-exchange", "none"), false),
        (Part::Bucket, differs("x-dead-letter-routing-key", "'other'"), false),
        (Part::Bucket, differs("x-queue-type", "'stream'"), false),
        (Part::Bucket, differs("durable", "'false'"), false),
        (Part::Bucket, cut_short, false),
        (Part::Route, differs("internal", "'true'"), true),
        (Part::Route, differs("type", "'topic'"), false),
    ];
    for (part, fault, is_used) in cases {
        let (_, ended) = run(&mut one(part), Pass::Open, in_turn([Some(fault.clone())]));
        assert_eq!(ended, (!is_used).then_some(Next::Later(fault.clone())), "{part:?}: {fault}");
    }
}

#[test]
fn a_bucket_for_priority_is_done_without_whatever_stands_in_its_way() {
    let obstacles = [
        [Some(no_right()), Some(absent())],
        [Some(no_right()), Some(no_right())],
        [Some(differs("x-message-ttl", "none")), None],
    ];
    for refusals in obstacles {
        let mut topology = one(Part::PriorityBucket);
        assert!(topology.declarations()[0].is_available());
        assert_eq!(run(&mut topology, Pass::Open, in_turn(refusals)).1, None);
        assert!(!topology.declarations()[0].is_available());
        assert!(matches!(topology.take_notices()[..], [(0, Notice::Unavailable(_))]));
    }
}

fn whole() -> Topology {
    Topology::new([(declare("q"), Part::Main), (declare("b"), Part::Bucket), (bind(), Part::Route)])
}

#[test]
fn a_check_uses_empty_quorum_queues_and_binds_again_only_a_queue_that_vanished() {
    assert_eq!(whole().first_ask(Pass::Check, 0), None);
    let mut topology = consuming(whole(), |_| None);
    let get = Request::Get { queue: "b".into() };

    assert_eq!(run(&mut topology, Pass::Check, |_| None).0, [check("q"), check("b"), get.clone()]);

    let (sent, _) = run(&mut topology, Pass::Check, in_turn([Some(absent())]));
    assert_eq!(sent, [check("q"), declare("q"), check("b"), get, bind()]);
    assert_eq!(topology.take_notices(), [(0, Notice::Vanished)]);
}

#[test]
fn a_gap_is_counted_when_the_queue_and_its_bindings_exist_again() {
    let mut topology = whole();
    run(&mut topology, Pass::Open, |request| (*request == bind()).then(absent));
    assert_eq!((topology.gaps(), topology.lacks(Part::Route)), (0, true));
    assert!(!topology.lacks(Part::Main));
    let mut topology = consuming(topology, |_| None);
    assert_eq!(topology.gaps(), 1);

    run(&mut topology, Pass::Check, in_turn([None, Some(absent())]));
    assert_eq!(topology.gaps(), 1, "a bucket that vanishes costs the queue no message");
    run(&mut topology, Pass::Check, in_turn([Some(absent())]));
    assert_eq!(topology.gaps(), 2);
}

#[test]
fn an_exclusive_queue_vanishes_with_its_connection_and_only_then() {
    let mut topology = consuming(whole(), |_| None);
    for number in [2, 2, 1, 2] {
        topology.on_connection(second(1), number);
        assert_eq!(topology.take_notices(), []);
    }
    topology.on_connection(second(1), 3);
    assert_eq!(topology.take_notices(), [(0, Notice::Vanished)]);
}

#[test]
fn a_check_takes_no_message_and_stops_asking_for_a_get_that_is_refused() {
    let mut topology = consuming(one(Part::Bucket), |_| None);
    let ask = topology.first_ask(Pass::Check, 0).unwrap();
    assert_eq!(topology.on_answer(&ask, &Answer::Queue { ready: 1, consumers: 0 }), None);

    run(&mut topology, Pass::Check, in_turn([None, Some(no_right())]));

    assert_eq!(run(&mut topology, Pass::Check, |_| None).0, [check("q")]);
}

#[test]
fn a_queue_whose_node_is_down_or_whose_connection_is_lost_has_not_vanished() {
    let down = refusal(NotFound, "home node 'a' of durable queue 'no queue ' is down");
    for fault in [down, Fault::new(Disconnected, "reset")] {
        let mut topology = consuming(whole(), |_| None);
        let (_, ended) = run(&mut topology, Pass::Check, in_turn([Some(fault.clone())]));
        assert_eq!((ended, topology.take_notices()), (Some(Next::Later(fault)), vec![]));
    }
}

#[test]
fn a_later_generation_looks_for_each_queue_once_even_if_they_keep_vanishing() {
    let mut topology = consuming(whole(), |_| None);
    let expired = |request: &Request| matches!(request, Request::CheckQueue { .. }).then(absent);

    let (sent, _) = run(&mut topology, Pass::Open, expired);

    let (q, b) = (|| declare("q"), declare("b"));
    assert_eq!(sent, [check("q"), q(), check("b"), q(), b, bind()]);
    assert_eq!(topology.take_notices(), [(0, Notice::Vanished), (1, Notice::Vanished)]);
}

#[test]
fn copies_that_come_back_together_are_one_vanishing_and_a_refused_restore_backs_off() {
    let mut topology = consuming(whole(), |_| None);
    for at in [1, 1, 2] {
        topology.on_vanished(second(at), 1);
        assert_eq!(run(&mut topology, Pass::Restore, |_| None).0, [declare("b")]);
    }
    assert_eq!(topology.take_notices(), [(1, Notice::Vanished), (1, Notice::Vanished)]);
    assert_eq!(topology.first_ask(Pass::Restore, 0), None);

    topology.on_vanished(second(5), 1);
    assert_eq!(run(&mut topology, Pass::Restore, only_checks).1, Some(Next::Later(no_right())));
}

#[test]
fn a_difference_that_two_channels_are_told_of_at_once_is_learned_once() {
    for part in [Part::DeadLetter, Part::Bucket, Part::PriorityBucket] {
        let mut topology = consuming(one(part), |_| None);
        topology.on_vanished(second(1), 0);
        topology.take_notices();
        let asks = [Pass::Check, Pass::Open].map(|pass| topology.first_ask(pass, 0).unwrap());

        for ask in asks {
            let next = topology.on_refusal(second(2), &ask, differs("x-max-length", "'7'"));
            assert_eq!(next, Next::Reopen, "{part:?}");
        }

        run(&mut topology, Pass::Open, |_| None);
        let found = Table::from([("x-max-length".into(), Value::I64(7))]);
        assert_eq!(topology.take_notices(), [(0, Notice::Differs { found, is_complete: true })]);
    }
}

fn no_rights(_: &Request) -> Option<Fault> {
    Some(no_right())
}

#[test]
fn a_queue_that_was_taken_to_exist_is_declared_by_the_check_after_each_returned_copy() {
    let mut topology = consuming(one(Part::Bucket), no_rights);
    assert_eq!(topology.first_ask(Pass::Check, 0), None);

    topology.on_vanished(second(1), 0);
    assert_eq!(topology.first_ask(Pass::Restore, 0), None, "a refusal would cost a generation");
    assert_eq!(run(&mut topology, Pass::Check, no_rights), (vec![declare("q")], None));
    assert_eq!(topology.first_ask(Pass::Check, 0), None);
    assert_eq!(topology.take_notices(), [(0, Notice::Vanished)]);

    topology.on_vanished(second(5), 0);
    assert_eq!(run(&mut topology, Pass::Check, |_| None).0, [declare("q")]);
    assert_eq!(run(&mut topology, Pass::Check, |_| None).0[0], check("q"));
}

#[test]
fn what_was_taken_to_exist_is_declared_again_when_a_consume_or_a_binding_does_not_find_it() {
    let mut topology = consuming(one(Part::Main), no_rights);
    assert_eq!(run(&mut topology, Pass::Open, |_| None).0, []);
    assert_eq!(topology.on_consume_refused(absent()), Next::Later(absent()));
    assert_eq!(run(&mut topology, Pass::Open, |_| None), (vec![declare("q")], None));

    let (name, kind, arguments) = ("e".into(), "topic".into(), [].into());
    let exchange = Request::DeclareExchange { name, kind, arguments };
    let topology = Topology::new([(exchange.clone(), Part::Route), (bind(), Part::Route)]);
    let mut topology = consuming(topology, |request| (*request != bind()).then(no_right));
    let ran = run(&mut topology, Pass::Open, |_| Some(absent()));
    assert_eq!(ran, (vec![bind()], Some(Next::Later(absent()))));
    assert_eq!(run(&mut topology, Pass::Open, |_| None), (vec![exchange, bind()], None));
}

#[test]
fn a_connection_needs_a_channel_for_each_queue_and_two_to_spare() {
    use ChannelRoom::{Enough, QueuesOnly, TooLittle};
    let rooms =
        [None, Some(0), Some(2), Some(3), Some(4), Some(5)].map(|it| ChannelRoom::of(it, 3));
    assert_eq!(rooms, [Enough, Enough, TooLittle, QueuesOnly, QueuesOnly, Enough]);
}

#[test]
fn a_get_is_given_up_when_it_is_refused_or_has_cost_a_connection() {
    let gets = |topology: &mut Topology| {
        run(topology, Pass::Check, |_| None).0.contains(&Request::Get { queue: "b".into() })
    };
    let ended_by = |kind| {
        let mut topology = consuming(whole(), |_| None);
        run(&mut topology, Pass::Check, in_turn([None, None, Some(refusal(kind, "no"))]));
        topology
    };
    assert!(!gets(&mut ended_by(AccessRefused)));
    let mut cut = ended_by(Disconnected);
    assert!(gets(&mut cut));
    cut.on_get_lost_connection();
    assert!(!gets(&mut cut));
}

#[test]
fn a_check_that_is_lost_with_its_connection_is_made_again_by_the_next_channel() {
    let first_after = |kind| {
        let mut topology = consuming(one(Part::Main), |_| None);
        run(&mut topology, Pass::Open, in_turn([Some(refusal(kind, "no"))]));
        Request::clone(&topology.first_ask(Pass::Open, 0).unwrap().request)
    };
    assert_eq!(first_after(Disconnected), check("q"));
    assert_eq!(first_after(FaultKind::Other), declare("q"));
}

#[test]
fn a_later_generation_checks_an_external_queue_and_also_declares_its_own() {
    let mut external = consuming(Topology::new([(check("q"), Part::External)]), |_| None);
    assert_eq!(run(&mut external, Pass::Open, |_| None), (vec![check("q")], None));

    let mut own = consuming(one(Part::Main), |_| None);
    // A consume that misses the queue does not spare it the check, which tells that it has vanished.
    assert_eq!(own.on_consume_refused(absent()), Next::Later(absent()));
    assert_eq!(run(&mut own, Pass::Open, |_| None), (vec![check("q"), declare("q")], None));
}

#[test]
fn a_binding_that_the_user_may_not_make_stops_a_service_that_starts() {
    let mut topology = Topology::new([(bind(), Part::Route)]);
    assert_eq!(
        run(&mut topology, Pass::Open, no_rights),
        (vec![bind()], Some(Next::Stop(no_right())))
    );
}

#[test]
fn a_queue_that_starts_paused_is_checked_once_it_is_declared() {
    let mut topology = one(Part::Main);
    run(&mut topology, Pass::Open, |_| None);
    assert_eq!(run(&mut topology, Pass::Check, |_| None).0, []);
    topology.on_declared();
    assert_eq!(run(&mut topology, Pass::Check, |_| None).0, [check("q")]);
}

#[test]
fn a_copy_that_comes_back_just_after_its_queue_was_restored_is_no_new_vanishing() {
    let mut topology = consuming(one(Part::Bucket), |_| None);
    let notices = [5, 5, 6].map(|at| {
        topology.on_vanished(second(at), 0);
        run(&mut topology, Pass::Restore, |_| None);
        topology.take_notices().len()
    });
    assert_eq!(notices, [1, 0, 1]);
}

#[test]
fn a_priority_bucket_is_not_given_up_for_a_lost_connection() {
    let lost = || refusal(Disconnected, "gone");
    for refusals in [[Some(lost()), None], [Some(no_right()), Some(lost())]] {
        let mut topology = one(Part::PriorityBucket);
        assert_eq!(run(&mut topology, Pass::Open, in_turn(refusals)).1, Some(Next::Later(lost())));
        assert!(topology.declarations()[0].is_available());
    }
}
