//! What the parser and the executor take on. Anything past a limit is refused or stopped with a message.

/// Bytes of PTX text.
pub const TEXT_BYTES: usize = 128 << 20;
/// Bytes of a listing of machine code.
pub const LISTING_BYTES: usize = 1 << 30;
/// Decoded instructions, and registers, of one kernel with its callees.
pub const INSTRUCTIONS: usize = 1 << 19;
/// Warp instructions that one block runs.
pub const BLOCK_WORK: u64 = 1 << 28;
/// Instructions that a block runs for each of its warps before any loop is cut short.
pub const UNSKIPPED_WORK: u64 = 1 << 15;
/// Warp instructions of one block that are skipped in the middle of loops.
pub const SKIPPED_WORK: u64 = 1 << 38;
/// Warp instructions in which a block only computes or polls.
pub const IDLE_WORK: u64 = 1 << 26;
/// Bytes of one large buffer that a run may touch, in whole pages.
pub const TOUCHED_BYTES: u64 = 16 << 30;
/// Bytes of one block's trace.
pub const TRACE_BYTES: usize = 256 << 20;
/// Warps of a cooperative launch.
pub const COOPERATIVE_WARPS: u64 = 1 << 14;
/// Calls within calls.
pub const CALL_DEPTH: u32 = 1024;
/// Static and dynamic shared memory of one block, as on an H100.
pub const SHARED_BYTES: u64 = 227 << 10;
/// Static shared memory, unless the PTX is for one architecture alone, such as `sm_90a`.
pub const STATIC_SHARED_BYTES: u64 = warptally_core::STATIC_SHARED_BYTES;
/// A kernel's parameters.
pub const PARAMETER_BYTES: u64 = 32764;
/// The `.const` variables that a kernel uses.
pub const CONSTANT_VARIABLE_BYTES: u64 = 64 << 10;
/// Local memory of one thread.
pub const LOCAL_BYTES: u64 = 512 << 10;
/// A kernel's parameters and `.const` variables together.
pub const CONSTANT_BYTES: u64 = 128 << 10;
/// A kernel's `.global` variables together.
pub const VARIABLE_BYTES: u64 = 1 << 30;
