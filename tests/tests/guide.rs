//! The examples of the READMEs and the guide, which `build.rs` turns into tests. They need no engine.

use cuda_attr::sim::Config;
use cuda_attr::{AccessOrder, Driver, Result};

#[allow(unused_variables)]
mod examples {
    use cuda_attr::*;
    use cuda_attr_tests::{on_system_driver, run_example};

    include!(concat!(env!("OUT_DIR"), "/guide.rs"));
}

#[test]
fn the_readme_quotes_what_an_old_driver_makes_its_example_print() -> Result<()> {
    let device = Driver::simulated(Config::new(13, 0))?.device(0)?;
    let (host, mut gpu) = (device.alloc_pinned::<f32>(1)?, device.alloc(1)?);
    let error = host.copy_to_with(&mut gpu, &device.new_stream()?, AccessOrder::Any).unwrap_err();
    assert!(include_str!("../../README.md").contains(&format!("\nError: {error:?}\n")), "{error}");
    Ok(())
}
