//! `cargo xtask real-drivers`

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::fetch;

pub fn check(sh: &Shell) -> Result<()> {
    let test = &["test", "--locked", "--workspace", "--test", "real_drivers"];
    let header = fetch::PINNED_HEADER.header(sh)?;
    cmd!(sh, "cargo {test...} -- --ignored header").env("CUDA_ATTR_REAL_HEADER", header).run()?;
    // A process for each: two real drivers cannot share one.
    for driver in fetch::DRIVERS {
        cmd!(sh, "cargo {test...} -- --ignored driver_")
            .env("CUDA_ATTR_REAL_DRIVER", driver.unpack(sh)?.join("libcuda.so.1"))
            .env("CUDA_ATTR_REAL_VERSION", driver.cuda)
            .run()?;
    }
    Ok(())
}
