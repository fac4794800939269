use leveret_core::port::{BoxFuture, Endpoint, Fault, Flaw, Password, Request, Runtime};
use leveret_core::{FaultKind, Time};

#[test]
fn a_password_is_shown_only_when_it_is_asked_for() {
    let password = Password::new("secret");
    assert_eq!((&*format!("{password:?}"), password.expose()), ("<hidden>", "secret"));
}

#[test]
fn an_endpoint_reads_as_its_address_with_brackets_for_ipv6() {
    let mut endpoint = Endpoint::default();
    assert_eq!(endpoint.to_string(), "localhost:5672");
    endpoint.host = "::1".into();
    assert_eq!(endpoint.to_string(), "[::1]:5672");
}

#[test]
fn a_fault_and_a_flaw_say_what_is_wrong() {
    let fault = Fault::new(FaultKind::NotFound, "no queue");
    assert_eq!(
        (fault.kind(), fault.text(), &*fault.to_string()),
        (FaultKind::NotFound, "no queue", "no queue")
    );
    assert_eq!(Flaw::UnknownFieldType(b'Z').to_string(), "a header has the unknown type 0x5a");
}

#[test]
fn a_time_is_its_nanoseconds() {
    assert_eq!(crate::second(2).as_nanos(), 2_000_000_000);
    assert_eq!(Time::from_nanos(2_000_000_000), crate::second(2));
}

#[test]
fn a_runtime_has_no_date_and_does_not_preempt_unless_it_says_so() {
    struct Bare;
    impl Runtime for Bare {
        fn now(&self) -> Time {
            crate::second(3)
        }
        fn sleep_until(&self, _: Time) -> BoxFuture<()> {
            Box::pin(std::future::pending())
        }
        fn spawn(&self, _: BoxFuture<()>) {}
        fn random(&self) -> u64 {
            0
        }
    }
    assert_eq!((Bare.unix_seconds(), Bare.preempts()), (None, false));
    assert_eq!((Bare.unix_time(), Bare.handler_now()), (None, crate::second(3)));
}

#[test]
fn a_request_that_no_frame_can_carry_is_refused_with_its_cause() {
    let check = |name: &str, argument: &str, frame_max| {
        let arguments = [(argument.into(), "x".repeat(5000).into())].into();
        let request = Request::DeclareQueue { name: name.into(), arguments };
        request.check_sendable(frame_max).map_err(|fault| fault.text().to_owned())
    };
    assert!(check("q\0", "a", 8192).unwrap_err().contains("holds a NUL"));
    assert!(check("q", "a\0", 8192).unwrap_err().contains("cannot carry the argument"));
    assert!(check("q", "a", 4096).unwrap_err().contains("5007 bytes overfill a 4096-byte frame"));
    // The method's own fields need room too: three names of 256 bytes, and 32 more.
    assert!(check("q", "a", 5007 + 799).is_err());
    assert_eq!(check("q", "a", 5007 + 800), Ok(()));
}

#[test]
fn a_close_has_the_kind_of_its_code_and_most_of_a_connections_are_a_lost_link() {
    use FaultKind::{AccessRefused, Disconnected, NotFound, Other, PreconditionFailed};
    for (code, kinds) in [
        (403, [AccessRefused, AccessRefused]),
        (404, [NotFound, Disconnected]),
        (406, [PreconditionFailed, Disconnected]),
        (530, [Other, Disconnected]),
        (541, [Other, Other]),
    ] {
        let faults = [Fault::of_channel(code, "no"), Fault::of_connection(code, "no")];
        assert_eq!(faults, kinds.map(|kind| Fault::new(kind, format!("{code} no"))));
    }
}
