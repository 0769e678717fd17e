//! The safetensors loader. `data/write_checkpoints.py` wrote the file of every type.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cuda_attr::NumberType::{Bf16, F16, F32};
use cuda_attr::weights::{Checkpoint, Fault, Tensor, load, load_into};
use cuda_attr_tests::numbers::convert;
use serde_json::{Value, json};

use crate::prelude::*;

const INDEX: &str = "model.safetensors.index.json";

fn contents(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn entry(dtype: &str, shape: &[usize], start: usize, end: usize) -> Value {
    json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] })
}

/// A file with one tensor of two bytes.
fn shard(name: &str) -> Vec<u8> {
    contents(&json!({ name: entry("U8", &[2], 0, 2) }).to_string(), &[1, 2])
}

fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::write(folder.join(name), bytes).unwrap();
    folder.join(name)
}

fn bytes_of(tensors: &[Tensor], stream: &Stream, queue: &dyn Queue) -> Result<Vec<Vec<u8>>> {
    load(tensors, &queue)?.map(|loaded| loaded?.1.to_vec(stream)).collect()
}

/// The name of the file that the error is about, and its fault. The message must name that file too.
#[track_caller]
fn fault_of<T: std::fmt::Debug>(result: Result<T>) -> (String, Fault) {
    let error = result.unwrap_err();
    let message = error.to_string();
    let Error::Checkpoint { path, fault, .. } = error else { panic!("{message}") };
    assert!(message.starts_with(path.to_str().unwrap()), "{message}");
    (path.file_name().unwrap().to_str().unwrap().to_owned(), *fault)
}

macro_rules! assert_fault {
    ($result:expr, $file:expr, $pattern:pat $(if $guard:expr)?) => {
        let (file, fault) = fault_of($result);
        assert!(file == $file && matches!(&fault, $pattern $(if $guard)?), "{file}: {fault:?}");
    };
}

#[test]
fn every_type_that_python_writes_loads_whole_and_in_part() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(folder.path(), "types", include_bytes!("../data/every_type.safetensors"));
    let checkpoint = Checkpoint::open(path).unwrap();
    let tensor = |name| checkpoint.tensor(name).unwrap().clone();
    assert_eq!(
        (checkpoint.tensors().len(), checkpoint.metadata("note")),
        (19, Some("a \"quoted\" value"))
    );
    assert_eq!((tensor("float8_e5m2").dtype(), tensor("scalar").shape()), ("F8_E5M2", &[][..]));
    each_rig(|rig| {
        rig.each_way(Feature::Baseline, |way| {
            let all = bytes_of(checkpoint.tensors(), way.stream, way.queue)?;
            for (tensor, found) in checkpoint.tensors().iter().zip(&all) {
                let counting = |size: usize| {
                    Vec::from_iter(
                        (0..15_u64).flat_map(|at| at.to_le_bytes().into_iter().take(size)),
                    )
                };
                let size = tensor.bytes() / 15;
                match (tensor.name(), tensor.number_type()) {
                    ("empty", _) => assert_eq!(found, &[0_u8; 0]),
                    ("scalar", _) => assert_eq!(found, &2.5_f32.to_le_bytes()),
                    ("größe 名", _) => assert_eq!(found, &[1]),
                    (_, Some(to @ (F16 | Bf16 | F32))) => {
                        assert_eq!(*found, convert((NumberType::U8, to), &counting(1)))
                    }
                    (name, _) if name.contains("int") => assert_eq!(*found, counting(size)),
                    _ => assert_eq!(found.len(), 15 * size),
                }
                if tensor.shape() == [3, 5] {
                    let part = [tensor.slice(0, 1..)?.slice(1, 2..4)?];
                    let expected =
                        [&found[7 * size..9 * size], &found[12 * size..14 * size]].concat();
                    assert_eq!(bytes_of(&part, way.stream, way.queue)?, [expected]);
                }
            }
            Ok(())
        })
    });
}

#[test]
fn converted_and_stored_tensors_load_together_from_any_offset() {
    let (folder, data) = (tempfile::tempdir().unwrap(), pattern(1, 3 + 4 * 6000 + 2 * 50 + 3));
    let header = json!({
        "packed": entry("F6_E2M3", &[4], 0, 3),
        "wide": entry("F32", &[60, 100], 3, 24_003),
        "narrow": entry("F16", &[50], 24_003, 24_103),
        "nibbles": entry("F4", &[2, 3], 24_103, 24_106),
    });
    let (wide, narrow) =
        (convert((F32, Bf16), &data[3..24_003]), convert((F16, F32), &data[24_003..24_103]));
    one_rig(|rig| {
        for (padding, mover) in rig.movers().iter().cycle().take(8).enumerate() {
            let header = format!("{header}{}", " ".repeat(padding));
            let checkpoint =
                Checkpoint::open(write(folder.path(), "odd", contents(&header, &data)))?;
            if padding >= 4 {
                checkpoint.bypass_cache()?;
            }
            let ([packed, matrix, vector, nibbles], stream) = (checkpoint.tensors(), rig.stream()?)
            else {
                panic!()
            };
            let wanted = [
                matrix.converted(Bf16)?.slice(1, 50..)?,
                nibbles.clone(),
                vector.converted(F32)?,
                packed.clone(),
                matrix.slice(0, 59..)?.converted(Bf16)?,
                matrix.slice(0, 60..)?,
            ];
            let found = bytes_of(&wanted, &stream, &mover.on(&stream)?)?;
            let right_half = Vec::from_iter(wide.chunks(200).flat_map(|row| &row[100..]).copied());
            let expected =
                [&right_half[..], &data[24_103..], &narrow, &data[..3], &wide[59 * 200..], &[]];
            for ((tensor, found), expected) in wanted.iter().zip(found).zip(expected) {
                match tensor.number_type() {
                    Some(number) => assert_eq!(
                        cuda_attr_tests::numbers::first_difference(number, &found, expected),
                        None
                    ),
                    None => assert_eq!(found, expected),
                }
            }
            assert_fault!(
                nibbles.slice(0, 1..),
                "odd",
                Fault::Tensor { source: Error::TooSmall { .. }, .. }
            );
            assert_fault!(
                matrix.slice(2, ..),
                "odd",
                Fault::Tensor { source: Error::BadAxis { .. }, .. }
            );
            assert_fault!(
                nibbles.converted(F32),
                "odd",
                Fault::Tensor { source: Error::CannotConvert { .. }, .. }
            );
        }
        Ok(())
    });
}

#[test]
fn a_folder_opens_by_its_index_or_its_one_file_through_the_links_of_a_cache() -> Result<()> {
    let (blobs, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let link = |name: &str, bytes: &[u8]| {
        symlink(write(blobs.path(), &name.replace('.', "-"), bytes), folder.path().join(name))
            .unwrap()
    };
    let names = |path: &Path| {
        Checkpoint::open(path).map(|opened| {
            Vec::from_iter(opened.tensors().iter().map(|tensor| tensor.name().to_owned()))
        })
    };
    assert_fault!(names(folder.path()), "model.safetensors", Fault::Io { .. });
    link("model.safetensors", &shard("alone"));
    assert_eq!(names(folder.path())?, ["alone"]);
    link(INDEX, json!({ "weight_map": { "y": "2.bin", "z": "./1.bin" } }).to_string().as_bytes());
    link("1.bin", &shard("z"));
    assert_fault!(names(folder.path()), "2.bin", Fault::Io { .. });
    link("2.bin", &shard("y"));
    assert_eq!([names(folder.path())?, names(&folder.path().join(INDEX))?], [["z", "y"]; 2]);
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let open = |bytes: &[u8]| Checkpoint::open(write(folder.path(), "bad", bytes));
    let whole = shard("a");
    for len in [0, 7, 20, whole.len() - 1] {
        assert_fault!(open(&whole[..len]), "bad", Fault::Truncated { len: found, .. } if *found == len as u64);
    }
    assert_fault!(
        open(b"version https://git-lfs.example/spec/v1\noid sha256:00\n"),
        "bad",
        Fault::LfsPointer
    );
    for (start, word) in [
        (&b"GGUF\x03\0\0\0{"[..], "GGUF"),
        (b"PK\x03\x04\0\0\x08\x08", "zip"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF", "pickle"),
        (b"<!DOCTYPE html>", "unknown"),
    ] {
        assert_fault!(open(start), "bad", Fault::OtherFormat { found, .. } if found.contains(word));
    }
    assert_fault!(open(&((32 << 20) + 1_u64).to_le_bytes()), "bad", Fault::JsonTooLarge { .. });
    let headers = [
        json!({ "a": entry("U8", &[4], 0, 4), "b": entry("U8", &[4], 3, 7) }),
        json!({ "a": entry("U8", &[5], 0, 4) }),
        json!({ "a": entry("U3", &[4], 0, 4) }),
        json!({ "a": entry("U8", &[1 << 40, 1 << 40], 0, 4) }),
        json!([]),
    ];
    for header in headers {
        assert_fault!(
            open(&contents(&header.to_string(), &[0; 8])),
            "bad",
            Fault::BadHeader { .. }
        );
    }
    assert_fault!(
        Checkpoint::open_shards([folder.path()]),
        folder.path().file_name().unwrap().to_str().unwrap(),
        Fault::OtherFormat { .. }
    );
    // The length of this header starts as a pickle does.
    assert_eq!(open(&contents(&format!("{:640}", "{}"), &[])).unwrap().tensors().len(), 0);
}

#[test]
fn a_bad_index_is_named_with_its_cause() {
    let outer = tempfile::tempdir().unwrap();
    let folder = &outer.path().join("model");
    fs::create_dir(folder).unwrap();
    let outside = write(outer.path(), "outside", shard("a"));
    [("one", "a"), ("two", "a"), ("three", "b")]
        .iter()
        .for_each(|(name, tensor)| _ = write(folder, name, shard(tensor)));
    let open = |map: Value| {
        Checkpoint::open(write(folder, INDEX, json!({ "weight_map": map }).to_string()))
    };
    for shard in ["../outside", "x/../../outside", outside.to_str().unwrap()] {
        assert_fault!(open(json!({ "a": shard })), INDEX, Fault::OutsideFolder { .. });
    }
    assert_fault!(open(json!({ "a": "one", "b": "two" })), "two", Fault::DuplicateTensor { other, .. } if other.ends_with("one"));
    assert_fault!(open(json!({ "a": "one", "c": "one" })), "one", Fault::MissingTensor { .. });
    assert_fault!(open(json!({ "a": "three", "b": "one" })), "three", Fault::MissingTensor { .. });
    assert_fault!(open(json!(7)), INDEX, Fault::BadIndex { .. });
    assert_fault!(open(json!({ "a": "" })), "model", Fault::OtherFormat { .. });
    write(folder, INDEX, "version https://git-lfs.example/spec/v1\n");
    assert_fault!(Checkpoint::open(folder), INDEX, Fault::LfsPointer);
    File::create(folder.join(INDEX)).unwrap().set_len(3 << 30).unwrap();
    assert_fault!(Checkpoint::open(folder), INDEX, Fault::JsonTooLarge { .. });
}

#[test]
fn what_cannot_be_loaded_is_refused_before_anything_is_read_and_no_buffer_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = Checkpoint::open(write(folder.path(), "small", shard("a"))).unwrap();
    let wanted = [checkpoint.tensors()[0].clone(), checkpoint.tensors()[0].converted(F32).unwrap()];
    one_rig(|rig| {
        let (stream, mut arena) = (rig.stream()?, rig.device.alloc::<u8>(32)?);
        let (queue, mut first) = (rig.movers()[0].on(&stream)?, arena.split_off(30)?);
        let mut attempt = |range, queue: &dyn Queue| {
            let buffers = vec![first.view_mut(..)?, arena.view_mut(range)?];
            let rejected =
                rig.enqueues_nothing(|| load_into(&wanted, buffers, &queue).map(drop)).unwrap_err();
            assert_eq!(rejected.value.len(), 2);
            Err::<(), _>(rejected.error)
        };
        assert_fault!(
            attempt(0..8, &stream),
            "small",
            Fault::Tensor { source: Error::CannotConvert { .. }, .. }
        );
        assert_fault!(
            attempt(0..9, &queue),
            "small",
            Fault::Tensor { source: Error::CountMismatch { .. }, .. }
        );
        assert_fault!(
            attempt(1..9, &queue),
            "small",
            Fault::Tensor { source: Error::BadCast { .. }, .. }
        );
        assert_error!(
            load_into(&wanted, vec![first], &queue).map_err(Error::from),
            Error::CountMismatch { .. }
        );
        Ok(())
    });
}

#[test]
fn a_model_that_does_not_fit_is_refused() {
    let (folder, bytes) = (tempfile::tempdir().unwrap(), 1 << 38);
    let header = json!({ "huge": entry("U8", &[bytes], 0, bytes) }).to_string();
    let path = write(folder.path(), "sparse", contents(&header, &[]));
    File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len((bytes + 8 + header.len()) as u64)
        .unwrap();
    one_rig(|rig| {
        let (checkpoint, stream) = (Checkpoint::open(&path)?, rig.stream()?);
        assert_fault!(load(checkpoint.tensors(), &stream), "sparse", Fault::DoesNotFit { bytes: found, .. } if *found == bytes);
        Ok(())
    });
}

#[test]
fn tensors_are_usable_before_later_ones_are_read_and_a_failure_ends_the_load() {
    const COUNT: usize = 4100;
    let (folder, data) = (tempfile::tempdir().unwrap(), pattern(2, COUNT));
    let header =
        Value::from_iter((0..COUNT).map(|at| (at.to_string(), entry("U8", &[1], at, at + 1))));
    one_rig(|rig| {
        let path = write(folder.path(), "many", contents(&header.to_string(), &data));
        let (checkpoint, stream, other) = (Checkpoint::open(&path)?, rig.stream()?, rig.stream()?);
        let queue = rig.movers()[0].on(&stream)?;
        let mut loading = load(checkpoint.tensors(), &queue)?;
        let (_, second) = loading.nth(1).unwrap()?;
        assert_eq!((second.to_vec(&other)?, second.address() % 256), (vec![data[1]], 0));
        assert_eq!((loading.loaded_bytes(), loading.total_bytes()), (2, COUNT as u64));
        File::options().write(true).open(&path).unwrap().set_len(8).unwrap();
        let failure = loading.find(Result::is_err).unwrap();
        assert_fault!(failure, "many", Fault::Tensor { tensor, .. } if tensor == "4096");
        assert!(loading.next().is_none());
        Ok(())
    });
}
