use leveret::Properties;
use leveret::prelude::*;

use crate::harness::*;

on_every_harness! {
    a_batch_starts_when_full_or_when_its_wait_is_over,
    each_member_gets_its_own_outcome_and_an_undecodable_one_goes_alone,
    the_wrong_number_of_outcomes_fails_every_member,
    each_reply_of_a_batch_answers_its_own_request,
}

fn a_batch_starts_when_full_or_when_its_wait_is_over(harness: &mut dyn Harness) {
    #[subscriber("q", batch = (3, millis(1500)))]
    async fn store(batch: Batch<u8>, seen: State<Recorded<Vec<u8>>>) {
        seen.add(batch.into_iter().collect());
    }
    let seen = Recorded::<Vec<u8>>::new();
    harness.start(Service::new(config(q())).state(seen.clone()).subscribe(store));
    (1..=4).for_each(|n| harness.publish(n));
    assert_eq!(harness.until_closed(4).counters.handled, 4);
    assert_eq!(seen.all(), [vec![1, 2, 3], vec![4]]);
}

fn each_member_gets_its_own_outcome_and_an_undecodable_one_goes_alone(harness: &mut dyn Harness) {
    #[subscriber("q", batch = (3, HOUR))]
    async fn judge(batch: Batch<u8>) -> Result<Vec<Result<(), Outcome>>, String> {
        let odd = |(n, cx): (&u8, &Context)| match n % 2 {
            0 => Ok(()),
            _ => Err(Outcome::dead_letter(format!("tag {} is odd", cx.delivery_tag()))),
        };
        Ok(batch.iter().zip(batch.contexts()).map(odd).collect())
    }
    harness.start(Service::new(config(q())).subscribe(judge));
    ["2", "no number", "3"].into_iter().for_each(|body| harness.publish(body));

    let dead = harness.until_queue_has("q.dlq", 2);
    assert_eq!(
        (&dead[0].body[..], header(&dead[0], "x-leveret-reason")),
        (&b"no number"[..], "undecodable")
    );
    assert_eq!(
        (&dead[1].body[..], header(&dead[1], "x-leveret-error")),
        (&b"3"[..], "tag 3 is odd")
    );
    assert_eq!(harness.until_closed(3).counters.handled, 1);
}

fn the_wrong_number_of_outcomes_fails_every_member(harness: &mut dyn Harness) {
    #[subscriber("q", batch = (2, HOUR))]
    async fn forgetful(_: Batch<u8>) -> Vec<()> {
        vec![()]
    }
    harness.start(Service::new(config(q())).subscribe(forgetful));
    (0..2).for_each(|n| harness.publish(n));
    for letter in harness.until_queue_has("q.dlq", 2) {
        assert_eq!(
            header(&letter, "x-leveret-error"),
            "the handler gave 1 outcomes for 2 messages"
        );
    }
}

fn each_reply_of_a_batch_answers_its_own_request(harness: &mut dyn Harness) {
    #[subscriber("q", batch = (2, HOUR), reply = "sums")]
    async fn sum(batch: Batch<u8>) -> Reply<u8> {
        Reply::new(batch.iter().sum())
    }
    harness.declare("sums");
    harness.start(Service::new(config(q())).subscribe(sum));
    for n in [3, 4] {
        harness.send(message(
            n,
            Properties { correlation_id: Some(n.to_string()), ..Properties::default() },
        ));
    }
    let replies = harness.until_queue_has("sums", 2).into_iter();
    let answers: Vec<_> =
        replies.map(|reply| (reply.properties.correlation_id.unwrap(), reply.body)).collect();
    assert_eq!(answers, [("3".into(), "7".into()), ("4".into(), "7".into())]);
}
