//! The cookbook's recipes, which `build.rs` turns into tests. They have no hidden lines, so they are no doctests.

use std::result::Result;

use cuda_attr::{Device, Driver, Stream};
use cuda_attr_tests::on_system_driver;

#[allow(unused_variables, clippy::undocumented_unsafe_blocks, reason = "recipes are short")]
mod recipes {
    use cuda_attr::*;
    use cuda_attr_tests::graph::Graph;

    use super::run;

    include!(concat!(env!("OUT_DIR"), "/recipes.rs"));
}

fn run(recipe: impl AsyncFnOnce(Device, Stream) -> Result<(), Box<dyn std::error::Error>>) {
    on_system_driver(Default::default(), |_| {
        let device = Driver::load()?.device(0)?;
        let (stream, runtime) =
            (device.new_stream()?, tokio::runtime::Builder::new_current_thread().build()?);
        runtime.block_on(recipe(device, stream))
    })
    .unwrap();
}

#[test]
fn the_glue_for_candle_is_that_of_the_crate_that_runs_it() {
    let (_, rest) =
        include_str!("../../cuda-attr/COOKBOOK.md").split_once("```rust,ignore\n").unwrap();
    assert!(include_str!("../candle/src/glue.rs").contains(rest.split_once("```").unwrap().0));
}
