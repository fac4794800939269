//! Files that the release wrote must work in every later version. See `README.md` in this folder.

mod recordings;
mod scenarios;
mod traces;

use std::fs;
use std::path::{Path, PathBuf};

/// The files in one folder of `tests/released` that have this extension, sorted.
fn released_files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(folder);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().unwrap() == extension).collect();
    assert!(!files.is_empty());
    files.sort();
    files
}

/// How the release itself showed the file.
fn released_text(file: &Path) -> String {
    fs::read_to_string(file.with_extension("txt")).unwrap()
}
