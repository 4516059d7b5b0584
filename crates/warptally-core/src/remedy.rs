//! A change to a kernel that was tried in the model, and what came of it.

use serde::Serialize;

use crate::{Dim3, Site, WARP_SIZE};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum Change {
    /// Of a buffer, or of an array in shared memory.
    Pad {
        row_bytes: u64,
        pad_bytes: u64,
    },
    /// Element `i` of a shared array goes to `i ^ (i >> shift & mask)`.
    Swizzle {
        element_bytes: u64,
        shift: u32,
        mask: u64,
    },
    /// The data starts so much later in its buffer.
    Align {
        shift_bytes: u64,
    },
    /// One access takes the place of those that a lane makes side by side.
    Widen {
        access_bytes: u64,
    },
    /// Neighbouring lanes share the run that one lane went through alone.
    ShareRuns {
        run_bytes: u64,
    },
    /// The block moves its part of a buffer in the order of addresses, through shared memory.
    Tile,
    /// Each field of a record goes to an array of its own.
    Split {
        record_bytes: u64,
        field_bytes: u64,
    },
    /// A buffer's rows become its columns.
    Transpose {
        row_bytes: u64,
        element_bytes: u64,
    },
    /// x and y change places in the kernel, which is then launched with this shape.
    SwapIndices {
        block: Dim3,
        grid: Dim3,
    },
    BlockShape {
        block: Dim3,
        grid: Dim3,
    },
    /// Blocks go through the grid in strips, each so many blocks wide along x.
    BlockOrder {
        strip: u32,
    },
    /// One block does the work of so many `blocks`, which lie `distance` apart along an axis of the grid. It has so
    /// many `threads`.
    MergeBlocks {
        axis: char,
        distance: u32,
        blocks: u32,
        threads: u32,
    },
    /// Each block loads its part of a buffer once, into shared memory.
    Keep {
        shared_bytes: u64,
    },
    /// A block's atomics meet in shared memory first.
    CombineAtomics,
    /// The threads' work is put in the order of this buffer's values.
    Sort {
        indices: String,
    },
    /// Nothing lives in local memory.
    Registers,
    /// One kernel does the work of this one and of the case before it.
    Fuse {
        with: String,
    },
}

/// What a remedy's figures count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    /// Of the kernel's shared loads, stores or atomics.
    Wavefronts,
    /// At L1: of a buffer's loads, stores or atomics, or of all local memory.
    Sectors,
    /// What L1 reads of a buffer from L2.
    L2Bytes,
    /// A buffer's reads and writes, the drain included.
    DramBytes,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remedy {
    #[serde(flatten)]
    pub change: Change,
    /// The change in words.
    pub action: String,
    pub measure: Measure,
    pub before: u64,
    pub after: u64,
    /// The least time that the kernel's tightest limit allows.
    pub seconds_before: f64,
    pub seconds_after: f64,
    pub seconds_saved: f64,
    /// The line that it was tried for, and one of that line's requests after it.
    #[serde(skip)]
    pub example: Option<(Site, LaneOffsets)>,
}

/// Where the lanes of one request lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneOffsets {
    /// Bytes per lane.
    pub width: u8,
    /// `None` for an inactive lane.
    pub offsets: Box<[Option<u64>; WARP_SIZE]>,
}
