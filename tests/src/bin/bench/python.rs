//! A peer in Python, in a process of its own. Two processes would take turns on the GPU, so it runs its rounds after
//! those of the other contenders.

use std::cell::{OnceCell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::Result;

/// Its script answers each line of JSON with a list of seconds, and prints an empty list once it is ready.
pub struct PythonPeer {
    name: &'static str,
    script: &'static str,
    process: OnceCell<Option<RefCell<Process>>>,
}

struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl PythonPeer {
    pub fn new(name: &'static str, script: &'static str) -> Self {
        Self { name, script, process: OnceCell::new() }
    }

    /// The time of each round, or of none if the peer is absent or cannot do it.
    pub fn time(&self, request: &Value) -> Result<Vec<Duration>> {
        let started = self.process.get_or_init(|| {
            let absent = |error: &_| {
                eprintln!(
                    "{} is absent, since python3 cannot run it on this GPU: {error}",
                    self.name
                )
            };
            Process::start(self.script).inspect_err(absent).ok().map(RefCell::new)
        });
        let Some(mut process) = started.as_ref().map(RefCell::borrow_mut) else {
            return Ok(Vec::new());
        };
        writeln!(process.child.stdin.as_ref().expect("it is piped"), "{request}")?;
        process.answer()
    }
}

impl Process {
    fn start(script: &str) -> Result<Self> {
        let mut child = Command::new("python3")
            .args(["-c", script])
            // PyTorch's compiler would otherwise start a process on each core, while the next cases are being timed.
            .env("TORCHINDUCTOR_COMPILE_THREADS", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut process = Self { child, answers };
        process.answer().map(|_| process)
    }

    fn answer(&mut self) -> Result<Vec<Duration>> {
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        Ok(serde_json::from_str::<Vec<f64>>(&line)?
            .into_iter()
            .map(Duration::from_secs_f64)
            .collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        _ = self.child.wait();
    }
}
