//! A publisher under an alarm. It needs the broker alone, so its name sorts last.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use leveret::Publish;
use leveret_testkit::{Method, eventually, in_time};

use crate::common::Fixture;
use crate::publisher::{drain_numbers, first_copies, start_publisher};

#[test]
#[ignore = "needs a broker"]
fn an_alarm_holds_a_publisher_past_its_confirm_timeout_at_one_window() {
    const CONFIRM_TIMEOUT: Duration = Duration::from_secs(3);
    let fixture = Fixture::exclusive();
    let timeout = format!("connection.confirm_timeout = '{CONFIRM_TIMEOUT:?}'");
    let publisher = start_publisher(&fixture, &[&timeout, "connection.publish_window = 5"]);
    let publish = |n| publisher.publish(Publish::to_queue(&fixture.queue, n));
    eventually("it has a channel", || in_time("a result", publish(0)).is_ok());
    let before = fixture.proxy.count(Method::PUBLISH);
    fixture.broker.raise_alarm();

    let mut all = pin!(join_all((1..30).map(publish)));
    assert_eq!(all.as_mut().now_or_never(), None);
    std::thread::sleep(CONFIRM_TIMEOUT + CONFIRM_TIMEOUT / 4);

    assert!((1..=5).contains(&(fixture.proxy.count(Method::PUBLISH) - before)));
    fixture.broker.clear_alarm();
    assert_eq!(in_time("every confirm", all), vec![Ok(()); 29]);
    assert_eq!(first_copies(drain_numbers(&fixture, &fixture.queue)), Vec::from_iter(0..30));
}
