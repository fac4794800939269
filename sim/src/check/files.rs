//! Which test is running, where its files go, and the command that runs it again.

use std::cell::Cell;
use std::env;
use std::path::{Path, PathBuf};

use super::REPLAY;

pub(super) struct TestFiles {
    /// The name of the test or the program. A test's second and later checks add a number.
    pub(super) name: String,
    test: Option<String>,
    directory: Option<PathBuf>,
}

impl TestFiles {
    /// The standard harness runs each test on a thread of its own, which has the test's name.
    pub(super) fn here(directory: Option<PathBuf>) -> Self {
        thread_local!(static CHECKS: Cell<u32> = const { Cell::new(0) });
        let test = std::thread::current().name().filter(|&name| name != "main").map(String::from);
        let mut name = test.clone().unwrap_or_else(program_name);
        CHECKS.set(CHECKS.get().saturating_add(1));
        if CHECKS.get() > 1 {
            name = format!("{name}-{}", CHECKS.get());
        }
        Self { name, test, directory }
    }

    /// Writes a file, and gives its path from the working directory if it is under that.
    pub(super) fn write(&self, extension: &str, bytes: &[u8]) -> Result<PathBuf, String> {
        let plain = |c: char| if c.is_alphanumeric() || c == '_' { c } else { '-' };
        let stem: String = self.name.replace("::", "-").chars().map(plain).collect();
        let directory = self.directory.clone().unwrap_or_else(default_directory);
        let path = directory.join(format!("{stem}.{extension}"));
        std::fs::create_dir_all(&directory)
            .and_then(|()| std::fs::write(&path, bytes))
            .map_err(|error| format!("cannot write {path:?}: {error}"))?;
        let near = env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
        Ok(near.unwrap_or(&path).into())
    }

    /// The command that replays `trace`, quoted for a POSIX shell.
    pub(super) fn replay_command(&self, trace: &Path) -> String {
        let program = env::current_exe().unwrap_or_default();
        let arguments = || env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        let cargo = |verb: &str| {
            let release = program.iter().any(|part| part == "release").then_some("--release");
            ["cargo", verb].into_iter().chain(release).map(String::from).collect::<Vec<_>>()
        };
        let mut words;
        if let Some(test) = &self.test {
            words = cargo("test");
            words.extend(
                env::var("CARGO_PKG_NAME").into_iter().flat_map(|name| ["-p".into(), name]),
            );
            words.extend(["--", "--include-ignored", "--exact", test].map(String::from));
        } else if program.parent().is_some_and(|parent| parent.ends_with("examples")) {
            words = cargo("run");
            words.extend(["--example".into(), program_name()]);
            words.extend(arguments().next().map(|_| "--".into()).into_iter().chain(arguments()));
        } else {
            words = vec![program.display().to_string()];
            words.extend(arguments());
        }
        let quote = |word: &str| shlex::try_quote(word).map_or(word.into(), String::from);
        let words: Vec<_> = words.iter().map(|word| quote(word)).collect();
        format!("{REPLAY}={} {}", quote(&trace.to_string_lossy()), words.join(" "))
    }
}

fn program_name() -> String {
    let program = env::current_exe().unwrap_or_default();
    program.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// `leveret-sim` in Cargo's target directory, which is recognized by its `CACHEDIR.TAG`.
fn default_directory() -> PathBuf {
    let program = env::current_exe().unwrap_or_default();
    let target = program.ancestors().find(|folder| folder.join("CACHEDIR.TAG").is_file());
    target.map_or_else(env::temp_dir, Path::to_owned).join("leveret-sim")
}
