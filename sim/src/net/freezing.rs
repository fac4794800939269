//! The connections of a process that is not being run.

use leveret_core::FaultKind;
use leveret_core::port::Fault;

use super::NetState;
use crate::broker::{ConnectionId, ReplicaId, ServerFrame};

impl NetState {
    /// The process sends no more heartbeats. Frames still reach its sockets, and wait there.
    pub(crate) fn freeze(&mut self, replica: ReplicaId) {
        for id in self.heard_connections(replica) {
            self.broker.peer_fell_silent(id);
        }
    }

    /// The process sends heartbeats again, and finds each socket that the broker has closed.
    pub(crate) fn thaw(&mut self, replica: ReplicaId) {
        for id in self.heard_connections(replica) {
            if !self.broker.peer_is_back(id) && self.connections[id].opened {
                let reset = Fault::new(FaultKind::Disconnected, "connection reset");
                self.reach_client(id, ServerFrame::Closed(reset));
            }
        }
    }

    /// The process's connections, without those that are half open.
    fn heard_connections(&self, replica: ReplicaId) -> Vec<ConnectionId> {
        let own = self.live_connections().filter(|&(_, owner)| owner == replica);
        own.map(|(id, _)| id).filter(|&id| !self.connections[id].silent).collect()
    }
}
