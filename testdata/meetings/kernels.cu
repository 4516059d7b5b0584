// Experiments on timing within an SM: when stores meet on their way to L2, and how long L1 keeps a column.
// Built in this folder with CUDA 13.0: nvcc -ptx -arch=sm_90 -O3 kernels.cu
#define K extern "C" __global__ void
typedef unsigned u32;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Each warp sums a row, U loads at a time, and one lane stores the sum beside those of the other warps.
template <int U>
static __device__ __forceinline__ void row_sums(const u32* src, u32* dst, u32 before, u32 waits, u32 after, u32 work) {
  const u32* row = src + gid() / 32 * (before + after) * 32 + threadIdx.x % 32;
  u32 sum = 0;
#pragma unroll U
  for (u32 k = 0; k < before; k++) sum += row[32 * k];
  if (waits) sum += __syncthreads_count(sum);
#pragma unroll U
  for (u32 k = 0; k < after; k++) sum += row[32 * (before + k)];
#pragma unroll 1
  for (u32 k = 0; k < work; k++) sum += __shfl_xor_sync(~0u, sum, k);
  if (threadIdx.x % 32 == 0) dst[gid() / 32] = sum;
}
K row_sums_1(const u32* src, u32* dst, u32 before, u32 waits, u32 after, u32 work) { row_sums<1>(src, dst, before, waits, after, work); }
K row_sums_4(const u32* src, u32* dst, u32 before, u32 waits, u32 after, u32 work) { row_sums<4>(src, dst, before, waits, after, work); }

// Each thread sums a column, and then goes down it again. `others` is 0 for no more, 1 to store, and 2 to load as well.
K columns(const u32* src, const u32* other, u32* dst, u32 rows, u32 pitch, u32 others) {
  u32 first = blockIdx.y * rows * pitch + gid(), sum = 0;
  for (u32 k = 0; k < rows; k++) sum += src[first + k * pitch];
  u32 total = sum;
  for (u32 k = 0; k < rows; k++) {
    u32 at = first + k * pitch, v = src[at + (total == ~0u)];
    if (others > 1) v += other[at];
    if (others > 0) dst[at] = v + total;
    sum += v;
  }
  if (sum == ~0u) dst[first] = sum;
}
