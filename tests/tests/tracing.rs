//! What the feature `tracing` reports.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use cuda_attr::sim::{Config, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Metadata, Subscriber};

/// Keeps a line for each span and event.
struct Lines(Arc<Mutex<Vec<String>>>);

impl Lines {
    fn write(&self, line: u64, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
        let line = &mut self.0.lock().unwrap()[line as usize - 1];
        record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() != "message" {
                write!(line, " {field}={value:?}").unwrap();
            }
        });
    }

    fn start(&self, metadata: &Metadata<'_>) -> u64 {
        let mut lines = self.0.lock().unwrap();
        lines.push(metadata.name().to_owned());
        lines.len() as u64
    }
}

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "cuda_attr"
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let line = self.start(span.metadata());
        self.write(line, |it| span.record(it));
        Id::from_u64(line)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.write(span.into_u64(), |it| values.record(it));
    }

    fn event(&self, event: &tracing::Event<'_>) {
        self.write(self.start(event.metadata()), |it| event.record(it));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn traced<R>(body: impl FnOnce() -> R) -> Vec<String> {
    let lines = Arc::default();
    tracing::subscriber::with_default(Lines(Arc::clone(&lines)), body);
    lines.lock().unwrap().clone()
}

/// One test, since whether a span is enabled is cached for the whole process.
#[test]
fn copies_waits_that_block_and_fallbacks_are_reported() -> Result<()> {
    let driver = Driver::simulated(Config::new(13, 0))?;
    let (device, none) = (driver.device(0)?, CopyAttributes::new());
    let (strict, stream) =
        (device.new_stream()?, device.new_stream()?.with_policy(Policy::Compatible));
    let (mut host, mut gpu) = (device.alloc_pinned::<u16>(8)?, device.alloc::<u16>(8)?);

    let lines = traced(|| gpu.copy_blocks_to(&mut host, 2, &[(0, 1), (2, 0)], &stream, none));
    assert_eq!(lines, ["copy entries=2 bytes=8 route=batch"]);
    assert_eq!(traced(|| host.as_slice()), [r#"wait what="a write to a buffer""#]);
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
        stream.scope(|it| it.lend(&[1; 8])?.copy_blocks_to(&mut gpu, 8, &[(0, 0)], &stream, none))
    });
    assert!(lines[1].contains("pageable") && lines[2].contains("borrowed memory"), "{lines:?}");

    let (mover, rows) = (Mover::new(&device, MoverConfig::new())?, Layout::contiguous(&[32, 32])?);
    let (source, mut target) = (device.alloc::<u8>(1024)?, device.alloc(1024)?);
    let fault = Fault::new(CUresult::CUDA_ERROR_OUT_OF_MEMORY).on("cuModuleLoadData");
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
