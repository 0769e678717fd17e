//! Checkpoints at the largest published sizes, and hostile headers, under a process's usual limits.
//!
//! The limits hold for the whole process, so this is a test binary of its own with a single test.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;

use cuda_attr::weights::{Checkpoint, Fault, load};
use cuda_attr::{Driver, Error, Result};

fn write_file(path: &Path, header: &str, data: &[u8]) {
    fs::write(path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat())
        .unwrap();
}

fn tensor_name(shard: usize, index: usize) -> String {
    format!(
        "language_model.model.layers.{shard}.mlp.experts.{index}.gate_projection.weight_scale_inv"
    )
}

/// Each tensor is one byte, which is the number of its shard.
fn write_model(folder: &Path, shards: usize, tensors_each: usize) {
    let mut index = Vec::new();
    for shard in 0..shards {
        let file = format!("model-{shard:05}-of-{shards:05}.safetensors");
        let entry = |at| {
            format!(
                r#""{}":{{"dtype":"U8","shape":[1],"data_offsets":[{at},{}]}}"#,
                tensor_name(shard, at),
                at + 1
            )
        };
        let header = format!("{{{}}}", Vec::from_iter((0..tensors_each).map(entry)).join(","));
        write_file(&folder.join(&file), &header, &vec![shard as u8; tensors_each]);
        index.extend(
            (0..tensors_each).map(|at| format!(r#""{}": "{file}""#, tensor_name(shard, at))),
        );
    }
    let text = format!("{{\"weight_map\": {{\n{}\n}}}}", index.join(",\n"));
    fs::write(folder.join("model.safetensors.index.json"), text).unwrap();
}

fn fault_of<T>(result: Result<T>) -> Fault {
    let Err(Error::Checkpoint { fault, .. }) = result else { panic!("no file was refused") };
    *fault
}

fn half_a_million_tensors_open() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    write_model(folder.path(), 96, 5152);
    assert!(
        fs::metadata(folder.path().join("model.safetensors.index.json")).unwrap().len()
            > 58_000_000
    );
    let checkpoint = Checkpoint::open(folder.path())?;
    assert_eq!(checkpoint.tensors().len(), 494_592);
    assert!(
        checkpoint
            .tensor(&tensor_name(95, 5151))
            .unwrap()
            .path()
            .ends_with("model-00095-of-00096.safetensors")
    );
    Ok(())
}

fn more_shards_than_open_files_load_and_a_replaced_one_is_noticed() -> Result<()> {
    const SHARDS: usize = 1100;
    let folder = tempfile::tempdir().unwrap();
    write_model(folder.path(), SHARDS, 1);
    let checkpoint = Checkpoint::open(folder.path())?;
    let stream = Driver::simulated(Default::default())?.device(0)?.new_stream()?;
    let loaded =
        load(checkpoint.tensors(), &stream)?.map(|loaded| Ok(loaded?.1.to_vec(&stream)?[0]));
    assert_eq!(
        loaded.collect::<Result<Vec<_>>>()?,
        Vec::from_iter((0..SHARDS).map(|shard| shard as u8))
    );

    let last = &checkpoint.tensors()[SHARDS - 1..];
    let replacement = folder.path().join("replacement");
    fs::copy(checkpoint.tensors()[SHARDS - 2].path(), &replacement).unwrap();
    fs::rename(replacement, last[0].path()).unwrap();
    assert_eq!(fault_of(load(last, &stream)?.next().unwrap()), Fault::Changed);
    Ok(())
}

fn long_headers_open_or_are_errors() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let open = |header: String| {
        write_file(&folder.path().join("model.safetensors"), &header, &[]);
        Checkpoint::open(folder.path())
    };
    let long_value =
        open(format!(r#"{{"__metadata__":{{"note":"{}"}}}}"#, "x".repeat(99_000_000)))?;
    assert_eq!(long_value.metadata("note").map(str::len), Some(99_000_000));
    for (start, repeated) in
        [(r#"{"a":{"unknown":["#, "[0],"), (r#"{"a":{"shape":["#, "1,"), (r#"{"a":["#, "0,")]
    {
        let header = format!("{start}{}", repeated.repeat((32 << 20) / repeated.len()));
        assert!(matches!(fault_of(open(header)), Fault::BadHeader { .. }), "{start}");
    }
    Ok(())
}

#[test]
fn checkpoints_open_within_1024_files_and_a_gibibyte_of_addresses() -> Result<()> {
    for (resource, limit) in [(libc::RLIMIT_NOFILE, 1024), (libc::RLIMIT_AS, 1 << 30)] {
        let limits = libc::rlimit { rlim_cur: limit, rlim_max: limit };
        // SAFETY: the call only reads the limits.
        assert_eq!(unsafe { libc::setrlimit(resource, &limits) }, 0);
    }
    half_a_million_tensors_open()?;
    more_shards_than_open_files_load_and_a_replaced_one_is_noticed()?;
    long_headers_open_or_are_errors()
}
