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
            assert_fault!(nibbles.slice(0, 1..), "odd", Fault::SplitsByte { bits: 4, .. });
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
    assert!(matches!(fault_of(names(folder.path())).1, Fault::NoModel { .. }));
    link("model.safetensors", &shard("alone"));
    assert_eq!(names(folder.path())?, ["alone"]);
    link(INDEX, json!({ "weight_map": { "y": "2.bin", "z": "./1.bin" } }).to_string().as_bytes());
    link("1.bin", &shard("z"));
    assert_eq!(names(folder.path())?, ["alone"], "the single file wins over an index");
    fs::remove_file(blobs.path().join("model-safetensors")).unwrap();
    assert_fault!(names(folder.path()), "model.safetensors", Fault::DanglingLink { .. });
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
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
    assert_fault!(open(&100_000_001_u64.to_le_bytes()), "bad", Fault::JsonTooLarge { .. });
    let resumed = [&whole[..whole.len() - 1], &whole].concat();
    assert_fault!(open(&resumed), "bad", Fault::TooLong { expected, .. } if *expected == whole.len() as u64);
    assert_fault!(open(&[0; 4096]), "bad", Fault::Unfinished);
    assert_fault!(open(&[&whole[..20], &[0; 4096]].concat()), "bad", Fault::Unfinished);
    let twice = format!(r#"{{"a":{},"a":{}}}"#, entry("U8", &[4], 0, 4), entry("U8", &[4], 4, 8));
    assert_fault!(open(&contents(&twice, &[0; 8])), "bad", Fault::BadHeader { .. });
    let headers = [
        json!({ "a": entry("U8", &[4], 0, 4), "b": entry("U8", &[3], 5, 8) }),
        json!({ "a": entry("F4", &[17], 0, 8) }),
        json!({ "a": entry("U8", &[8], 0, 8), "__metadata__": { "step": 1 } }),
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
    let both = Checkpoint::open_shards([folder.join("one"), folder.join("two")]);
    assert_fault!(both, "two", Fault::DuplicateTensor { other, .. } if other.ends_with("one"));
    assert_fault!(open(json!({ "a": "one", "c": "one" })), "one", Fault::MissingTensor { .. });
    assert_fault!(open(json!({ "a": "three", "b": "one" })), "one", Fault::MissingTensor { .. });
    assert_fault!(open(json!(7)), INDEX, Fault::BadIndex { .. });
    assert_fault!(open(json!({ "a": "" })), "model", Fault::OtherFormat { .. });
    let text = json!({ "weight_map": { "a": "one" } }).to_string();
    assert_eq!(
        Checkpoint::open(write(folder, INDEX, format!("\u{feff}{text}"))).unwrap().tensors().len(),
        1
    );
    for (mark, encode) in [
        ("\u{feff}", u16::to_le_bytes as fn(_) -> _),
        ("\u{feff}", u16::to_be_bytes),
        ("", u16::to_le_bytes),
    ] {
        let wide = Vec::from_iter(format!("{mark}{text}").encode_utf16().flat_map(encode));
        assert_fault!(Checkpoint::open(write(folder, INDEX, wide)), INDEX, Fault::Utf16);
    }
    assert_fault!(Checkpoint::open(write(folder, INDEX, [0; 100])), INDEX, Fault::Unfinished);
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

#[test]
fn the_index_decides_which_shard_a_tensor_comes_from() {
    let base = json!({ "embedding": entry("U8", &[1], 0, 1), "gate": entry("U8", &[1], 1, 2), "unused": entry("U8", &[1], 2, 3) });
    let patch = json!({ "gate": entry("U8", &[1], 0, 1) });
    one_rig(|rig| {
        for patch_name in ["a-patch", "z-patch"] {
            let (folder, stream) = (tempfile::tempdir().unwrap(), rig.stream()?);
            write(folder.path(), "base", contents(&base.to_string(), &[1, 2, 3]));
            write(folder.path(), patch_name, contents(&patch.to_string(), &[9]));
            let index = json!({ "weight_map": { "embedding": "base", "gate": patch_name } });
            let checkpoint = Checkpoint::open(write(folder.path(), INDEX, index.to_string()))?;
            let wanted = ["embedding", "gate"].map(|name| checkpoint.tensor(name).unwrap().clone());
            assert_eq!(bytes_of(&wanted, &stream, &stream)?, [[1], [9]]);
            assert!(checkpoint.tensors().len() == 2 && checkpoint.tensor("unused").is_none());
        }
        Ok(())
    });
}

#[test]
fn a_folder_with_other_names_opens_if_it_has_one_model_and_otherwise_says_what_is_there() {
    // Each file holds one tensor that is named after it, and an index names `part.safetensors`.
    let open = |names: &[&str]| {
        let folder = tempfile::tempdir().unwrap();
        let index = json!({ "weight_map": { "part.safetensors": "part.safetensors" } }).to_string();
        for name in names {
            write(
                folder.path(),
                name,
                if name.ends_with(".json") { index.clone().into() } else { shard(name) },
            );
        }
        let opened = Checkpoint::open(folder.path()).map_err(|error| error.to_string())?;
        Ok::<_, String>(Vec::from_iter(
            opened.tensors().iter().map(|tensor| tensor.name().to_owned()),
        ))
    };
    for name in ["consolidated", "diffusion_pytorch_model", "adapter_model"] {
        let name = format!("{name}.safetensors");
        assert_eq!(open(&[&name, "config.json", "._copy.safetensors"]), Ok(vec![name]));
    }
    let shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    assert_eq!(open(&shards).unwrap(), shards);
    assert_eq!(
        open(&["unet.safetensors.index.json", "part.safetensors"]).unwrap(),
        ["part.safetensors"]
    );
    for (names, named) in [
        (&["pytorch_model.bin", "config.json"][..], "only config.json, pytorch_model.bin"),
        (&shards[1..], "lacks the shard model-00001-of-00002.safetensors"),
        (&[shards[0], shards[1], "other.safetensors"], "more than one model"),
        (&["unet.safetensors", "unet.fp16.safetensors"], "unet.fp16.safetensors, unet.safetensors"),
        (
            &["unet.safetensors.index.json", "part.safetensors", "vae.safetensors"],
            "vae.safetensors",
        ),
    ] {
        let message = open(names).unwrap_err();
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn a_buffer_of_another_number_type_is_refused() {
    let (folder, hundred) = (tempfile::tempdir().unwrap(), half::bf16::from_f32(100.0));
    let header = json!({ "a": entry("BF16", &[1], 0, 2) }).to_string();
    let path = write(folder.path(), "one", contents(&header, &hundred.to_le_bytes()));
    let checkpoint = Checkpoint::open(&path).unwrap();
    one_rig(|rig| {
        fn loaded<T: Pod>(rig: &Rig, tensor: &Tensor) -> Result<Vec<T>> {
            let (stream, tensors) = (rig.stream()?, [tensor.clone()]);
            let (queue, buffer) =
                (rig.movers()[0].on(&stream)?, rig.device.alloc::<T>(2 / size_of::<T>())?);
            load_into(&tensors, vec![buffer], &queue)?.next().unwrap()?.1.to_vec(&stream)
        }
        let (stored, converted) =
            (&checkpoint.tensors()[0], &checkpoint.tensors()[0].converted(F16)?);
        assert_eq!(loaded::<half::bf16>(rig, stored)?, [hundred]);
        assert_eq!(loaded::<u8>(rig, stored)?, hundred.to_le_bytes());
        assert_eq!(loaded::<half::f16>(rig, converted)?, [half::f16::from_f32(100.0)]);
        for refused in [
            loaded::<half::f16>(rig, stored).map(drop),
            loaded::<u16>(rig, stored).map(drop),
            loaded::<half::bf16>(rig, converted).map(drop),
        ] {
            assert_fault!(
                refused,
                "one",
                Fault::Tensor { source: Error::WrongNumberType { .. }, .. }
            );
        }

        let (mut batch, stream) = (FileBatch::new().converted(Bf16, F16)?, rig.stream()?);
        batch.push((0, 0), (0, 0), 1)?;
        let (file, mut buffers) =
            (File::open(&path).unwrap(), [rig.device.alloc::<half::bf16>(1)?]);
        let read =
            batch.read(&[&file], &mut buffers, &rig.movers()[0].on(&stream)?, |_| unreachable!());
        assert_error!(read, Error::WrongNumberType { element: "bf16", .. });
        Ok(())
    });
}

#[test]
fn types_of_under_a_byte_are_sliced_where_the_cut_falls_on_whole_bytes() {
    let (folder, data) = (tempfile::tempdir().unwrap(), pattern(3, 128 + 18));
    let header =
        json!({ "f4": entry("F4", &[4, 64], 0, 128), "f6": entry("F6_E3M2", &[4, 6], 128, 146) });
    let checkpoint =
        Checkpoint::open(write(folder.path(), "small", contents(&header.to_string(), &data)))
            .unwrap();
    let [f4, f6] = checkpoint.tensors() else { panic!() };
    assert_fault!(f4.slice(1, 1..33), "small", Fault::SplitsByte { bits: 4, .. });
    assert_fault!(f6.slice(1, ..4), "small", Fault::SplitsByte { bits: 6, .. });
    one_rig(|rig| {
        let wanted = [f4.slice(0, 2..4)?, f4.slice(1, 32..64)?, f6.slice(0, 2..)?];
        let right_half = Vec::from_iter(data[..128].chunks(32).flat_map(|row| &row[16..]).copied());
        rig.each_way(Feature::Baseline, |way| {
            assert_eq!(
                bytes_of(&wanted, way.stream, way.queue)?,
                [&data[64..128], &right_half, &data[137..]]
            );
            Ok(())
        })
    });
}
