//! Whether looking at a queue's messages uses them up.

use leveret_core::message::{Table, Value};
use leveret_core::port::Request;

use super::mismatch::{current_value, differing_argument};
use super::topology::{DELIVERY_LIMIT, MAX_DELIVERY_LIMIT, QueueType, TYPE};

/// What a look at its messages costs a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LookCost {
    /// A look costs nothing.
    Harmless,
    /// Each look counts toward this delivery limit, or else toward the broker's default one.
    Limited(Option<i64>),
    /// The broker's words do not tell.
    Unknown,
}

/// A guess at the arguments of a queue that exists. AMQP cannot read them, but the broker refuses
/// a declaration that differs, and names one difference each time.
#[derive(Debug)]
pub struct ArgumentGuess(Table);

impl Default for ArgumentGuess {
    fn default() -> Self {
        Self(Table::from([(TYPE.into(), QueueType::Classic.name().into())]))
    }
}

impl ArgumentGuess {
    /// The declaration to try. If the broker accepts it, a look is harmless.
    pub fn request(&self, queue: &str) -> Request {
        Request::DeclareQueue { name: queue.into(), arguments: self.0.clone() }
    }

    /// Learns from a refusal, and gives the answer once there is one.
    pub fn learn(&mut self, broker_text: &str) -> Option<LookCost> {
        let quorum = Value::from(QueueType::Quorum.name());
        let Some(argument) = differing_argument(broker_text) else {
            return Some(LookCost::Unknown);
        };
        match (argument, current_value(broker_text)) {
            // No quorum queue differs in these.
            ("durable" | "auto_delete", _) | (TYPE, Some(Value::Void)) => Some(LookCost::Harmless),
            (DELIVERY_LIMIT, Some(limit)) => Some(match limit.as_i64() {
                Some(MAX_DELIVERY_LIMIT..) => LookCost::Harmless,
                limit => LookCost::Limited(limit),
            }),
            // A long name can cost the value, and then the next declaration tells.
            (TYPE, kind) if kind.as_ref().is_none_or(|kind| *kind == quorum) => {
                self.0.insert(DELIVERY_LIMIT.into(), MAX_DELIVERY_LIMIT.into());
                self.0.insert(TYPE.into(), quorum.clone()).filter(|was| *was == quorum)?;
                Some(LookCost::Unknown)
            }
            (TYPE, _) | (_, None) => Some(LookCost::Unknown),
            (_, Some(value)) => self.0.insert(argument.into(), value).map(|_| LookCost::Unknown),
        }
    }
}
