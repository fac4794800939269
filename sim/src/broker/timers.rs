use leveret_core::Time;

/// At most one deadline for each key. A cancelled deadline is removed, so having none means idle.
pub(crate) struct Timers<K> {
    /// Sorted with the latest first. There are only a few for each connection, so a `Vec` beats a
    /// tree.
    by_time: Vec<(Time, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: Vec::new() }
    }
}

impl<K: Copy + Ord> Timers<K> {
    pub(crate) fn set(&mut self, key: K, deadline: Option<Time>) {
        match self.by_time.iter().position(|&(_, other)| other == key) {
            Some(position) if Some(self.by_time[position].0) == deadline => return,
            Some(position) => drop(self.by_time.remove(position)),
            None => {}
        }
        if let Some(due) = deadline {
            let position = self.by_time.partition_point(|&later| later > (due, key));
            self.by_time.insert(position, (due, key));
        }
    }

    /// Sets the deadline, unless the key already has an earlier one.
    pub(crate) fn no_later_than(&mut self, key: K, due: Time) {
        if !self.by_time.iter().any(|&(set, other)| other == key && set <= due) {
            self.set(key, Some(due));
        }
    }

    #[inline]
    pub(crate) fn next(&self) -> Option<Time> {
        self.by_time.last().map(|&(due, _)| due)
    }

    /// Takes the earliest deadline, if it is due by `now`.
    #[inline]
    pub(crate) fn pop(&mut self, now: Time) -> Option<(Time, K)> {
        self.by_time.pop_if(|&mut (due, _)| due <= now)
    }
}
