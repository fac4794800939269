//! A drill process, with a proxy of its own in front of each node.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use leveret_testkit::{Proxy, signal};

use crate::cluster::{Cluster, RunResult, lock};
use crate::output::DrillOutput;

/// How many processes have been started. They take the two transports in turn.
static STARTED: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Replica<'a> {
    cluster: &'a Cluster,
    name: String,
    pub(crate) proxies: [Proxy; 3],
    process: Option<(Child, JoinHandle<()>)>,
    output: Arc<Mutex<DrillOutput>>,
}

impl<'a> Replica<'a> {
    /// Its URLs begin at `first_node`, and `config` is the rest of its config file.
    pub(crate) fn launch(
        cluster: &'a Cluster,
        name: &str,
        first_node: usize,
        config: &str,
    ) -> RunResult<Self> {
        let mut proxies = cluster.ports.map(Proxy::to);
        proxies.rotate_left(first_node);
        let config = format!("connection.url = {:?}\n{config}", proxies.each_ref().map(Proxy::url));
        fs::write(cluster.folder.join(format!("{name}.toml")), config)
            .map_err(|error| format!("cannot write the config of {name}: {error}"))?;
        let mut replica =
            Self { cluster, name: name.into(), proxies, process: None, output: Arc::default() };
        replica.start()?;
        cluster.wait(&format!("{name} is ready"), || replica.output().times_ready > 0)?;
        Ok(replica)
    }

    /// Starts a new process, once the last has ended.
    pub(crate) fn start(&mut self) -> RunResult {
        let running_at_loss = self.output().running_at_loss;
        *self.output() = DrillOutput::default();
        self.output().running_at_loss = running_at_loss;
        let mut child = self.spawn().map_err(|error| format!("cannot start a drill: {error}"))?;
        let stdout = BufReader::new(child.stdout.take().expect("its output is piped"));
        let (output, ledger) = (self.output.clone(), self.cluster.ledger.clone());
        let reader = thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                lock(&output).read(&line, &mut lock(&ledger));
            }
        });
        self.process = Some((child, reader));
        Ok(())
    }

    fn spawn(&self) -> io::Result<Child> {
        let file = |kind| self.cluster.folder.join(format!("{}.{kind}", self.name));
        let log = File::options().create(true).append(true).open(file("log"))?;
        let mut command = Command::new(&self.cluster.drill);
        let kinds = [("native", "smol"), ("lapin", "smol"), ("native", "tokio-current-thread")];
        let (transport, runtime) = kinds[STARTED.fetch_add(1, Ordering::Relaxed) % kinds.len()];
        command.env("DRILL_RUNTIME", runtime);
        command.arg(file("toml")).env_remove("DRILL_COUNT").env("DRILL_TRANSPORT", transport);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()
    }

    pub(crate) fn output(&self) -> MutexGuard<'_, DrillOutput> {
        lock(&self.output)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().expect("the drill runs").0.id()
    }

    pub(crate) fn cut(&self) {
        self.proxies.iter().for_each(Proxy::cut);
    }

    /// Sends SIGKILL, and reads the rest of its output. It must not have ended by itself.
    pub(crate) fn kill(&mut self) -> RunResult {
        self.expect_running()?;
        self.reap();
        Ok(())
    }

    /// Sends SIGTERM, which must end it with code 0.
    pub(crate) fn terminate(&mut self) -> RunResult {
        self.expect_running()?;
        signal(self.pid(), "TERM")?;
        let (cluster, what) = (self.cluster, format!("{} stops", self.name));
        cluster.wait(&what, || self.exit_status().is_some())?;
        let failure = self.exit_status().filter(|status| !status.success());
        self.reap();
        failure.map_or(Ok(()), |status| Err(format!("SIGTERM ended {} with {status}", self.name)))
    }

    fn expect_running(&mut self) -> RunResult {
        let status = self.exit_status();
        status.map_or(Ok(()), |status| Err(format!("{} ended by itself: {status}", self.name)))
    }

    fn exit_status(&mut self) -> Option<std::process::ExitStatus> {
        self.process.as_mut()?.0.try_wait().ok()?
    }

    fn reap(&mut self) {
        if let Some((mut child, reader)) = self.process.take() {
            // These fail only if it has already ended.
            let _ = (child.kill(), child.wait());
            reader.join().expect("the reader does not panic");
        }
    }
}

impl Drop for Replica<'_> {
    fn drop(&mut self) {
        self.reap();
    }
}
