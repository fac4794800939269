use crate::script::consuming;

#[test]
fn an_unreadable_delivery_is_rejected_at_once_and_the_next_one_runs() {
    let story = "
        deliver 1     -> start 1
        withhold 2    -> reject 2
        deliver 3     -> start 3
        show counters -> received=3 unreadable=1
    ";
    consuming("concurrency=2", story);
}

#[test]
fn a_withheld_body_over_the_limit_counts_as_oversize() {
    let story = "
        withhold 1 bytes=101 -> nack 1
        withhold 2 bytes=100 -> reject 2
        show counters        -> received=2 oversize=1 unreadable=1
    ";
    consuming("max-bytes=100", story);
}

#[test]
fn an_unreadable_delivery_of_an_earlier_generation_is_not_settled() {
    let story = "
        withhold 1 generation=0 ->
        show counters           -> stale=1
    ";
    consuming("", story);
}
