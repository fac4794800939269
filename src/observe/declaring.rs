//! What happens to a service's own exchanges and queues, in words.

use leveret_core::FaultKind;
use leveret_core::channel::Step;
use leveret_core::topology::{FailedAttempt, Part, is_for_rights};

use crate::base::{Error, ErrorKind};
use crate::broker::mismatch::{explain_mismatch, subject};
use crate::config::ServiceSpec;

/// Why a step failed, and what to do if trying again cannot help.
pub(crate) fn failure(spec: &ServiceSpec, failed: &FailedAttempt) -> Error {
    let declared = match failed.step {
        Step::Declare(index) => spec.declarations.iter().zip(&spec.parts).nth(index.into()),
        _ => None,
    };
    let doing = match (declared, failed.step) {
        (Some((request, _)), _) => format!("declaring {}", subject(request)),
        (None, Step::Connect) => "connecting".into(),
        (None, _) => "opening a channel".into(),
    };
    let text = match (&failed.fault, declared) {
        (None, _) => format!("{doing} got no answer within step_timeout"),
        (Some(fault), None) if failed.is_terminal && fault.kind() == FaultKind::AccessRefused => {
            let text = format!("the broker refused the credentials: {:?}", fault.text());
            return Error::new(ErrorKind::Credentials, text);
        }
        (Some(fault), Some((request, part))) if is_for_rights(fault) => {
            let right = match part {
                Part::Exchange => {
                    "configure it, and with an alternate-exchange to read it and write to that"
                }
                Part::Route => "read from its source, and to write to its destination",
                _ => "configure and read it, and to write to its dead-letter exchange",
            };
            format!(
                "{} cannot be declared: the user needs the right to {right}. Ways out: grant \
                 that; or have an administrator import what `leveret topology` prints. The broker \
                 said: {:?}",
                subject(request),
                fault.text(),
            )
        }
        (Some(fault), Some((request, _))) if fault.kind() == FaultKind::PreconditionFailed => {
            explain_mismatch(request, fault.text())
        }
        (Some(fault), _) => format!("{doing} failed: {:?}", fault.text()),
    };
    Error::new(ErrorKind::Topology, text)
}
