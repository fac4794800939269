//! Ids for the things in the model. Each kind counts from 0 with no gaps and is never reused, so an
//! id can index a `Vec`.

use std::ops::{Index, IndexMut};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $number);
    )*};
}

ids! {
    /// A process that owns connections.
    ReplicaId(usize);
    /// One attempt to connect, and the connection that it may become.
    ConnectionId(usize);
    /// A channel, among those of all connections.
    ChannelId(usize);
    /// A queue. One that is deleted and declared again gets a new id.
    QueueId(usize);
    /// One publish, which may put a message in several queues or in none.
    PublicationId(u64);
    /// A message in one queue. It keeps its id when requeued; its dead letter gets a new one.
    MessageId(u64);
}

macro_rules! index_by {
    ($($name:ident),*) => {$(
        impl<T> Index<$name> for Vec<T> {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.0]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.0]
            }
        }
    )*};
}

index_by!(ConnectionId, ChannelId, QueueId);
