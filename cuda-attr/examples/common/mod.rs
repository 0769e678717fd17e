//! What the examples share.

use cuda_attr::{Device, Driver, Error, Result};

/// The first GPU, or where there is none a simulated one. Any other failure is returned.
pub fn device() -> Result<Device> {
    let device = match Driver::load().and_then(|driver| driver.device(0)) {
        Err(why @ (Error::LibraryNotFound { .. } | Error::StubLibrary | Error::NoDevice)) => {
            println!(
                "No GPU here, so this uses the SIMULATOR, whose times mean nothing.\n({why})\n"
            );
            Driver::simulated(Default::default())?.device(0)?
        }
        device => device?,
    };
    println!("{} with a {}", device.name()?, device.driver());
    Ok(device)
}
