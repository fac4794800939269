use core::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// State that is shown and decides nothing. It is left out of the hash, so that the exhaustive
/// search treats machines that differ only here as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unhashed<T>(pub T);

impl<T> Hash for Unhashed<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
