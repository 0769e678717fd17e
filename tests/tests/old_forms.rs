//! Programs that were written against released functions.
//!
//! To widen a parameter, quote the line that `cargo xtask public-api` names in a comment, and below it call
//! the function in each way that the old form allowed, with inference too. The check compiles this file.

use cuda_attr::{CopyAttributes, Driver, Method, Result};

/// `impl Into<CopyAttributes>` would break the second call, so attributes are not taken that way.
#[test]
fn attributes_can_be_named_or_inferred() -> Result<()> {
    let device = Driver::simulated(Default::default())?.device(0)?;
    let (stream, source, mut destination) =
        (device.new_stream()?, device.alloc::<u8>(1)?, device.alloc(1)?);
    source.copy_to_with(&mut destination, &stream, CopyAttributes::new())?;
    assert_eq!(
        source.copy_to_with(&mut destination, &stream, Default::default())?.method(),
        Method::WithAttributes
    );
    Ok(())
}
