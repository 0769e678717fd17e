//! Which way a copy goes. Nothing here calls the driver.

use super::MoverConfig;
use crate::copy::dispatch::Reach;

/// One driver operation costs about as much as this many of the kernel's descriptors.
const ROWS_AN_OPERATION: usize = 512;

/// The size of a copy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// What the driver would be given: entries, or boxes.
    pub entries: usize,
    /// Contiguous runs: entries, or the rows of the boxes.
    pub rows: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Driver,
    Kernel { thread_blocks: u32 },
    StagedUpload,
    StagedDownload,
}

/// `config.max_thread_blocks` is 0 where there is no kernel to use.
pub(super) fn choose(config: &MoverConfig, reach: [Reach; 2], load: Load) -> Way {
    let link_blocks = config.link_thread_blocks.min(config.max_thread_blocks);
    let scattered =
        load.entries >= config.kernel_min_entries && load.rows / ROWS_AN_OPERATION <= load.entries;
    let small = load.bytes / load.entries <= config.kernel_max_link_entry_bytes;
    // Staging hands the rows on one by one, which only the kernel does faster than a box.
    let stage = match link_blocks {
        0 => load.bytes >= config.staging_min_bytes && load.rows == load.entries,
        _ => load.bytes >= config.staging_min_bytes || scattered,
    };
    match reach {
        [Reach::Device, Reach::Device] if scattered && config.max_thread_blocks > 0 => {
            Way::Kernel { thread_blocks: config.max_thread_blocks }
        }
        [Reach::Link, Reach::Device] | [Reach::Device, Reach::Link]
            if scattered && small && link_blocks > 0 =>
        {
            Way::Kernel { thread_blocks: link_blocks }
        }
        [Reach::Pageable, Reach::Device] if stage => Way::StagedUpload,
        [Reach::Device, Reach::Pageable] if stage => Way::StagedDownload,
        _ => Way::Driver,
    }
}
