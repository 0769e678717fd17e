//! Measures this crate against candle's own loader, and what transfers cost a decode step.
//!
//! Run it with `cargo run --release --example measure -- MODEL_FOLDER`. The model should have a few GB of `bf16`.

#[path = "serve/llama.rs"]
#[allow(dead_code)]
mod llama;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use cuda_attr::weights::Checkpoint;
use cuda_attr::{BlockPool, CopyAttributes, MoverConfig, storage::Pinned};
use cuda_attr_candle::{CacheShape, Engine, KvCache};
use half::bf16;
use llama::{Config, Llama};

const NONE: CopyAttributes = CopyAttributes::new();
const BLOCK_TOKENS: usize = 16;
const DECODE_CONTEXT: usize = 1024;

fn timed<R>(work: impl FnOnce() -> Result<R>) -> Result<(Duration, R)> {
    let start = Instant::now();
    work().map(|result| (start.elapsed(), result))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("give the folder of a model")?);
    let (config, device) = (Config::read(&folder)?, Device::new_cuda(0)?);
    let (first, (engine, model)) = timed(|| {
        let engine = Engine::new(&device)?;
        let model = Llama::new(&config, &engine.load(&folder, DType::BF16)?)?;
        device.synchronize()?;
        Ok((engine, model))
    })?;
    loading(&folder, &config, &device, &engine, first)?;

    let block_bytes =
        config.num_hidden_layers * 2 * BLOCK_TOKENS * config.kv_heads() * config.head_dim() * 2;
    let gibibyte = (1_usize << 30).div_ceil(block_bytes);
    let shape = CacheShape {
        layers: config.num_hidden_layers,
        blocks: gibibyte + DECODE_CONTEXT / BLOCK_TOKENS,
        block_tokens: BLOCK_TOKENS,
        kv_heads: config.kv_heads(),
        head_dim: config.head_dim(),
    };
    let cache = KvCache::new(&engine, shape)?;
    let serving = Serving { host: cache.host_pool(gibibyte)?, engine, model, cache };
    serving.bookkeeping()?;
    serving.decode_beside_evictions("evictions", &serving.host, &serving.engine)?;
    let packed = serving.cache.packed_host_pool(gibibyte)?;
    serving.decode_beside_evictions("packed evictions", &packed, &serving.engine)?;
    let by_copy_engine = Engine::with_config(&device, MoverConfig::new())?;
    serving.decode_beside_evictions("evictions by copy engine", &serving.host, &by_copy_engine)?;
    serving.first_token()
}

/// Each load ends when the model has all its tensors on the GPU.
fn loading(
    folder: &Path,
    config: &Config,
    device: &Device,
    engine: &Engine,
    first: Duration,
) -> Result<()> {
    let mut files = Vec::from_iter(
        Checkpoint::open(folder)?.tensors().iter().map(|tensor| tensor.path().to_owned()),
    );
    files.dedup();
    let load = |is_ours: bool| {
        let (time, _model) = timed(|| {
            let weights = match is_ours {
                true => engine.load(folder, DType::BF16)?,
                false => {
                    // SAFETY: nothing changes the files while they are mapped.
                    unsafe { VarBuilder::from_mmaped_safetensors(&files, DType::BF16, device) }?
                }
            };
            let model = Llama::new(config, &weights)?;
            device.synchronize()?;
            Ok(model)
        })?;
        Result::<_>::Ok(time)
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        theirs.push(load(false)?);
        ours.push(load(true)?);
    }
    let (ours, theirs) = (median(ours), median(theirs));
    println!("load: {ours:.1?}, and candle's {theirs:.1?} ({:.1}x)", theirs.div_duration_f64(ours));
    println!("first load of the process: {first:.1?} ({:.1}x)", theirs.div_duration_f64(first));
    Ok(())
}

struct Serving {
    engine: Engine,
    model: Llama,
    cache: KvCache<bf16>,
    host: BlockPool<bf16, Pinned>,
}

impl Serving {
    /// A whole step at the last position of these blocks, from uploading its token until its logits are on the host.
    fn decode(&self, blocks: &[usize]) -> Result<Duration> {
        let position = blocks.len() * BLOCK_TOKENS - 1;
        let (time, _) = timed(|| {
            let step = self.cache.step(blocks, position..position + 1)?;
            Ok(self
                .model
                .forward(&[1], position, |layer, keys, values| step.extend(layer, keys, values))?)
        })?;
        Ok(time)
    }

    /// The blocks that come after those which are evicted.
    fn decoding_blocks(&self) -> Vec<usize> {
        Vec::from_iter(self.host.block_count()..self.cache.shape().blocks)
    }

    fn pairs(&self) -> Vec<(usize, usize)> {
        let count = self.host.block_count();
        Vec::from_iter((0..count).map(|block| (block, count - 1 - block)))
    }

    fn bookkeeping(&self) -> Result<()> {
        let (blocks, layers) = (self.decoding_blocks(), self.cache.shape().layers);
        let (reads, writes) = blocks.split_at(blocks.len() - 1);
        let all_layers = || {
            Ok((0..layers)
                .try_for_each(|layer| self.cache.with_layer(layer, reads, writes, |_| Ok(())))?)
        };
        let times =
            (0..201).map(|_| Ok(timed(all_layers)?.0 / layers as u32)).collect::<Result<_>>()?;
        println!("ordering {} blocks: {:.2?} a layer", blocks.len(), median(times));
        Ok(())
    }

    fn decode_beside_evictions(
        &self,
        name: &str,
        host: &BlockPool<bf16, Pinned>,
        engine: &Engine,
    ) -> Result<()> {
        let (blocks, pairs) = (self.decoding_blocks(), self.pairs());
        let steps = || (0..5).map(|_| self.decode(&blocks)).collect::<Result<Vec<_>>>();
        let evict = || self.cache.pool().copy_to(host, &pairs, &engine.downloads(), NONE);
        evict()?.wait()?;
        let (eviction, ()) = timed(|| Ok(evict()?.wait()?))?;
        let (mut alone, mut beside) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            alone.extend(steps()?);
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                let evictions = scope.spawn(|| {
                    let mut earlier = evict()?;
                    while !is_over.load(Ordering::Relaxed) {
                        std::mem::replace(&mut earlier, evict()?).wait()?;
                    }
                    earlier.wait()
                });
                let times = steps();
                is_over.store(true, Ordering::Relaxed);
                beside.extend(times?);
                Result::<_>::Ok(evictions.join().expect("an eviction does not panic")?)
            })?;
        }
        let (alone, beside) = (median(alone), median(beside));
        println!(
            "decode step: {alone:.2?} alone, and {beside:.2?} ({:.2}x) beside {name} of 1 GiB, which take {eviction:.1?}",
            beside.div_duration_f64(alone)
        );
        Ok(())
    }

    fn first_token(&self) -> Result<()> {
        let (pairs, layers) = (self.pairs(), self.cache.shape().layers);
        let blocks = Vec::from_iter(0..pairs.len());
        let restore_and_decode = |layers_per_copy: usize| {
            timed(|| {
                for first in (0..layers).step_by(layers_per_copy) {
                    let range = first..first + layers_per_copy;
                    let (from, to) =
                        (self.host.layers(range.clone())?, self.cache.pool().layers(range)?);
                    from.copy_to(&to, &pairs, &self.engine.uploads(), NONE)?;
                }
                self.decode(&blocks)
            })
            .map(|(time, _)| time)
        };
        let (mut whole, mut layer_wise) = (Vec::new(), Vec::new());
        for _ in 0..7 {
            whole.push(restore_and_decode(layers)?);
            layer_wise.push(restore_and_decode(1)?);
        }
        println!(
            "first token after restoring 1 GiB: {:.1?} whole, and {:.1?} layer by layer",
            median(whole),
            median(layer_wise)
        );
        Ok(())
    }
}
