//! Serves several conversations from a model of Llama's architecture, such as SmolLM2-135M-Instruct.
//!
//! Each conversation is evicted and spilled to disk while the next one decodes. After a restart, the server finds each
//! again by the hashes of its tokens, and goes on without a prefill.
//!
//! Run it with `cargo run --release --example serve -- MODEL_FOLDER`.
#![forbid(unsafe_code)]

mod llama;
mod server;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result};
use server::{Conversation, Server};
use tokenizers::Tokenizer;

const OPENINGS: [&str; 3] = [
    "The oldest lighthouse on the coast",
    "To bake a good loaf of bread,",
    "A compiler turns source code into",
];
/// Stands for a long history that comes before each opening.
const HISTORY: &str = "Here are some short notes, each on a subject of its own.\n";
const HISTORY_REPEATS: usize = 30;
const TOKENS_PER_TURN: usize = 24;

#[tokio::main]
async fn main() -> Result<()> {
    let model = PathBuf::from(std::env::args_os().nth(1).context("give the folder of a model")?);
    let tokenizer = Tokenizer::from_file(model.join("tokenizer.json")).map_err(Error::msg)?;
    let last_turn = |tokens: &[u32]| {
        tokenizer.decode(&tokens[tokens.len() - TOKENS_PER_TURN..], true).map_err(Error::msg)
    };
    let folder = tempfile::tempdir()?;
    let cache_file = folder.path().join("kv.cache");

    let server = Server::start(&model, &cache_file)?;
    let mut transcripts = Vec::new();
    let mut spills = Vec::new();
    for (slot, opening) in OPENINGS.into_iter().enumerate() {
        let prompt = tokenizer
            .encode(HISTORY.repeat(HISTORY_REPEATS) + opening, true)
            .map_err(Error::msg)?;
        let mut conversation = Conversation::new(slot, prompt.get_ids());
        server.generate(&mut conversation, TOKENS_PER_TURN)?;
        println!("{opening}{}", last_turn(&conversation.tokens)?);
        transcripts.push(conversation.tokens.clone());
        // The conversation is idle now. This task runs while the next one decodes.
        spills.push(tokio::spawn(server.spill(conversation)));
    }
    for spill in spills {
        spill.await??;
    }
    server.stop()?;

    println!("\nAfter a restart:");
    let server = Server::start(&model, &cache_file)?;
    for (slot, transcript) in transcripts.iter().enumerate() {
        let start = Instant::now();
        server.generate(&mut Conversation::new(slot, transcript), 1)?;
        let without_cache = start.elapsed();

        // A different slot shows that nothing of that prefill is reused.
        let start = Instant::now();
        let mut conversation = server.resume(OPENINGS.len() + slot, transcript).await?;
        let found = conversation.cached;
        server.generate(&mut conversation, 1)?;
        let with_cache = start.elapsed();

        server.generate(&mut conversation, TOKENS_PER_TURN - 1)?;
        println!("...{}", last_turn(&conversation.tokens)?);
        println!(
            "  first token: {with_cache:.1?} with {found} tokens from the disk, {without_cache:.1?} with a prefill"
        );
    }
    server.stop()
}
