//! PyTorch, in a process of its own that runs `tests/peers/pytorch.py`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::Result;

pub struct PyTorch {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl PyTorch {
    pub fn start() -> Option<Self> {
        let mut python = Command::new("python3");
        python.args(["-c", include_str!("../../../peers/pytorch.py")]);
        let started = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok().and_then(
            |mut process| {
                let mut pytorch = Self { answers: BufReader::new(process.stdout.take()?), process };
                pytorch.answer().is_ok().then_some(pytorch)
            },
        );
        if started.is_none() {
            eprintln!("pytorch is absent: it needs python3, with a torch that sees the GPU");
        }
        started
    }

    /// The time of each round, or of none if PyTorch cannot do it.
    pub fn time(&mut self, request: &Value) -> Result<Vec<Duration>> {
        writeln!(self.process.stdin.as_ref().expect("it is piped"), "{request}")?;
        self.answer()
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

impl Drop for PyTorch {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        _ = self.process.wait();
    }
}
