//! These tests need a GPU. `CUDA_ATTR_LLAMA` names the folder of a model, such as one from `make_checkpoint.py`.

#[path = "../examples/serve/llama.rs"]
mod llama;
#[path = "../examples/serve/server.rs"]
mod server;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use cuda_attr::CopyAttributes;
use cuda_attr::weights::Checkpoint;
use cuda_attr_candle::{CacheShape, Engine, KvCache};
use half::bf16;
use llama::{Config, Llama, most_likely};
use server::{Conversation, Server};

const NONE: CopyAttributes = CopyAttributes::new();
const SHAPE: CacheShape =
    CacheShape { layers: 3, blocks: 6, block_tokens: 4, kv_heads: 2, head_dim: 8 };

fn model_folder(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("set {variable} to the folder of a model"))
        .into()
}

fn prompt(len: u32) -> Vec<u32> {
    Vec::from_iter((0..len).map(|index| index * 37 % 251))
}

fn bits(logits: &[f32]) -> Vec<u32> {
    assert!(logits.iter().all(|logit| logit.is_finite()));
    Vec::from_iter(logits.iter().map(|logit| logit.to_bits()))
}

fn numbers(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1()?)
}

fn candles_own_loader(
    folder: &PathBuf,
    dtype: DType,
    device: &Device,
) -> Result<VarBuilder<'static>> {
    let mut files = Vec::from_iter(
        Checkpoint::open(folder)?.tensors().iter().map(|tensor| tensor.path().to_owned()),
    );
    files.dedup();
    // SAFETY: nothing changes the files while they are mapped.
    Ok(unsafe { VarBuilder::from_mmaped_safetensors(&files, dtype, device) }?)
}

/// Decodes with a cache of plain tensors, and returns the new tokens and the last logits.
fn decode_plainly(model: &Llama, prompt: &[u32], count: usize) -> Result<(Vec<u32>, Vec<f32>)> {
    let (mut tokens, mut cached, mut logits) = (prompt.to_vec(), 0, Vec::new());
    let mut cache = HashMap::<usize, (Tensor, Tensor)>::new();
    for _ in 0..count {
        logits = model.forward(&tokens[cached..], cached, |layer, keys, values| {
            let all = match cache.get(&layer) {
                Some(old) => (Tensor::cat(&[&old.0, keys], 0)?, Tensor::cat(&[&old.1, values], 0)?),
                None => (keys.clone(), values.clone()),
            };
            cache.insert(layer, all.clone());
            Ok(all)
        })?;
        cached = tokens.len();
        tokens.push(most_likely(&logits));
    }
    Ok((tokens.split_off(prompt.len()), logits))
}

#[test]
fn logits_equal_those_from_candles_own_loader() -> Result<()> {
    let folder = model_folder("CUDA_ATTR_LLAMA");
    let config = Config::read(&folder)?;
    // The first device uses the per-thread stream.
    for (device, dtype) in
        [(Device::new_cuda(0)?, DType::BF16), (Device::new_cuda_with_stream(0)?, DType::F16)]
    {
        let ours = Llama::new(&config, &Engine::new(&device)?.load(&folder, dtype)?)?;
        let (_, found) = decode_plainly(&ours, &prompt(50), 2)?;
        let theirs = Llama::new(&config, &candles_own_loader(&folder, dtype, &device)?)?;
        assert_eq!(bits(&found), bits(&decode_plainly(&theirs, &prompt(50), 2)?.1));
        drop((ours, theirs));
        device.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_rank_loads_its_shard_with_progress_and_other_types_stay_as_stored() -> Result<()> {
    let (device, file) = (Device::new_cuda_with_stream(0)?, tempfile::NamedTempFile::new()?);
    let matrix = Tensor::arange(0_f32, 24.0, &Device::Cpu)?.reshape((4, 6))?;
    let ids = Tensor::new(&[1_i64 << 40, 3], &Device::Cpu)?;
    let empty = Tensor::zeros((0, 2), DType::F32, &Device::Cpu)?;
    let saved = HashMap::from([
        ("rows", matrix.clone()),
        ("columns", matrix.clone()),
        ("ids", ids),
        ("empty", empty),
    ]);
    candle_core::safetensors::save(&saved, &file)?;
    let engine = Engine::new(&device)?;
    let axis_of = |name: &str| ["rows", "columns"].iter().position(|&known| known == name);

    let mut reports = Vec::new();
    let loader =
        engine.loader(&file).shard(1, 2, axis_of).progress(|done, all| reports.push((done, all)));
    let weights = loader.load(DType::BF16)?;
    assert_eq!(numbers(&weights.get((2, 6), "rows")?)?, numbers(&matrix.narrow(0, 2, 2)?)?);
    assert_eq!(numbers(&weights.get((4, 3), "columns")?)?, numbers(&matrix.narrow(1, 3, 3)?)?);
    assert_eq!(weights.get_unchecked_dtype("ids", DType::I64)?.to_vec1::<i64>()?, [1 << 40, 3]);
    assert!(reports.len() == 4 && reports.is_sorted() && reports[3].0 == reports[3].1);

    for (rank, ranks, text) in [(0, 4, "cannot divide axis 1 of columns"), (2, 2, "no rank 2")] {
        let refused = engine.loader(&file).shard(rank, ranks, axis_of).load(DType::BF16).map(drop);
        assert!(refused.is_err_and(|error| error.to_string().contains(text)), "{text}");
    }
    Ok(())
}

#[test]
fn a_tensor_of_a_type_that_candle_lacks_fails_only_when_it_is_asked_for() -> Result<()> {
    let header = r#"{"mask":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},"byte":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}"#;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, [&header.len().to_le_bytes(), header.as_bytes(), &[1, 7]].concat())?;
    let weights = Engine::new(&Device::new_cuda_with_stream(0)?)?.load(&file, DType::F32)?;
    assert_eq!(numbers(&weights.get(1, "byte")?)?, [7.0]);
    assert!(weights.get(1, "mask").is_err_and(|error| error.to_string().contains("BOOL")));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conversation_goes_on_unchanged_after_an_eviction_a_restart_and_a_restore() -> Result<()>
{
    let (folder, cache_folder) = (model_folder("CUDA_ATTR_LLAMA"), tempfile::tempdir()?);
    let cache_file = cache_folder.path().join("kv.cache");
    let server = Server::start(&folder, &cache_file)?;
    let (mut broken, mut unbroken) =
        (Conversation::new(0, &prompt(100)), Conversation::new(1, &prompt(100)));
    server.generate(&mut broken, 10)?;
    let transcript = broken.tokens.clone();
    let spill = tokio::spawn(server.spill(broken));
    let expected = server.generate(&mut unbroken, 30)?;
    spill.await??;
    server.stop()?;

    let server = Server::start(&folder, &cache_file)?;
    let mut resumed = server.resume(3, &transcript).await?;
    assert_eq!(resumed.cached, transcript.len() - 1);
    assert_eq!(bits(&server.generate(&mut resumed, 20)?), bits(&expected));
    assert_eq!(resumed.tokens, unbroken.tokens);

    let mut control = Conversation::new(4, &transcript);
    control.cached = transcript.len() - 1;
    assert_ne!(bits(&server.generate(&mut control, 20)?), bits(&expected));
    assert_ne!(control.tokens, unbroken.tokens);
    server.stop()
}

#[test]
fn a_step_gets_what_was_stored_before_a_layer_wise_restore_into_other_blocks() -> Result<()> {
    let device = Device::new_cuda_with_stream(0)?;
    let engine = Engine::new(&device)?;
    let cache = KvCache::<bf16>::new(&engine, SHAPE)?;
    let random = || Tensor::randn(0_f32, 1.0, (11, 2, 8), &device)?.to_dtype(DType::BF16);
    for host in [cache.host_pool(3)?, cache.packed_host_pool(3)?] {
        let (keys, values) = (random()?, random()?);
        for positions in [0..3, 3..10] {
            let part = |all: &Tensor| all.narrow(0, positions.start, positions.len());
            let step = cache.step(&[5, 0, 2], positions.clone())?;
            (0..3).try_for_each(|layer| {
                step.extend(layer, &part(&keys)?, &part(&values)?).map(drop)
            })?;
        }
        cache.pool().copy_to(&host, &[(5, 0), (0, 1), (2, 2)], &engine.downloads(), NONE)?;
        let step = cache.step(&[1, 4, 3], 10..11)?;
        for layer in 0..3 {
            let (from, to) = (host.layers(layer..=layer)?, cache.pool().layers(layer..=layer)?);
            from.copy_to(&to, &[(0, 1), (1, 4), (2, 3)], &engine.uploads(), NONE)?;
            let found = step.extend(layer, &keys.narrow(0, 10, 1)?, &values.narrow(0, 10, 1)?)?;
            assert_eq!(
                (numbers(&found.0)?, numbers(&found.1)?),
                (numbers(&keys)?, numbers(&values)?)
            );
        }
    }
    Ok(())
}

#[test]
fn a_tensor_outlives_its_cache_and_a_pool_outlives_its_tensors() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let engine = Engine::new(&device)?;
    let ones = Tensor::ones((1, 2, 4, 2, 8), DType::F32, &device)?;
    let filled = || {
        let cache = KvCache::<f32>::new(&engine, SHAPE)?;
        cache.with_layer(0, &[], &[2], |tensor| tensor.slice_set(&ones, 0, 2)).map(|()| cache)
    };
    let kept = filled()?.with_layer(0, &[], &[], |tensor| Ok(tensor.clone()))?;
    let (pool, host) =
        filled().and_then(|cache| Ok((cache.pool().clone(), cache.host_pool(1)?)))?;
    // These would take any memory that had been freed, and clear it.
    let others = (0..6)
        .map(|_| KvCache::<f32>::new(&engine, SHAPE))
        .collect::<candle_core::Result<Vec<_>>>()?;
    pool.copy_to(&host, &[(2, 0)], &engine.downloads(), NONE)?;
    assert_eq!(host.read_block(0)?.layer(0)?, [1.0; 128]);
    assert_eq!(numbers(&kept.narrow(0, 2, 1)?)?, [1.0; 128]);
    drop(others);
    Ok(())
}

#[test]
fn bad_input_is_refused_by_name() -> Result<()> {
    let device = Device::new_cuda_with_stream(0)?;
    let engine = Engine::new(&device)?;
    let cache = KvCache::<f32>::new(&engine, SHAPE)?;
    let one_token = Tensor::ones((1, 2, 8), DType::F32, &device)?;
    for (result, text) in [
        (cache.step(&[0], 0..5).map(drop), "cannot take the positions"),
        (cache.step(&[6], 0..1).map(drop), "no block 6"),
        (cache.step(&[0], 0..1)?.extend(3, &one_token, &one_token).map(drop), "no layer 3"),
        (cache.step(&[0], 0..2)?.extend(0, &one_token, &one_token).map(drop), "expected [2, 2, 8]"),
        (
            KvCache::<f32>::new(&engine, CacheShape { blocks: 0, ..SHAPE }).map(drop),
            "cannot have the shape",
        ),
        (engine.leave_sms_free(10_000), "cannot leave"),
    ] {
        assert!(result.is_err_and(|error| error.to_string().contains(text)), "{text}");
    }
    assert!(Engine::new(&Device::Cpu).is_err());
    Ok(())
}

/// The expected text is what transformers generates in `f32`. This test needs no GPU.
#[test]
#[ignore = "it needs SmolLM2-135M-Instruct, in the folder that CUDA_ATTR_SMOLLM2 names"]
fn the_examples_model_continues_a_text_as_transformers_does() -> Result<()> {
    let folder = model_folder("CUDA_ATTR_SMOLLM2");
    let tokenizer = tokenizers::Tokenizer::from_file(folder.join("tokenizer.json"))
        .map_err(anyhow::Error::msg)?;
    let model = Llama::new(
        &Config::read(&folder)?,
        &candles_own_loader(&folder, DType::F32, &Device::Cpu)?,
    )?;
    let prompt =
        tokenizer.encode("A compiler turns source code into", true).map_err(anyhow::Error::msg)?;
    let (tokens, _) = decode_plainly(&model, prompt.get_ids(), 24)?;
    let expected = " machine code.\n\nThe compiler is responsible for translating the source code into machine code, \
                    which is a series of instructions";
    assert_eq!(tokenizer.decode(&tokens, true).map_err(anyhow::Error::msg)?, expected);
    Ok(())
}
