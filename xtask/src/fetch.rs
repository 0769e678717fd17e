//! Downloads of other people's files. They land in `target/downloads` and are never committed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// A PyPI package, pinned by the hash of its x86-64 Linux wheel.
#[derive(Clone, Copy, Debug)]
pub struct Wheel {
    pub name: &'static str,
    pub version: &'static str,
    pub sha256: &'static str,
}

/// The header that the committed bindings come from.
pub const PINNED_HEADER: Wheel = Wheel {
    name: "nvidia-cuda-runtime",
    version: "13.2.86",
    sha256: "3498247680dfddce31bad102af7e3e26fc795342a3cac64722bb0fa95e7f60f0",
};

/// A later header, which must give the same bindings.
pub const NEWER_HEADER: Wheel = Wheel {
    name: "nvidia-cuda-runtime",
    version: "13.5.76",
    sha256: "9b23c3a1cfd00e47ab730c5f74c5ae75521feb803bf4e65b7870e8b6bbff5f13",
};

/// A header that is too old to generate from.
pub const OLDER_HEADER: Wheel = Wheel {
    name: "nvidia-cuda-runtime",
    version: "13.0.96",
    sha256: "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548",
};

impl Wheel {
    /// Returns the folder that holds the wheel's files.
    pub fn unpack(&self, sh: &Shell) -> Result<PathBuf> {
        let Self { name, version, sha256 } = self;
        download_once(sh, &format!("{name}-{version}"), |folder| {
            let requirements = folder.join("requirements.txt");
            sh.write_file(&requirements, format!("{name}=={version} --hash=sha256:{sha256}\n"))?;
            let pinned = [
                "--platform=manylinux2014_x86_64",
                "--platform=manylinux1_x86_64",
                "--require-hashes",
                &format!("--requirement={}", requirements.display()),
            ];
            pip(sh, folder, &pinned).context("pip could not fetch the pinned wheel")
        })
    }

    /// Returns the path of `cuda.h`.
    pub fn header(&self, sh: &Shell) -> Result<PathBuf> {
        Ok(self.unpack(sh)?.join("nvidia/cu13/include/cuda.h"))
    }
}

/// A user-mode driver from conda-forge.
#[derive(Clone, Copy, Debug)]
pub struct RealDriver {
    pub cuda: &'static str,
    release: &'static str,
}

pub const DRIVER_13_2: RealDriver = RealDriver { cuda: "13.2", release: "595.45.04" };

pub const DRIVERS: [RealDriver; 3] = [
    RealDriver { cuda: "12.9", release: "575.57.08" },
    RealDriver { cuda: "13.1", release: "590.48.01" },
    DRIVER_13_2,
];

impl RealDriver {
    /// Returns the folder that holds `libcuda.so.1`.
    pub fn unpack(&self, sh: &Shell) -> Result<PathBuf> {
        let package = format!("cuda-compat-impl={}", self.release);
        let prefix = conda(sh, &format!("driver-{}", self.release), &["--no-deps", &package])?;
        Ok(prefix.join("cuda-compat"))
    }
}

/// Unpacks wheels into `folder`, without their dependencies.
pub fn pip(sh: &Shell, folder: &Path, arguments: &[&str]) -> Result<()> {
    let install = cmd!(
        sh,
        "python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile
         --only-binary=:all: --target {folder} {arguments...}"
    );
    Ok(install.env("PIP_ROOT_USER_ACTION", "ignore").run()?)
}

/// Installs conda-forge packages into a prefix of their own, and returns it.
pub fn conda(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    download_once(sh, name, |folder| {
        cmd!(sh, "micromamba create --quiet --yes -p {folder} -c conda-forge {packages...}")
            .run()
            .context("this download needs micromamba on the PATH")
    })
}

pub fn download_once(
    sh: &Shell,
    name: &str,
    download: impl FnOnce(&PathBuf) -> Result<()>,
) -> Result<PathBuf> {
    let folder = sh.create_dir("target/downloads")?.join(name);
    let stamp = folder.join(".complete");
    if !stamp.exists() {
        sh.remove_path(&folder)?;
        download(&folder)?;
        sh.write_file(stamp, "")?;
    }
    Ok(folder)
}

/// The oldest NVRTC of CUDA 12, whose PTX every supported driver can load.
pub const NVRTC: Wheel = Wheel {
    name: "nvidia-cuda-nvrtc-cu12",
    version: "12.0.140",
    sha256: "8e94e991d85c422de4da87bdc7472fdc1364367bd4aace7000b559cd33122071",
};
