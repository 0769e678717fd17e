//! The model with its cache on the GPU, on the host and on disk.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use candle_core::{DType, Device};
use cuda_attr::storage::{InFiles, Pinned};
use cuda_attr::{BlockKey, BlockPool, CopyAttributes, DiskOptions};
use cuda_attr_candle::{CacheShape, Engine, KvCache};
use half::bf16;
use twox_hash::XxHash3_128;

use crate::llama::{Config, Llama, most_likely};

const BLOCK_TOKENS: usize = 16;
/// A real server allocates blocks one by one. Here each conversation gets a slot of this many, in every pool.
const SLOT_BLOCKS: usize = 128;
const SLOTS: usize = 6;

pub struct Conversation {
    pub tokens: Vec<u32>,
    /// How many of the tokens have their keys and values in the cache.
    pub cached: usize,
    blocks: Vec<usize>,
}

impl Conversation {
    pub fn new(slot: usize, tokens: &[u32]) -> Self {
        let blocks = Vec::from_iter(slot * SLOT_BLOCKS..(slot + 1) * SLOT_BLOCKS);
        Self { tokens: tokens.to_vec(), cached: 0, blocks }
    }
}

/// The key of each block is the hash of all the tokens up to its end.
fn block_keys(tokens: &[u32]) -> impl Iterator<Item = BlockKey> {
    (0..tokens.len()).step_by(BLOCK_TOKENS).map(|start| {
        let prefix = &tokens[..tokens.len().min(start + BLOCK_TOKENS)];
        BlockKey::from(XxHash3_128::oneshot(bytemuck::cast_slice(prefix)))
    })
}

pub struct Server {
    engine: Engine,
    model: Llama,
    gpu: KvCache<bf16>,
    host: BlockPool<bf16, Pinned>,
    disk: BlockPool<bf16, InFiles>,
}

impl Server {
    pub fn start(folder: &Path, cache_file: &Path) -> Result<Self> {
        let engine = Engine::new(&Device::new_cuda(0)?)?;
        engine.leave_sms_free(4)?;
        let config = Config::read(folder)?;
        let model = Llama::new(&config, &engine.load(folder, DType::BF16)?)?;

        let blocks = SLOTS * SLOT_BLOCKS;
        let shape = CacheShape {
            layers: config.num_hidden_layers,
            blocks,
            block_tokens: BLOCK_TOKENS,
            kv_heads: config.kv_heads(),
            head_dim: config.head_dim(),
        };
        let gpu = KvCache::new(&engine, shape)?;
        let host = gpu.packed_host_pool(blocks)?;
        let options = DiskOptions::new().identity(folder.canonicalize()?.to_string_lossy());
        let disk = options.open(engine.device(), cache_file, gpu.geometry(blocks))?;
        Ok(Self { engine, model, gpu, host, disk })
    }

    /// Adds `count` tokens to a conversation, and returns the logits of the last.
    pub fn generate(&self, conversation: &mut Conversation, count: usize) -> Result<Vec<f32>> {
        let Conversation { tokens, cached, blocks } = conversation;
        let mut logits = Vec::new();
        for _ in 0..count {
            let step = self.gpu.step(blocks, *cached..tokens.len())?;
            logits = self.model.forward(&tokens[*cached..], *cached, |layer, keys, values| {
                step.extend(layer, keys, values)
            })?;
            *cached = tokens.len();
            tokens.push(most_likely(&logits));
        }
        Ok(logits)
    }

    /// Evicts a conversation to the host, and writes it from there to the disk.
    pub fn spill(&self, conversation: Conversation) -> impl Future<Output = Result<()>> + use<> {
        let engine = self.engine.clone();
        let gpu = self.gpu.clone();
        let host = self.host.clone();
        let disk = self.disk.clone();
        async move {
            let keys = block_keys(&conversation.tokens[..conversation.cached]);
            let keyed = Vec::from_iter(conversation.blocks.iter().copied().zip(keys));
            let pairs = Vec::from_iter(keyed.iter().map(|&(block, _)| (block, block)));
            let eviction =
                gpu.pool().copy_to(&host, &pairs, &engine.downloads(), CopyAttributes::new())?;
            eviction.await?;
            // The blocks on the GPU could serve another conversation from here on.
            let spill = host.copy_to(
                &disk.keyed(keyed)?,
                &pairs,
                &engine.downloads(),
                CopyAttributes::new(),
            )?;
            Ok(spill.await?)
        }
    }

    /// Restores as much of a transcript as the disk has. The last token is left to compute, since its logits are needed.
    pub async fn resume(&self, slot: usize, transcript: &[u32]) -> Result<Conversation> {
        let mut conversation = Conversation::new(slot, transcript);
        let prefix = &transcript[..transcript.len().saturating_sub(1)];
        let stored = self.disk.stored_blocks()?.into_iter();
        let by_key: HashMap<_, _> =
            stored.filter_map(|stored| Some((stored.key?, stored.block))).collect();
        let found =
            Vec::from_iter(block_keys(prefix).map_while(|key| Some((*by_key.get(&key)?, key))));
        let pairs = Vec::from_iter(
            found.iter().map(|&(block, _)| block).zip(conversation.blocks.iter().copied()),
        );

        let restore = self.disk.keyed(found)?.copy_to(
            self.gpu.pool(),
            &pairs,
            &self.engine.uploads(),
            CopyAttributes::new(),
        )?;
        match restore.await {
            Ok(()) => conversation.cached = prefix.len().min(pairs.len() * BLOCK_TOKENS),
            // A block that is damaged is a miss, and the prefill computes it again.
            Err(_) => self.gpu.pool().clear_failures(&conversation.blocks)?,
        }
        Ok(conversation)
    }

    /// Makes the spilled blocks durable.
    pub fn stop(self) -> Result<()> {
        Ok(self.disk.sync()?)
    }
}
