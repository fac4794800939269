//! lapin's errors as the port's faults.

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::{Error, ErrorKind};
use leveret_core::FaultKind;
use leveret_core::port::Fault;

/// Why a connection could not be made, or ended.
pub(crate) fn of_connection(error: &Error) -> Fault {
    // RabbitMQ 3 closes the connection with an internal error when a publish crashes its channel,
    // as one to a malformed direct reply-to address does. That is a refusal, not a lost link.
    let crashed = matches!(error.kind(), ErrorKind::ProtocolError(refusal)
        if *refusal.kind() == AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR));
    match classify(error) {
        (kind, text) if crashed || kind == FaultKind::AccessRefused => Fault::new(kind, text),
        (_, text) => Fault::new(FaultKind::Disconnected, text),
    }
}

/// Why a channel ended while its connection lived.
pub(crate) fn of_channel(error: &Error) -> Fault {
    let (kind, text) = classify(error);
    Fault::new(kind, text)
}

fn classify(error: &Error) -> (FaultKind, String) {
    let refusal = match error.kind() {
        ErrorKind::ProtocolError(refusal) => refusal,
        ErrorKind::IOError(cause) => return (FaultKind::Other, cause.to_string()),
        _ => return (FaultKind::Other, error.to_string()),
    };
    let text = refusal.get_message().as_str();
    let kind = match refusal.kind() {
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => FaultKind::AccessRefused,
        AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => FaultKind::NotFound,
        AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => FaultKind::PreconditionFailed,
        // 530 means no rights to the vhost, or a connection limit. Only the first is permanent.
        AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)
            if text.contains("refused for user") && !text.contains("limit") =>
        {
            FaultKind::AccessRefused
        }
        _ => FaultKind::Other,
    };
    (kind, format!("{} {text}", refusal.get_id()))
}

#[cfg(test)]
mod tests {
    use lapin::protocol::AMQPError;

    use super::*;

    fn kind_of(code: u16, text: &str) -> FaultKind {
        let refusal = AMQPError::from_id(code, text.into()).unwrap();
        of_connection(&ErrorKind::ProtocolError(refusal).into()).kind()
    }

    #[test]
    fn a_vhost_without_rights_is_refused_access_but_a_full_one_is_not() {
        let refused = "NOT_ALLOWED - access to vhost 'v' refused for user 'u'";
        let full = format!("{refused}: connection limit (1) is reached");

        assert_eq!(kind_of(530, refused), FaultKind::AccessRefused);
        assert_eq!(kind_of(530, &full), FaultKind::Disconnected);
    }
}
