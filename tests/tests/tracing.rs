//! What the feature `tracing` reports.

use std::fmt::{Debug, Write};
use std::panic;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Mutex};

use cuda_attr::sim::{Config, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Metadata, Subscriber};

/// Keeps a line for each span and event.
struct Lines {
    lines: Arc<Mutex<Vec<String>>>,
    /// The start of the names that it listens to.
    filter: &'static str,
}

impl Lines {
    fn write(&self, line: u64, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
        let line = &mut self.lines.lock().unwrap()[line as usize - 1];
        record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() != "message" {
                write!(line, " {field}={value:?}").unwrap();
            }
        });
    }

    fn start(&self, metadata: &Metadata<'_>) -> u64 {
        let mut lines = self.lines.lock().unwrap();
        lines.push(metadata.name().to_owned());
        lines.len() as u64
    }
}

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "cuda_attr" && metadata.name().starts_with(self.filter)
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let line = self.start(span.metadata());
        self.write(line, |visitor| span.record(visitor));
        Id::from_u64(line)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.write(span.into_u64(), |visitor| values.record(visitor));
    }

    fn event(&self, event: &tracing::Event<'_>) {
        self.write(self.start(event.metadata()), |visitor| event.record(visitor));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Panics in the call that finds the count at 0, and in the next, which may come while that unwinds.
struct Broken(Arc<AtomicIsize>);

impl Broken {
    fn count(&self) -> bool {
        if (-1..=0).contains(&self.0.fetch_sub(1, Ordering::Relaxed)) {
            panic::resume_unwind(Box::new("the subscriber is broken"));
        }
        true
    }
}

impl Subscriber for Broken {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        self.count()
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(self.count().into())
    }

    fn record(&self, _: &Id, _: &Record<'_>) {
        self.count();
    }

    fn event(&self, _: &tracing::Event<'_>) {
        self.count();
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {
        self.count();
    }

    fn exit(&self, _: &Id) {
        self.count();
    }

    fn try_close(&self, _: Id) -> bool {
        self.count()
    }
}

/// Whether a span is enabled is cached for the whole process, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

fn traced<R>(body: impl FnOnce() -> R) -> Vec<String> {
    filtered("", body)
}

fn filtered<R>(filter: &'static str, body: impl FnOnce() -> R) -> Vec<String> {
    let lines = Arc::default();
    tracing::subscriber::with_default(Lines { lines: Arc::clone(&lines), filter }, body);
    lines.lock().unwrap().clone()
}

#[test]
fn copies_waits_that_block_and_fallbacks_are_reported() -> Result<()> {
    let _turn = TURN.lock();
    let driver = Driver::simulated(Config::new(13, 0))?;
    let (device, none) = (driver.device(0)?, CopyAttributes::new());
    let (strict, stream) =
        (device.new_stream()?, device.new_stream()?.with_policy(Policy::Compatible));
    let (mut host, mut gpu) = (device.alloc_pinned::<u16>(8)?, device.alloc::<u16>(8)?);

    let lines = traced(|| gpu.copy_blocks_to(&mut host, 2, &[(0, 1), (2, 0)], &stream, none));
    assert_eq!(lines, ["copy entries=2 bytes=8 route=batch"]);
    assert_eq!(filtered("wait", || host.as_slice()), [r#"wait what="a write to a buffer""#]);
    gpu.copy_to(&mut host, &stream)?;
    assert_eq!(traced(|| stream.synchronize()), [r#"wait what="a stream""#]);
    assert_eq!(traced(|| host.as_slice()), [""; 0]);

    assert!(
        traced(|| host.copy_to_with(&mut gpu, &strict, none))[0].contains("requires CUDA 13.2")
    );
    let lines = traced(|| host.copy_to_with(&mut gpu, &stream, none));
    assert_eq!(lines[1..], [r#"fallback why="the driver is too old for the call""#]);
    let early = none.src_access_order(AccessOrder::Any);
    let lines = traced(|| gpu.copy_blocks_to(&mut host, 8, &[(0, 0)], &stream, early));
    assert!(lines[0].ends_with("kept stream order") && lines[1].contains("may be pending"));
    let lines = traced(|| {
        stream.scope(|scope| {
            scope.lend(&[1; 8])?.copy_blocks_to(&mut gpu, 8, &[(0, 0)], &stream, none)
        })
    });
    assert!(lines[1].contains("pageable") && lines[2].contains("borrowed memory"), "{lines:?}");
    for (major, policy, falls_back) in [
        (12, Policy::Compatible, true),
        (12, Policy::Plain, false),
        (13, Policy::Compatible, false),
    ] {
        let device = Driver::simulated(Config::new(major, 0))?.device(0)?;
        let (table, stream) =
            (device.alloc_managed::<u8>(8)?, device.new_stream()?.with_policy(policy));
        let lines = traced(|| stream.prefetch(&[(table.view(..)?, Location::Host)]));
        assert_eq!(
            lines.iter().any(|line| line.contains("batched prefetches")),
            falls_back,
            "{lines:?}"
        );
    }

    let driver = Driver::simulated(Config::default())?;
    let device = driver.device(0)?;
    let (stream, rows) = (device.new_stream()?, Layout::contiguous(&[32, 32])?);
    let (source, mut target) = (device.alloc::<u8>(1024)?, device.alloc(1024)?);
    // The strided kernels fail to load at the start, and again when the copy needs them.
    let fault = Fault::new(CUresult::CUDA_ERROR_OUT_OF_MEMORY).on("cuModuleLoadData");
    driver.simulator().unwrap().set_fault(Some(fault.clone().after(1)));
    let mover = Mover::new(&device, MoverConfig::new())?;
    driver.simulator().unwrap().set_fault(Some(fault));
    let (queue, columns) = (mover.on(&stream)?, rows.permute(&[1, 0])?);
    let lines = traced(|| source.copy_strided_to(&mut target, columns, rows, &queue, none));
    let expected = [
        r#"wait what="the whole device, to load kernels""#,
        r#"fallback why="the strided kernels did not load""#,
    ];
    assert_eq!(lines[1..], expected);
    assert_eq!(mover.stats().fallbacks, 1);
    Ok(())
}

#[test]
fn a_subscriber_that_panics_skips_no_wait() -> Result<()> {
    let _turn = TURN.lock();
    for broken_call in 0.. {
        let driver = Driver::simulated(Config::default())?;
        let (device, none) = (driver.device(0)?, CopyAttributes::new());
        let (stream, mut gpu) = (device.new_stream()?, device.alloc::<u8>(4)?);
        let (count, mut found) = (Arc::new(AtomicIsize::new(broken_call)), [0; 4]);
        tracing::subscriber::with_default(Broken(Arc::clone(&count)), || {
            stream.scope(|scope| {
                gpu.copy_from_slice(b"aabb", &stream)?;
                let mut lent = scope.lend_mut(&mut found)?;
                gpu.copy_blocks_to(&mut lent, 2, &[(0, 1), (1, 0)], &stream, none)
            })
        })?;
        assert_eq!(&found, b"bbaa");
        assert_eq!(driver.simulator().unwrap().problems(), []);
        if count.load(Ordering::Relaxed) >= 0 {
            assert!(broken_call > 15, "two copies, a fallback and a wait call the subscriber");
            break;
        }
    }
    Ok(())
}
