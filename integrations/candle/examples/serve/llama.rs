//! A model of Llama's architecture, for one sequence at a time. It knows nothing of how its cache is kept.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::{Context, bail};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, ops, rotary_emb};
use serde::Deserialize;

/// What we need of a model's `config.json`.
#[derive(Deserialize)]
pub struct Config {
    pub num_hidden_layers: usize,
    hidden_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: f64,
    rope_theta: Option<f64>,
    #[serde(alias = "rope_parameters")]
    rope_scaling: Option<serde_json::Value>,
}

impl Config {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join("config.json");
        let text =
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&text)?)
    }

    pub fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_dim(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The frequencies of the rotary position embedding.
    fn frequencies(&self) -> anyhow::Result<Vec<f32>> {
        let rope = self.rope_scaling.clone().unwrap_or_default();
        let number =
            |name: &str| rope[name].as_f64().with_context(|| format!("the config lacks {name}"));
        let theta = number("rope_theta").ok().or(self.rope_theta).unwrap_or(10_000.0);
        let frequency = |index: usize| {
            let plain = theta.powf(-(index as f64) / self.head_dim() as f64);
            Ok(match rope["rope_type"].as_str().or(rope["type"].as_str()) {
                None | Some("default") => plain,
                Some("linear") => plain / number("factor")?,
                Some("llama3") => {
                    let turns = number("original_max_position_embeddings")? * plain / TAU;
                    let low = number("low_freq_factor")?;
                    let high = number("high_freq_factor")?;
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    plain * (kept + (1.0 - kept) / number("factor")?)
                }
                Some(other) => bail!("this example lacks the rotary scaling {other}"),
            } as f32)
        };
        (0..self.head_dim()).step_by(2).map(frequency).collect()
    }
}

pub struct Llama {
    embedding: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
    frequencies: Tensor,
}

struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Llama {
    pub fn new(config: &Config, weights: &VarBuilder) -> anyhow::Result<Self> {
        let weight = |name: &str| weights.get_unchecked(&format!("{name}.weight"));
        let norm = |name: &str| Result::Ok(RmsNorm::new(weight(name)?, config.rms_norm_eps));
        let linear = |name: &str| {
            let bias = Some(format!("{name}.bias")).filter(|bias| weights.contains_tensor(bias));
            Result::Ok(Linear::new(
                weight(name)?,
                bias.map(|bias| weights.get_unchecked(&bias)).transpose()?,
            ))
        };
        let layer = |index| {
            let name = |part| format!("model.layers.{index}.{part}");
            Ok(Layer {
                attention_norm: norm(&name("input_layernorm"))?,
                query: linear(&name("self_attn.q_proj"))?,
                key: linear(&name("self_attn.k_proj"))?,
                value: linear(&name("self_attn.v_proj"))?,
                output: linear(&name("self_attn.o_proj"))?,
                mlp_norm: norm(&name("post_attention_layernorm"))?,
                gate: linear(&name("mlp.gate_proj"))?,
                up: linear(&name("mlp.up_proj"))?,
                down: linear(&name("mlp.down_proj"))?,
            })
        };
        let is_tied = !weights.contains_tensor("lm_head.weight");
        Ok(Self {
            embedding: Embedding::new(weight("model.embed_tokens")?, config.hidden_size),
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: norm("model.norm")?,
            head: linear(if is_tied { "model.embed_tokens" } else { "lm_head" })?,
            frequencies: Tensor::new(config.frequencies()?, weights.device())?,
        })
    }

    /// Returns the logits that follow `tokens`, the first of which is at position `start`. `extend` stores the new keys
    /// and values of a layer, and gives back those of the whole sequence.
    pub fn forward(
        &self,
        tokens: &[u32],
        start: usize,
        mut extend: impl FnMut(usize, &Tensor, &Tensor) -> Result<(Tensor, Tensor)>,
    ) -> Result<Vec<f32>> {
        let device = self.frequencies.device();
        let count = tokens.len();
        let head_dim = 2 * self.frequencies.elem_count();
        let mut hidden = self.embedding.forward(&Tensor::new(tokens, device)?)?;
        let positions = Tensor::arange(start as f32, (start + count) as f32, device)?;
        let angles = positions.unsqueeze(1)?.broadcast_mul(&self.frequencies)?;
        let cos = angles.cos()?.to_dtype(hidden.dtype())?;
        let sin = angles.sin()?.to_dtype(hidden.dtype())?;
        let rotate =
            |heads: Tensor| rotary_emb::rope_thd(&heads.unsqueeze(0)?, &cos, &sin)?.squeeze(0);
        let mask = causal_mask(start, count, device)?;

        for (index, layer) in self.layers.iter().enumerate() {
            let normed = layer.attention_norm.forward(&hidden)?;
            let heads =
                |projection: &Linear| projection.forward(&normed)?.reshape((count, (), head_dim));
            let (keys, values) =
                extend(index, &rotate(heads(&layer.key)?)?, &heads(&layer.value)?)?;
            let attended = attend(&rotate(heads(&layer.query)?)?, &keys, &values, &mask)?;
            hidden = (hidden + layer.output.forward(&attended)?)?;

            let normed = layer.mlp_norm.forward(&hidden)?;
            let gated = (layer.gate.forward(&normed)?.silu()? * layer.up.forward(&normed)?)?;
            hidden = (hidden + layer.down.forward(&gated)?)?;
        }
        let last = self.norm.forward(&hidden.narrow(0, count - 1, 1)?)?;
        self.head.forward(&last)?.squeeze(0)?.to_dtype(DType::F32)?.to_vec1()
    }
}

/// For each new token, 0 at the positions that it may see, and a huge negative number at the later ones.
fn causal_mask(start: usize, count: usize, device: &Device) -> Result<Tensor> {
    let all = Tensor::arange(0, (start + count) as u32, device)?;
    let is_later = all.unsqueeze(0)?.broadcast_gt(&all.narrow(0, start, count)?.unsqueeze(1)?)?;
    is_later.to_dtype(DType::F32)? * -1e30
}

/// Several heads of queries share each head of keys and values.
fn attend(queries: &Tensor, keys: &Tensor, values: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let ((count, heads, head_dim), (len, kv_heads, _)) = (queries.dims3()?, keys.dims3()?);
    let by_head = |tensor: &Tensor| tensor.transpose(0, 1)?.contiguous();
    let queries = by_head(queries)?.reshape((kv_heads, (), head_dim))?;
    let scores =
        queries.matmul(&by_head(keys)?.t()?)?.to_dtype(DType::F32)?.reshape((heads, count, len))?;
    let weights =
        ops::softmax_last_dim(&(scores / (head_dim as f64).sqrt())?.broadcast_add(mask)?)?;
    let weights = weights.to_dtype(values.dtype())?.reshape((kv_heads, (), len))?;
    by_head(&weights.matmul(&by_head(values)?)?.reshape((heads, count, head_dim))?)?
        .reshape((count, ()))
}

pub fn most_likely(logits: &[f32]) -> u32 {
    (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |(token, _)| token)
}
