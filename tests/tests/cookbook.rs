//! The examples of the cookbook and the engine's manual, which `build.rs` turns into tests. They have no hidden lines, so they are no doctests.

#[allow(unused_variables, clippy::undocumented_unsafe_blocks, reason = "recipes are short")]
mod recipes {
    use cuda_attr::*;
    use cuda_attr_tests::graph::Graph;
    use cuda_attr_tests::run_example;

    include!(concat!(env!("OUT_DIR"), "/recipes.rs"));
}
