//! Batches of unlike entries, and blocks with a layout of their own, each against its parts.

use std::ops::Range;

use cuda_attr::{Batch, BlockPool, CopyAttributes, Geometry, Layout, Queue};

use crate::Result;
use crate::bench::{Bench, Outputs, Place};
use crate::blocks::{D2D, D2H, Direction, H2D};

const NONE: CopyAttributes = CopyAttributes::new();
const LARGE_BYTES: usize = 16 << 20;

pub fn run(bench: &Bench) -> Result {
    for direction in [D2D, H2D, D2H] {
        layouts(bench, direction)?;
        list(bench, direction)?;
    }
    many_layouts(bench)?;
    pool_part(bench)
}

/// Copies some of the entries from a buffer of bytes to another.
type Submit<'a> = dyn Fn(
        Range<usize>,
        cuda_attr::View<'_, u8>,
        cuda_attr::ViewMut<'_, u8>,
        &dyn Queue,
    ) -> cuda_attr::Result<()>
    + 'a;

/// The first entry is the large one. The whole batch must move the same bytes as its two parts.
fn race(
    bench: &Bench,
    kind: &str,
    (label, from, to): Direction,
    (entries, bytes): (usize, usize),
    submit: &Submit<'_>,
) -> Result {
    let (name, queue) = (format!("mixed-{kind}-{label}"), bench.mover.on(&bench.stream)?);
    if !bench.wants(&name) {
        return Ok(());
    }
    let time = |contender: &str| {
        let Outputs { host, gpu, .. } = &mut *bench.outputs.borrow_mut();
        let source =
            if from == Place::Gpu { bench.gpu_in.as_bytes() } else { bench.host_in.as_bytes() };
        let mut destination =
            if to == Place::Gpu { gpu.as_bytes_mut() } else { host.as_bytes_mut() };
        let cuts: &[usize] = if contender == "parts" { &[0, 1, entries] } else { &[0, entries] };
        bench.until_done(|| {
            Ok(cuts.windows(2).try_for_each(|ends| {
                submit(ends[0]..ends[1], source, destination.as_bytes_mut(), &queue)
            })?)
        })
    };
    let mut expected = Vec::new();
    bench.verify(
        (to, bytes),
        || time("parts").map(drop),
        |found| {
            expected = found.to_vec();
            found.iter().any(|&byte| byte != 0)
        },
    )?;
    bench.verify((to, bytes), || time("mover").map(drop), |found| found == expected)?;
    bench.race(&name, &["mover", "parts"], time)
}

/// One large transpose, and 2,000 small layouts.
fn layouts(bench: &Bench, direction: Direction) -> Result {
    let rows = Layout::contiguous(&[2048, 2048])?;
    let small = (0..2000).map(|index| {
        Layout::new(&[8, 16], &[32, 1], 2048 * 2048 + 256 * index).map(|layout| (layout, layout))
    });
    let pairs = [Ok((rows.permute(&[1, 0])?, rows))]
        .into_iter()
        .chain(small)
        .collect::<cuda_attr::Result<Vec<_>>>()?;
    race(
        bench,
        "layouts",
        direction,
        (pairs.len(), LARGE_BYTES + 2000 * 1024),
        &|range, source, destination, queue| {
            source
                .cast::<f32>()?
                .copy_strided_batch_to(&mut destination.cast()?, &pairs[range], &queue, NONE)
                .map(drop)
        },
    )
}

/// One entry of 512 MiB, and 1,000 of 1 KiB.
fn list(bench: &Bench, direction: Direction) -> Result {
    const FIRST: usize = 512 << 20;
    race(
        bench,
        "list",
        direction,
        (1001, FIRST + 1001 * 2048),
        &|range, source, destination, queue| {
            let mut batch = Batch::new();
            for (offset, len) in range
                .map(|index| if index == 0 { (0, FIRST) } else { (FIRST + 2048 * index, 1024) })
            {
                batch.push((0, offset), (0, offset), len, NONE)?;
            }
            batch.submit(&[source], &mut [destination], &queue).map(drop)
        },
    )
}

/// 2,000 layouts of 512 rows of 16 bytes within the device, with a mover and without.
fn many_layouts(bench: &Bench) -> Result {
    const NAME: &str = "many-layouts-d2d";
    if !bench.wants(NAME) {
        return Ok(());
    }
    let pair = |index: usize| {
        Layout::new(&[512, 16], &[32, 1], index * 512 * 32).map(|layout| (layout, layout))
    };
    let pairs = (0..2000).map(pair).collect::<cuda_attr::Result<Vec<_>>>()?;
    let by_mover = bench.mover.on(&bench.stream)?;
    let time = |contender: &str| {
        let queue: &dyn Queue = if contender == "mover" { &by_mover } else { &bench.stream };
        let gpu = &mut bench.outputs.borrow_mut().gpu;
        bench.until_done(|| {
            Ok(bench.gpu_in.copy_strided_batch_to(gpu, &pairs, &queue, NONE).map(drop)?)
        })
    };
    let has_moved = |found: &[u8]| {
        found
            .chunks(32)
            .zip(bench.heap_in.chunks(32))
            .all(|(row, source)| row[..16] == source[..16] && row[16..] == [0; 16])
    };
    for contender in ["mover", "stream"] {
        bench.verify((Place::Gpu, 2000 * 512 * 32), || time(contender).map(drop), has_moved)?;
    }
    bench.race(NAME, &["mover", "stream"], time)
}

/// 256 transposed blocks of 32 KiB, as a part of a pool and as one layout.
fn pool_part(bench: &Bench) -> Result {
    const LEN: usize = 256 * 8192;
    if !bench.wants("mixed-pool-part") {
        return Ok(());
    }
    let (queue, geometry) = (bench.mover.on(&bench.stream)?, Geometry::layer_major(1, 256, 8192));
    let buffer = || {
        let mut buffer = bench.device.alloc::<f32>(LEN)?;
        buffer.copy_from(&bench.gpu_in.view(..4 * LEN)?.cast()?, &bench.stream).map(|_| buffer)
    };
    let (source, mut destination) = (buffer()?, buffer()?);
    let from = BlockPool::new(vec![buffer()?], geometry)?
        .part(Layout::contiguous(&[128, 64])?.permute(&[1, 0])?)?;
    let (to, pairs) = (
        BlockPool::new(vec![buffer()?], geometry)?,
        Vec::from_iter((0..256).map(|block| (block, block))),
    );
    let (columns, rows) = (
        Layout::contiguous(&[256, 128, 64])?.permute(&[0, 2, 1])?,
        Layout::contiguous(&[256, 64, 128])?,
    );
    let mut shuffled = pairs.clone();
    fastrand::Rng::with_seed(6).shuffle(&mut shuffled);
    bench.race("mixed-pool-part", &["mover", "shuffled", "layout"], |contender| {
        bench.until_done(|| match contender {
            "shuffled" => Ok(from.copy_to(&to, &shuffled, &queue, NONE).map(drop)?),
            "mover" => Ok(from.copy_to(&to, &pairs, &queue, NONE).map(drop)?),
            _ => Ok(source
                .copy_strided_to(&mut destination, columns, rows, &queue, NONE)
                .map(drop)?),
        })
    })?;
    let found = BlockPool::new(vec![bench.device.alloc_pinned::<f32>(LEN)?], geometry)?;
    to.copy_to(&found, &pairs, &bench.stream, NONE)?;
    for (block, expected) in destination.to_vec(&bench.stream)?.chunks(8192).enumerate() {
        if bytemuck::cast_slice::<_, u32>(found.read_block(block)?.layer(0)?)
            != bytemuck::cast_slice::<_, u32>(expected)
        {
            return Err("a pool's part moved the wrong bytes".into());
        }
    }
    Ok(())
}
