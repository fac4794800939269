//! Makes the messages that an `Action::Publish` stands for.

use leveret_core::consumer::Publication;

use super::queue::{QueueShared, SlotData};
use crate::broker::Outgoing;
use crate::broker::copy::{Copy, Failure};

/// Each message in turn, or `None` for one that cannot be made as it was asked for.
pub(super) fn messages<'a>(
    queue: &QueueShared,
    data: &'a SlotData,
    (publication, tries): (Publication, u32),
    frame_max: impl FnOnce() -> Option<usize>,
) -> impl Iterator<Item = Option<Outgoing>> + 'a {
    let (copy, output) = match publication {
        Publication::Reply(_) | Publication::Emit { .. } => (None, data.detail.output()),
        Publication::Copy { target, cause, lossy } => {
            let (error, unix_seconds) = (data.detail.error(), queue.scope.runtime.unix_seconds());
            let failure = Failure { cause, error, tries, unix_seconds };
            let copy = || {
                let (original, to) =
                    (&data.delivery.as_ref()?.delivery, queue.spec.target(target)?);
                let copy = Copy::new(original.message.clone(), &to.name, &failure, frame_max()?);
                let message = if lossy { copy.lossy() } else { copy.whole()? };
                Some(Outgoing { message, mandatory: true })
            };
            (copy(), &[][..])
        }
    };
    let made = copy.into_iter().chain(output.iter().cloned()).map(Some);
    made.chain(std::iter::repeat(None)).take(publication.messages().get().into())
}
