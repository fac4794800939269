//! The `leveret` command with what the release left behind. See `tests/released/README.md` at the
//! root of the repository.

mod files;
mod upgrade;
