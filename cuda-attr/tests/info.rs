//! `cuda-attr-info`, as a user runs it.

use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuda-attr-info"));
    command.args(arguments);
    command
}

fn run(arguments: &[&str]) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command(arguments).output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if !arguments.contains(&"--json") {
        assert!(
            stdout.lines().chain(stderr.lines()).all(|line| line.chars().count() <= 100),
            "{stdout}{stderr}"
        );
    }
    assert!(!stdout.contains('\x1b'), "a pipe gets no colour");
    (status.code(), stdout, stderr)
}

#[test]
fn the_text_shows_features_strategies_and_peers() {
    let (status, text, _) = run(&["--simulate", "12.8"]);
    assert_eq!(status, Some(0));
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for expected in [
        "Driver: CUDA 12.8 (simulated: its GPUs and links are invented)",
        "copy with attributes 13.2 too old batch (12.8 signature)",
        "float add .....NNNNNNN .....??????? .....MMMMMMM .....------- unknown",
        "0 . native",
        "1 unknown .",
    ] {
        assert!(lines.iter().any(|line| line == expected), "{expected}\n{text}");
    }
    assert_eq!(run(&["--help"]).0, Some(0));
}

#[test]
fn the_json_has_its_fields_and_the_check_finds_the_broken_promise() {
    let (status, text, _) = run(&["--simulate", "--json", "--check"]);
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((status, &report["error"]), (Some(0), &Value::Null));
    assert_eq!(report["driver"], json!({"version": "13.2", "simulated": true}));
    let feature = json!({"feature": "copy_3d_with_attributes", "requires": "13.2", "supported": true, "native": "with_attributes", "compatible": "with_attributes"});
    assert_eq!(report["features"][8], feature);
    assert_eq!(
        report["facts"]["devices"][1]["peers"][0]["table"][9],
        json!(["compare_and_swap", 24])
    );
    let mut strategy = report["strategies"][0].clone();
    assert!(strategy["reason"].take().is_string());
    assert_eq!(
        strategy,
        json!({"device": 0, "residence": {"device": 0}, "operation": "integer_add", "operand": "i32", "strategy": "native", "needs_cas_loop": false, "reason": null})
    );
    let check = &report["checks"][1];
    assert_eq!(
        (&check["during_api_call"], &check["safe_upload_holds"]),
        (&json!("broken"), &json!(true))
    );
    assert_eq!(
        check["copies"][0],
        json!({"name": "single, newest call", "passed": true, "route": "with attributes", "error": null})
    );
}

#[test]
fn a_driver_without_the_promise_passes_the_check() {
    let (status, text, _) = run(&["--simulate", "12.0", "--check"]);
    assert!(
        status == Some(0)
            && text.contains("has no DURING_API_CALL")
            && text.contains("safe upload holds")
    );
}

#[test]
fn with_no_driver_it_explains_and_fails() {
    let path = format!("/no/such/{}/libcuda.so.1", "folder".repeat(30));
    let (status, text, errors) = run(&["--driver", &path]);
    assert!(status == Some(1) && text.is_empty() && errors.contains("install"), "{errors}");
    assert!(!errors.contains("Driver::"), "a user of the tool cannot call Rust: {errors}");
    let (status, text, _) = run(&["--driver", &path, "--json"]);
    assert!(
        status == Some(1) && serde_json::from_str::<Value>(&text).unwrap()["error"].is_string()
    );
    assert_eq!(run(&["--simulate", "11.8"]).0, Some(1));
    assert_eq!(run(&["--simulate", "new"]).0, Some(2));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command(&["--simulate"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}
