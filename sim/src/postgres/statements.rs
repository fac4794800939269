//! A request's way to the server, and its answer's way back.

use std::io;
use std::time::Duration;

use leveret_core::Time;

use super::locks::Progress;
use super::proxy::Proxy;
use super::session::{Running, SessionId, State, Transaction};
use super::store::Answered;
use super::wire::{self, Status};

impl Proxy {
    pub(super) fn send_next(&mut self, id: SessionId) {
        let now = self.now();
        let session = self.session(id);
        let Some(mut request) = session.client.requests.pop_front() else { return };
        let status = session.status();
        session.has_made_request = true;
        // sqlx rolls back a dropped transaction from a task of its own.
        if request.author.job.is_none() && status != Status::Idle {
            request.author = session.author;
        }
        session.author = request.author;
        if request.is_ping() && !session.backend().is_copying {
            let mut answer = Vec::new();
            wire::put_ready(&mut answer, status);
            self.set_state(id, State::Idle { since: now });
            return self.write_to(id, &answer);
        }
        let commits = request.is_statement && request.sql.commits(status);
        let latency = if request.is_statement { self.draw_latency() } else { Duration::ZERO };
        if request.is_statement {
            self.tell_of_sending(id, commits);
        }
        let statement = Running { request, began: now, commits, blocked_since: None };
        self.set_state(id, State::Sent { statement, due: now + latency });
    }

    /// Gives the server the request that has arrived.
    pub(super) fn run(&mut self, id: SessionId) -> io::Result<()> {
        let now = self.now();
        let State::Sent { statement, .. } = self.set_state(id, State::Idle { since: now }) else {
            return Ok(());
        };
        let Running { request, .. } = &statement;
        self.tells_time |= request.sql.reads_clock || self.lease.get().direct.has_read_clock();
        let (tells_time, another_waits) = (self.tells_time, self.has_waiter_in_server());
        let known_answer = self.idle_looks.known_answer(request);

        let session = self.session(id);
        let has_nothing_to_lose = session.transaction.is_unused && request.sql.begins_anew();
        let status = if has_nothing_to_lose { Status::Idle } else { session.status() };
        if status == Status::Idle {
            session.transaction = Transaction { began: statement.began, ..Transaction::default() };
            if let Some(answer) = known_answer {
                return self.finish(id, statement, answer);
            }
        }
        let [began, now] =
            [session.transaction.began, now].map(|it| it.since(Time::ZERO).as_micros());
        let backend = session.backend();
        if tells_time && !backend.is_copying {
            backend.queue(&format!("set leveret_sim.time = '{began} {now}'"));
        }
        let may_undo = another_waits && !backend.is_copying && request.sql.can_be_undone(status);
        let has_savepoint = may_undo && status == Status::InTransaction;
        if has_savepoint {
            backend.queue("savepoint leveret_sim");
        }
        backend.send(&request.bytes)?;

        match self.await_progress(id)? {
            Progress::Answered(answer) => {
                if has_savepoint {
                    self.remove_savepoint(id)?;
                }
                self.finish(id, statement, answer)
            }
            Progress::Blocked(blockers) => {
                if may_undo {
                    self.undo(id, has_savepoint)?;
                }
                self.block(id, statement, blockers, !may_undo);
                Ok(())
            }
        }
    }

    /// Sends the answer on its way, and lets those go on whom the statement has freed or notified.
    pub(super) fn finish(
        &mut self,
        id: SessionId,
        statement: Running,
        answer: Vec<u8>,
    ) -> io::Result<()> {
        let (now, latency) = (self.now(), self.latency());
        let Running { request, commits, blocked_since, .. } = statement;
        self.idle_looks.on_answer(&request, &answer);
        let (session, error) = (self.session(id), wire::error_in(&answer));
        let status = session.status();
        let has_tag = |name: &str| wire::tags_in(&answer).any(|tag| tag == name);
        let has_committed = commits && error.is_none() && !has_tag("ROLLBACK");
        let has_ended = status != Status::InTransaction || has_committed;
        session.listens |= has_tag("LISTEN");
        let writes = request.is_statement && request.sql.writes();
        session.transaction.has_written |= writes && !wire::tags_in(&answer).all(changes_nothing);
        let may_read = status != Status::Failed && !session.backend().is_copying;
        if may_read && (request.sql.names_timeout || session.timeouts.are_used && has_ended) {
            session.read_timeouts()?;
        }

        self.tell_of_answer(id, &request, &answer, has_committed, blocked_since.is_some());
        let session = self.session(id);
        session.transaction.is_unused = false;
        if has_committed {
            session.transaction = Transaction { began: now, has_written: false, is_unused: true };
        }
        let (is_statement, may_unlock) =
            (request.is_statement, has_ended || request.sql.may_unlock());
        let met_duplicate = wire::error_field(&answer, b'C').is_some_and(|code| code == "23505")
            || wire::tags_in(&answer).any(|tag| tag == "INSERT 0 0");
        let is_outside_transaction = status == Status::Idle;
        let answered =
            Answered { session: id, request, has_committed, is_outside_transaction, met_duplicate };
        self.answered.extend(is_statement.then_some(answered));
        let due = if is_statement { now + latency } else { now };
        self.set_state(id, State::Answered { answer, has_committed, due });
        self.resume_waiters(id, may_unlock)?;
        if has_ended && is_statement { self.pass_on_notifications() } else { Ok(()) }
    }

    /// The server signals listeners before it answers a COMMIT, and each of them sends what it has
    /// before its own next answer. So one Sync brings in all their notifications.
    pub(super) fn pass_on_notifications(&mut self) -> io::Result<()> {
        let pids = self.sessions_by_pid();
        let listeners = self.sessions.iter().filter(|(_, session)| {
            session.listens && session.status() == Status::Idle && !session.waits_in_server()
        });
        for id in Vec::from_iter(listeners.map(|(&id, _)| id)) {
            let backend = self.session(id).backend();
            if backend.is_copying {
                continue;
            }
            backend.sync()?;
            let mut out = Vec::new();
            for frame in wire::frames(&std::mem::take(&mut backend.notifications)) {
                let mut body = wire::Reader(frame.body);
                let sender = body.u32().and_then(|pid| pids.get(&pid)).unwrap_or(&0);
                wire::put(&mut out, b'A', &[&sender.to_be_bytes(), body.0]);
            }
            if !out.is_empty() {
                self.tell_of_detail(id, "is notified by the database");
                self.write_to(id, &out);
            }
        }
        Ok(())
    }
}

/// Whether the tag is that of a command that met no row, or that cannot change one.
fn changes_nothing(tag: &str) -> bool {
    tag.ends_with(" 0") || ["BEGIN", "COMMIT", "SET"].contains(&tag)
}
