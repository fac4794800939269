//! What a fault of the publishing channel may cost: attempts, repeats, memory and rejects.

use leveret_core::FaultKind;

use super::*;

/// Message 7 gets a reply, and this fault meets that reply.
fn reply_meeting(queue: Queue, fault: Fault) -> Journal {
    scripted(queue, &[7], |sim| sim.inject(fault))
}

#[test]
fn an_attempt_that_is_spent_on_a_lost_confirm_is_caught() {
    let is_confirm = || is_op(|op| matches!(op, ClientOp::SawConfirm { .. }));
    for queue in [queue(), keyed()] {
        reply_meeting(queue, Fault::NackConfirm)
            .without(is_confirm())
            .breaks(9, "message 1 spends an attempt");
    }
}

#[test]
fn a_channel_that_is_given_up_before_its_timeout_is_caught() {
    let copied = scripted(queue(), &[9], |sim| sim.inject(Fault::LoseConfirm));
    copied
        .with_settings(|settings| settings.timeouts.confirm += Duration::from_millis(1))
        .breaks(10, "closed only 30s after its last progress");
}

#[test]
fn more_than_8_mib_unconfirmed_is_caught() {
    let enlarged = journal(queue(), &[9, 9]).with_ops(|op| match op {
        ClientOp::Published { publication, .. } => {
            ClientOp::Published { publication, body_bytes: (4 << 20) + 1 }
        }
        other => other,
    });
    enlarged.breaks(1, "8388610 bytes are unconfirmed");
}

#[test]
fn a_reject_of_a_copy_that_the_broker_did_not_find_too_large_is_caught() {
    let refused = scripted(queue(), &[9], |sim| sim.set_max_message_size(0));
    let for_another_reason = refused.with_records(|record| {
        if let Record::ChannelClosed { cause: CloseCause::PublishRefused(kind), .. } = record {
            *kind = FaultKind::NotFound;
        }
    });
    for_another_reason.breaks(9, "which no rule allows");
}
