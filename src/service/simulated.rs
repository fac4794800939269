//! What the simulator does with a service from outside. It changes with `leveret-sim`, and is no
//! public API.

use std::cell::RefCell;
use std::sync::Arc;

use leveret_core::channel::Purpose;

use super::{Handle, Service};
use crate::base::lock;
use crate::config::{Config, ConfigError, ServiceSpec, Subscribed};
use crate::observe::observer::Observer;
use crate::publisher::Publisher;

/// All that a spec depends on.
#[derive(Clone)]
pub(super) struct SpecSource {
    pub(super) config: Config,
    pub(super) subscribed: Vec<Subscribed>,
    pub(super) env_url: Option<String>,
}

impl SpecSource {
    pub(super) fn resolve(&self) -> Result<Arc<ServiceSpec>, ConfigError> {
        self.config.resolve(&self.subscribed, self.env_url.as_deref()).map(Arc::new)
    }

    /// A simulation starts the same service thousands of times, so each thread keeps its last spec.
    pub(super) fn resolve_or_reuse(&self) -> Result<Arc<ServiceSpec>, ConfigError> {
        thread_local! {
            static LAST: RefCell<Option<(SpecSource, Arc<ServiceSpec>)>> = const { RefCell::new(None) };
        }
        let known = LAST.with_borrow(|last| {
            let (source, spec) = last.as_ref()?;
            let is_same = source.config.is_same_as(&self.config)
                && (&source.subscribed, &source.env_url) == (&self.subscribed, &self.env_url);
            is_same.then(|| Arc::clone(spec))
        });
        if let Some(spec) = known {
            return Ok(spec);
        }
        let spec = self.resolve()?;
        // A key function is the user's, and must not outlive its service.
        if spec.queues.iter().all(|queue| queue.partition.is_none()) {
            LAST.set(Some((self.clone(), Arc::clone(&spec))));
        }
        Ok(spec)
    }
}

impl Service {
    /// Lets the simulator watch it. A simulated service writes no file and refreshes no metrics.
    #[doc(hidden)]
    pub fn simulated(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observer = Some(observer);
        self
    }

    /// Whether the service's own future polls one of the user's.
    #[doc(hidden)]
    pub fn fetches_credentials(&self) -> bool {
        self.provider.is_some()
    }
}

impl Handle {
    /// The service will never be polled again. Its handles and its publisher show that it has
    /// ended, and nothing of the user's is dropped.
    #[doc(hidden)]
    pub fn killed(&self, publisher: &Publisher) {
        self.service.close_worker_pools();
        self.end(None);
        publisher.shared().shut();
    }

    /// Whether something waits in [`ready`](Self::ready).
    #[doc(hidden)]
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.service.ready_waits) > 1
    }
}

impl Publisher {
    /// Whether some message has no result yet.
    #[doc(hidden)]
    pub fn is_busy(&self) -> bool {
        let has_pending = |purpose| !lock(self.shared().messages(purpose)).pending.is_empty();
        has_pending(Purpose::Publishing) || has_pending(Purpose::Calling)
    }
}
