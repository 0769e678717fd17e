//! Block pools in files: opening them, and what they know about their blocks. `background` moves the bytes.

mod checked;
mod fault;
mod in_files;
mod keys;
mod options;
mod pool_files;
mod storage;

pub(crate) use checked::checksum;
pub use fault::{BlockFault, OpenFault};
pub(crate) use keys::BlockKeys;
pub use keys::{BlockKey, StoredBlock};
pub use options::DiskOptions;
pub(crate) use pool_files::{FlushEpoch, PoolFiles};
pub use storage::InFiles;
