//! The story that the README tells of `examples/payments.rs`.

#[expect(dead_code, reason = "its `main` is not called here")]
#[path = "../examples/payments.rs"]
mod payments;

use std::process::Command;

use leveret_sim::{Check, FailureKind};
use payments::nobody_pays_twice;

#[test]
fn a_double_charge_is_found_shrunk_and_replayed_in_a_new_process() {
    let failure = Check::new(100).run(|sim| nobody_pays_twice(sim, false)).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Assertion);
    assert_eq!((failure.messages(), failure.faults()), (1, 1), "{failure}");
    let text = failure.to_string();
    assert!(text.contains("1000 cents were charged, and 500 were owed"), "{text}");
    let Some(trace) = failure.trace_path() else {
        // This is the new process.
        return println!("{failure}");
    };

    let test = std::thread::current().name().unwrap().to_owned();
    assert!(text.contains(&format!(" -p leveret -- --include-ignored --exact {test}\n")), "{text}");
    let output = Command::new(std::env::current_exe().unwrap())
        .env("LEVERET_REPLAY", trace)
        .args(["--exact", &test, "--nocapture"])
        .output()
        .unwrap();
    let replayed = String::from_utf8(output.stdout).unwrap();
    let story = format!("The trace fails, with 1 message and 1 fault.\n\n{}\n", failure.timeline());
    assert!(output.status.success() && replayed.contains(&story), "{replayed}");
}

#[test]
fn the_manual_shows_the_failure_as_it_is_printed() {
    let failure = Check::new(100).run(|sim| nobody_pays_twice(sim, false)).unwrap_err().to_string();
    let (story, _) = failure.split_once("\npanicked at").unwrap();
    // The tutorial's service has the same bug, under other names.
    let of_orders = story.replace("payments", "orders").replace(r#""cents":500"#, r#""bales":3"#);
    for (page, story) in [
        (include_str!("../README.md"), story),
        (include_str!("../docs/simulation.md"), story),
        (include_str!("../docs/tutorial.md"), &of_orders),
    ] {
        assert!(page.contains(story), "{:?} does not show:\n{story}", page.lines().next());
    }
}

#[test]
fn the_mended_handler_passes_ten_thousand_seeds() {
    Check::new(10_000).run_parallel(|sim| nobody_pays_twice(sim, true)).unwrap();
}
