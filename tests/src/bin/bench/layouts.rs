//! Strided layouts: named ones, and a sweep of random ones.

use std::slice;
use std::time::Duration;

use cuda_attr::{CopyAttributes, Error, Layout, Plan, Queue};
use cuda_attr_tests::graph::Graph;
use cuda_attr_tests::random::pick;
use fastrand::Rng;
use serde_json::json;

use crate::Result;
use crate::bench::{Bench, POOL_BYTES, Place};
use crate::blocks::{self, D2D, D2H, Direction, H2D};

const RANDOM_LAYOUTS: usize = 200;
/// The elements of a result that are compared with the source.
pub const SAMPLES: usize = 20_000;

#[derive(Clone, Copy)]
struct Case {
    direction: Direction,
    element_bytes: usize,
    from: Layout,
    to: Layout,
}

pub fn run(bench: &Bench, sweep: bool) -> Result {
    let permuted = |shape: &[usize], axes: &[usize]| Layout::contiguous(shape)?.permute(axes);
    let named = [
        ("transpose-f32-2048", D2D, 4, permuted(&[2048, 2048], &[1, 0])?),
        ("transpose-f32-8192", D2D, 4, permuted(&[8192, 8192], &[1, 0])?),
        ("transpose-f16-8192", D2D, 2, permuted(&[8192, 8192], &[1, 0])?),
        ("swap-heads-f16", D2D, 2, permuted(&[8, 2048, 32, 128], &[0, 2, 1, 3])?),
        ("five-axes-f32", D2D, 4, permuted(&[16, 16, 16, 16, 64], &[3, 2, 1, 0, 4])?),
        ("nhwc-to-nchw-u8", D2D, 1, permuted(&[64, 224, 224, 3], &[0, 3, 1, 2])?),
        ("twenty-axes-f32", D2D, 4, permuted(&[2; 20], &Vec::from_iter((0..20).rev()))?),
        ("every-other-f32", D2D, 4, Layout::new(&[1 << 24], &[2], 0)?),
        ("h2d-transpose-f32-2048", H2D, 4, permuted(&[2048, 2048], &[1, 0])?),
        ("d2h-transpose-f32-2048", D2H, 4, permuted(&[2048, 2048], &[1, 0])?),
        ("transpose-u8-odd", D2D, 1, permuted(&[8191, 8193], &[1, 0])?),
        ("transpose-rgb-4k", D2D, 3, permuted(&[2160, 3840], &[1, 0])?),
        ("transpose-f32-many-5x7", D2D, 4, permuted(&[500_000, 5, 7], &[0, 2, 1])?),
        ("transpose-f64-many-3x3", D2D, 8, permuted(&[1_000_000, 3, 3], &[0, 2, 1])?),
        ("every-third-f16", D2D, 2, Layout::new(&[1 << 24], &[3], 0)?),
        ("column-f32", D2D, 4, Layout::contiguous(&[1 << 22, 17])?.index(1, 5)?),
        (
            "h2d-pageable-channel-4k",
            blocks::FROM_HEAP,
            1,
            Layout::contiguous(&[2160, 3840, 3])?.index(2, 1)?,
        ),
    ];
    for (name, direction, element_bytes, from) in named {
        Case { direction, element_bytes, from, to: Layout::contiguous(from.shape())? }
            .race(bench, name)?;
    }
    let mut random = Rng::with_seed(5);
    for index in 0..if sweep { RANDOM_LAYOUTS } else { 0 } {
        let case = std::iter::repeat_with(|| Case::random(&mut random)).flatten().next();
        case.expect("the search goes on until it finds one")
            .race(bench, &format!("sweep-layout-{index}"))?;
    }
    Ok(())
}

/// A view of a packed array, which may be permuted, sliced, stepped and reversed.
fn random_view(random: &mut Rng, shape: &[usize]) -> cuda_attr::Result<Layout> {
    let mut order = Vec::from_iter(0..shape.len());
    if random.u8(..4) > 0 {
        random.shuffle(&mut order);
    }
    let cuts = Vec::from_iter(
        shape
            .iter()
            .map(|_| (pick(random, &[0, 0, 0, 0, 1, 8]), pick(random, &[1, 1, 1, 1, 1, 1, 2, 3]))),
    );
    let mut stored = shape.to_vec();
    for (axis, (skipped, step)) in cuts.iter().enumerate() {
        stored[order[axis]] = skipped + shape[axis] * step;
    }
    let mut view = Layout::contiguous(&stored)?.permute(&order)?;
    for (axis, (skipped, step)) in cuts.into_iter().enumerate() {
        view = view.slice(axis, skipped..)?.step_by(axis, step)?;
        view = if random.u8(..12) == 0 { view.reverse(axis)? } else { view };
    }
    Ok(view)
}

/// The position of the element with this row-major index.
pub fn position(layout: &Layout, mut index: usize) -> usize {
    (0..layout.shape().len()).rev().fold(layout.offset(), |sum, axis| {
        let (len, stride) = (layout.shape()[axis], layout.strides()[axis]);
        let step = if layout.is_reversed(axis) { len - 1 - index % len } else { index % len };
        index /= len;
        sum + step * stride
    })
}

impl Case {
    /// A case of 4 to 256 MiB, if the dice give one that fits in the pools. One destination in four is a view.
    fn random(random: &mut Rng) -> Option<Self> {
        let element_bytes = pick(random, &[1, 2, 2, 3, 4, 4, 8, 12, 16]);
        let mut room = (22.0 + 6.0 * random.f64()).exp2() / element_bytes as f64;
        let rank = random.usize(1..=6);
        let axis = |left: usize| {
            let wish = room.powf(if left == 1 { 1.0 } else { 2.0 * random.f64() / left as f64 });
            let len = (wish as usize).max(2);
            let len = if random.bool() { len.next_power_of_two() } else { len };
            room /= len as f64;
            len
        };
        let mut shape = Vec::from_iter((1..=rank).rev().map(axis));
        random.shuffle(&mut shape);
        let from = random_view(random, &shape).ok()?;
        let to = if random.u8(..4) == 0 {
            random_view(random, &shape)
        } else {
            Layout::contiguous(&shape)
        };
        let case = Self { direction: D2D, element_bytes, from, to: to.ok()? };
        let fits = [case.from, case.to].iter().all(|layout| case.reach(layout) <= POOL_BYTES);
        (fits && (4 << 20..=256 << 20).contains(&case.bytes())).then_some(case)
    }

    fn bytes(&self) -> usize {
        self.element_bytes * self.from.shape().iter().product::<usize>()
    }

    fn reach(&self, layout: &Layout) -> usize {
        let axes = layout.shape().iter().zip(layout.strides());
        (layout.offset() + 1 + axes.map(|(len, stride)| (len - 1) * stride).sum::<usize>())
            * self.element_bytes
    }

    /// The pools hold bytes, so an element is one more axis.
    fn in_bytes(&self, layout: &Layout) -> cuda_attr::Result<Layout> {
        let size = self.element_bytes;
        let strides = Vec::from_iter(
            layout.strides().iter().map(|stride| (stride * size) as isize).chain([1]),
        );
        let forwards =
            Layout::new(&[layout.shape(), &[size]].concat(), &strides, layout.offset() * size)?;
        (0..strides.len())
            .filter(|&axis| layout.is_reversed(axis))
            .try_fold(forwards, Layout::reverse)
    }

    fn time(&self, bench: &Bench, queue: &dyn Queue) -> Result<Duration> {
        let (from, to, none) =
            (self.in_bytes(&self.from)?, self.in_bytes(&self.to)?, CopyAttributes::new());
        let (outputs, queue) = (&mut *bench.outputs.borrow_mut(), &queue);
        bench.until_done(|| {
            match (self.direction.1, self.direction.2) {
                (Place::Heap, _) => bench.stream.scope(|scope| {
                    scope.lend(&bench.heap_in)?.copy_strided_to(
                        &mut outputs.gpu,
                        from,
                        to,
                        queue,
                        none,
                    )
                }),
                (Place::Host, _) => {
                    bench.host_in.copy_strided_to(&mut outputs.gpu, from, to, queue, none)
                }
                (_, Place::Host) => {
                    bench.gpu_in.copy_strided_to(&mut outputs.host, from, to, queue, none)
                }
                _ => bench.gpu_in.copy_strided_to(&mut outputs.gpu, from, to, queue, none),
            }?;
            Ok(())
        })
    }

    /// The plain stream can take minutes. This finds a part of the copy that already takes it twice as
    /// long as `limit`, if there is one.
    fn slow_part(&self, bench: &Bench, limit: Duration) -> Result<Option<Duration>> {
        let mut parts = vec![*self];
        while let Some(&last) = parts.last().filter(|part| part.bytes() > 4096) {
            let (axis, len) = last
                .from
                .shape()
                .iter()
                .enumerate()
                .max_by_key(|axis| axis.1)
                .expect("it has an axis");
            let [from, to] = [last.from, last.to].map(|layout| layout.slice(axis, ..len / 2));
            parts.push(Self { from: from?, to: to?, ..last });
        }
        for part in parts[1..].iter().rev() {
            let time = || part.time(bench, &bench.stream);
            match time() {
                Ok(first) if first > 2 * limit && time()? > 2 * limit => {
                    return Ok(Some(first.min(time()?)));
                }
                Err(error) if !matches!(error.downcast_ref(), Some(Error::TooLarge { .. })) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// A plan of the copy, which must be within the device, in a graph.
    fn capture(&self, bench: &Bench) -> Result<Graph> {
        let pairs = [(self.in_bytes(&self.from)?, self.in_bytes(&self.to)?)];
        // SAFETY: the graph is launched on this stream, and waited for.
        let queue = unsafe { bench.mover.on(&bench.stream)?.capturable() };
        let (source, gpu) = (&bench.gpu_in, &mut bench.outputs.borrow_mut().gpu);
        let plan = Plan::strided(source, gpu, &pairs, &queue, CopyAttributes::new())?;
        Ok(Graph::capture(&bench.stream, || {
            plan.submit(slice::from_ref(source), slice::from_mut(gpu), &queue).map(drop)
        })?)
    }

    fn verify(&self, bench: &Bench, copy: impl FnOnce() -> Result) -> Result {
        let (size, mut random) = (self.element_bytes, Rng::with_seed(6));
        let count = self.bytes() / size;
        bench.verify((self.direction.2, self.reach(&self.to)), copy, |found| {
            (0..SAMPLES).map(|_| random.usize(..count)).chain([0, count - 1]).all(|index| {
                let [from, to] =
                    [&self.from, &self.to].map(|layout| position(layout, index) * size);
                found[to..][..size] == bench.heap_in[from..][..size]
            })
        })
    }

    fn race(&self, bench: &Bench, name: &str) -> Result {
        if !bench.wants(name) {
            return Ok(());
        }
        // Compiling takes PyTorch seconds for each layout.
        let has_graphs = self.direction == D2D && !name.starts_with("sweep");
        let graph = has_graphs.then(|| self.capture(bench)).transpose()?;
        let mover = bench.mover.on(&bench.stream)?;
        let whole = blocks::Case { direction: self.direction, count: 1, bytes: self.bytes() };
        let time = |contender: &str| match (contender, &graph) {
            ("mover", _) => self.time(bench, &mover),
            ("stream", _) => self.time(bench, &bench.stream),
            ("graph", Some(graph)) => bench.until_done(|| {
                // SAFETY: nothing else uses the pools until the stream is idle again.
                unsafe { graph.launch() };
                Ok(())
            }),
            _ => whole.time(bench, contender, &[(0, 0)]),
        };
        for contender in ["mover"].into_iter().chain(has_graphs.then_some("graph")) {
            self.verify(bench, || time(contender).map(drop))?;
        }
        let slow_part = self.slow_part(bench, time("mover")?)?;
        // `compiled` is replayed with nothing between its rounds, so the graph is too.
        if has_graphs {
            bench.race(name, &["graph"], time)?;
        }
        let mut contenders = vec!["mover", "contiguous"];
        contenders.extend(slow_part.is_none().then_some("stream"));
        bench.race(name, &contenders, time)?;
        bench.record(name, "stream-part", Vec::from_iter(slow_part));

        // PyTorch has no reversed axes, so it gets the same elements forwards.
        let describe = |layout: Layout| json!({"shape": layout.shape(), "strides": layout.strides(), "offset": layout.offset()});
        let on_host = [self.direction.1, self.direction.2].map(|place| place != Place::Gpu);
        let mut request = json!({"element_bytes": self.element_bytes, "layouts": ([self.from, self.to].map(describe)), "on_host": on_host});
        if self.direction.1 != Place::Heap {
            bench.record(name, "pytorch", bench.time_pytorch(&request)?);
        }
        if has_graphs {
            request["compiled"] = true.into();
            bench.record(name, "compiled", bench.time_pytorch(&request)?);
        }
        Ok(())
    }
}
