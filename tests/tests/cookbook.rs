//! The cookbook's recipes, which `build.rs` turns into tests. They have no hidden lines, so they are no doctests.

#[allow(unused_variables, clippy::undocumented_unsafe_blocks, reason = "recipes are short")]
mod recipes {
    use cuda_attr::*;
    use cuda_attr_tests::graph::Graph;
    use cuda_attr_tests::run_example;

    include!(concat!(env!("OUT_DIR"), "/recipes.rs"));
}

#[test]
fn the_glue_for_candle_is_that_of_the_crate_that_runs_it() {
    let (_, rest) =
        include_str!("../../cuda-attr/COOKBOOK.md").split_once("```rust,ignore\n").unwrap();
    assert!(include_str!("../candle/src/glue.rs").contains(rest.split_once("```").unwrap().0));
}
