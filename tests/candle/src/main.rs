//! Loads a small attention model, and decodes twice. The second time, blocks of candle's own cache tensors are evicted,
//! overwritten and restored between the steps. The logits must be the same, and the host must never wait.

#![forbid(unsafe_code)]

mod glue;
mod waits;
mod weights;

use std::collections::HashMap;

use candle_core::{D, DType, Device, Result, Tensor};
use cuda_attr::weights::Checkpoint;

use glue::Offload;

const LAYERS: usize = 4;
const WIDTH: usize = 256;
const BLOCK_TOKENS: usize = 4;
const BLOCKS: usize = 12;

struct Layer {
    /// For the query, the key and the value.
    weights: [Tensor; 3],
    /// The keys and the values, each of `[tokens, WIDTH]`.
    cache: [Tensor; 2],
}

impl Layer {
    fn step(&self, input: &Tensor, position: usize) -> Result<Tensor> {
        for (cache, weights) in self.cache.iter().zip(&self.weights[1..]) {
            cache.slice_set(&input.matmul(weights)?, 0, position)?;
        }
        let [keys, values] = self.cache.each_ref().map(|cache| cache.narrow(0, 0, position + 1));
        let scores = (input.matmul(&self.weights[0])?.matmul(&keys?.t()?)? / 16.0)?.exp()?;
        (scores.broadcast_div(&scores.sum_keepdim(D::Minus1)?)?.matmul(&values?)? + input)?.tanh()
    }
}

/// Enqueues every step, and returns their logits.
fn decode(
    layers: &[Layer],
    prompt: &Tensor,
    mut offloads: Option<&mut [Offload]>,
) -> Result<Tensor> {
    let (mut hidden, mut logits) = (prompt.clone(), Vec::new());
    for position in 0..BLOCKS * BLOCK_TOKENS {
        hidden = layers.iter().try_fold(hidden, |hidden, layer| layer.step(&hidden, position))?;
        logits.push(hidden.clone());

        let full = (position + 1) / BLOCK_TOKENS;
        let evicted = Vec::from_iter((0..full).map(|block| (block, BLOCKS - 1 - block)));
        let restored = Vec::from_iter(evicted.iter().map(|&(from, to)| (to, from)));
        let caches = layers.iter().flat_map(|layer| &layer.cache).filter(|_| full > 0);
        for (cache, offload) in caches.zip(offloads.iter_mut().flat_map(|all| all.iter_mut())) {
            offload.evict(cache, &evicted)?;
            // Another request has the blocks meanwhile.
            cache.slice_set(
                &Tensor::ones((full * BLOCK_TOKENS, WIDTH), DType::F32, cache.device())?,
                0,
                0,
            )?;
            offload.restore(cache, &restored)?;
        }
    }
    Tensor::cat(&logits, 0)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let (waits, file) = (waits::Counter::install(), tempfile::NamedTempFile::new()?);
    let random = |index: usize| {
        let tensor = Tensor::randn(0_f32, 0.06, (WIDTH, WIDTH), &Device::Cpu)?;
        Ok((index.to_string(), tensor.to_dtype(DType::BF16)?))
    };
    let saved = (0..3 * LAYERS).map(random).collect::<Result<HashMap<_, _>>>()?;
    candle_core::safetensors::save(&saved, file.path())?;
    for (name, device) in
        [("per-thread", Device::new_cuda(0)?), ("own", Device::new_cuda_with_stream(0)?)]
    {
        let ours = cuda_attr::Device::try_from(device.as_cuda_device()?.cuda_stream().context())?;
        let (mover, stream) =
            (cuda_attr::Mover::new(&ours, cuda_attr::MoverConfig::new())?, ours.new_stream()?);
        let checkpoint = Checkpoint::open(file.path())?;
        let loaded = weights::load(&checkpoint, device.as_cuda_device()?, &mover.on(&stream)?)?;
        for (name, tensor) in &saved {
            assert!(
                loaded[name].to_vec2::<f32>()? == tensor.to_dtype(DType::F32)?.to_vec2::<f32>()?
            );
        }
        let new_layer = |layer: usize| {
            let weights = [0, 1, 2].map(|index| loaded[&(3 * layer + index).to_string()].clone());
            let cache = || Tensor::zeros((BLOCKS * BLOCK_TOKENS, WIDTH), DType::F32, &device);
            Ok(Layer { weights, cache: [cache()?, cache()?] })
        };
        let layers = (0..LAYERS).map(new_layer).collect::<Result<Vec<_>>>()?;
        let prompt = Tensor::randn(0_f32, 1.0, (1, WIDTH), &device)?;
        let expected = decode(&layers, &prompt, None)?.to_vec2::<f32>()?;

        let new_offload = |_| Offload::new(&mover, &stream, BLOCKS, BLOCK_TOKENS * WIDTH);
        let mut offloads =
            (0..2 * LAYERS).map(new_offload).collect::<cuda_attr::Result<Vec<_>>>()?;
        let before = waits.count();
        let logits = decode(&layers, &prompt, Some(&mut offloads))?;
        assert_eq!(waits.count(), before, "the host waited");
        assert!(
            logits.to_vec2::<f32>()? == expected
                && expected.iter().flatten().all(|logit| logit.is_finite())
        );
        stream.synchronize()?;
        assert!(waits.count() > before, "waits are not being counted");
        println!(
            "on candle's {name} stream, {} MiB went out and back, and the logits are the same",
            mover.stats().bytes >> 21
        );
    }
    Ok(())
}
