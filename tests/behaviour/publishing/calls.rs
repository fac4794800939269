use leveret::Bytes;
use leveret::codec::Raw;

use super::*;

on_every_harness! {
    calls_that_end_out_of_order_each_get_their_own_reply,
    a_late_reply_is_not_given_to_the_next_call,
    a_stray_or_second_reply_is_dropped,
    a_call_that_cannot_be_answered_says_why_and_the_next_one_works,
    a_cut_fails_the_open_call_and_the_next_one_works,
}

const LONG: Duration = Duration::from_secs(600);

/// Answers `n` with `n`, after that many milliseconds.
fn echo(config: Config) -> Service {
    #[subscriber("q", reply)]
    async fn echo(n: u64, cx: &Context) -> u64 {
        cx.sleep(millis(n)).await;
        n
    }
    Service::new(config).subscribe(echo)
}

fn ask(publisher: &Publisher, n: u64) -> impl Future<Output = Result<u64, PublishError>> + use<> {
    publisher.call(Publish::to_queue("q", n), LONG)
}

/// A reply to `request`, as a server that does not use `Reply` makes it.
fn answer(request: &Message, correlation_id: Option<&str>, n: usize) -> Publish<usize> {
    let properties =
        Properties { correlation_id: correlation_id.map(Into::into), ..Properties::default() };
    Publish::to_queue(request.properties.reply_to.clone().unwrap(), n).properties(properties)
}

fn calls_that_end_out_of_order_each_get_their_own_reply(harness: &mut dyn Harness) {
    let publisher = start(harness, echo(config(q().concurrency(8)).publish_window(6)));
    let replies = wait(harness, join_all((0..20).rev().map(|n| ask(&publisher, n))));
    assert_eq!(replies, (0..20).rev().map(Ok).collect::<Vec<_>>());
}

fn a_late_reply_is_not_given_to_the_next_call(harness: &mut dyn Harness) {
    let publisher = start(harness, echo(config(q()).publish_window(1)));
    let call = |timeout| publisher.call::<_, usize>(out(0).correlation_id("same"), timeout);
    harness.until("a request that was sent time out", |harness| {
        let error = wait(harness, call(millis(20))).unwrap_err();
        error.kind() == TimedOut && error.to_string().contains("may have arrived")
    });

    let mut next = pin!(call(LONG));
    assert_eq!(next.as_mut().now_or_never(), None);
    for (n, request) in harness.until_queue_has("out", 2).iter().enumerate() {
        let own = request.properties.correlation_id.as_deref();
        wait(harness, publisher.publish(answer(request, own, n))).unwrap();
    }
    assert_eq!(wait(harness, next), Ok(1));
}

fn a_stray_or_second_reply_is_dropped(harness: &mut dyn Harness) {
    let publisher = start(harness, idle(config(q())));
    let mut call = pin!(publisher.call::<_, u64>(out(0), LONG));
    assert_eq!(call.as_mut().now_or_never(), None);
    let request = harness.until_queue_has("out", 1).remove(0);
    let own = request.properties.correlation_id.as_deref();

    for (n, id) in [None, Some(""), Some("1"), Some("another-1"), own, own].into_iter().enumerate()
    {
        wait(harness, publisher.publish(answer(&request, id, n))).unwrap();
    }

    assert_eq!(wait(harness, call), Ok(4));
}

fn a_call_that_cannot_be_answered_says_why_and_the_next_one_works(harness: &mut dyn Harness) {
    let echo = Subscriber::new("q", async |body: Bytes| Reply::new(body)).codec(Raw);
    let service = Service::new(config(q())).subscribe(echo);
    let publisher = start(harness, service);
    let mut fails = |request: Publish<&'static str>| {
        let error = wait(harness, publisher.call::<_, u64>(request, LONG)).unwrap_err();
        assert_eq!(wait(harness, ask(&publisher, 12_345_678)), Ok(12_345_678));
        (error.kind(), error.to_string())
    };

    assert_eq!(fails(Publish::to_queue("nowhere", "")).0, Unroutable);
    assert_eq!(fails(Publish::to_exchange("missing", "", "")).0, Refused);
    let (kind, text) = fails(Publish::to_queue("q", "one"));
    assert!(kind == Undecodable && text.contains("u64"), "{text}");
}

fn a_cut_fails_the_open_call_and_the_next_one_works(harness: &mut dyn Harness) {
    let publisher = start(harness, echo(config(q())));
    let mut call = pin!(publisher.call::<_, u64>(out(0), LONG));
    assert_eq!(call.as_mut().now_or_never(), None);
    harness.until_queue_has("out", 1);

    harness.cut();

    assert_eq!(kind(&wait(harness, call)), Some(ChannelLost));
    assert_eq!(wait(harness, ask(&publisher, 1)), Ok(1));
    assert_eq!(harness.messages("out").len(), 1);
}
