//! RabbitMQ's errors, with the texts that it uses.

use std::fmt::Display;

use leveret_core::FaultKind;
use leveret_core::port::Fault;

pub(super) fn precondition_failed(text: impl Display) -> Fault {
    Fault::new(FaultKind::PreconditionFailed, format!("PRECONDITION_FAILED - {text}"))
}

pub(super) fn access_refused(text: impl Display) -> Fault {
    Fault::new(FaultKind::AccessRefused, format!("ACCESS_REFUSED - {text}"))
}

pub(super) fn not_found(kind: &str, name: &str) -> Fault {
    Fault::new(FaultKind::NotFound, format!("NOT_FOUND - no {}", resource(kind, name)))
}

pub(super) fn reserved_name(kind: &str, name: &str) -> Fault {
    access_refused(format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
}

pub(super) fn inequivalent(key: &str, resource: &str, received: &str, current: &str) -> Fault {
    precondition_failed(format_args!(
        "inequivalent arg '{key}' for {resource}: received {received} but current is {current}"
    ))
}

pub(super) fn disconnected(text: &str) -> Fault {
    Fault::new(FaultKind::Disconnected, text)
}

pub(super) fn requested() -> Fault {
    Fault::new(FaultKind::Requested, "closed on request")
}

pub(super) fn resource(kind: &str, name: &str) -> String {
    format!("{kind} '{name}' in vhost '/'")
}
