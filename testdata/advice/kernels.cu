// Kernels with one fault each, and the same with the remedy that warptally offers.
// A remedy with numbers is a kernel's arguments; any other is the kernel whose name ends in the change's.
// Built with: nvcc -ptx -lineinfo -arch=sm_90 -O3 (CUDA 13.0), and the folder taken out of the path in `.file`.
#define K extern "C" __global__ void
#define ROLLED _Pragma("unroll 1")
typedef unsigned u32;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ u32 threads() { return gridDim.x * blockDim.x; }

// Shared memory. Runs of 2^`run` lanes read rows of `pitch` elements; `slope` tilts the column to a diagonal.
extern __shared__ uint4 shared[];
static __device__ u32 sum_of(unsigned short value) { return value; }
static __device__ u32 sum_of(u32 value) { return value; }
static __device__ u32 sum_of(uint2 value) { return value.x + value.y; }
static __device__ u32 sum_of(uint4 value) { return value.x + value.y + value.z + value.w; }
template <class T> __device__ void rows(const T* src, u32* dst, u32 run, u32 row, u32 pitch, u32 shift, u32 mask) {
  T* tile = (T*)shared;
  auto at = [=](u32 y, u32 x) { u32 i = y * pitch + x; return i ^ (i >> shift & mask); };
  u32 lane = threadIdx.x % 32, sum = 0;
  ROLLED for (u32 y = threadIdx.x / 32; y < 32; y += blockDim.x / 32)
    ROLLED for (u32 x = lane; x < row; x += 32) tile[at(y, x)] = src[x];
  __syncthreads();
  ROLLED for (u32 x = lane & ((1 << run) - 1); x < row >> run << run; x += 1 << run) sum += sum_of(tile[at(lane >> run, x)]);
  dst[gid()] = sum;
}
#define ROWS(name, T) K name(const T* s, u32* d, u32 run, u32 row, u32 pitch, u32 shift, u32 mask) { rows(s, d, run, row, pitch, shift, mask); }
ROWS(rows_2, unsigned short)
ROWS(rows_4, u32)
ROWS(rows_8, uint2)
ROWS(rows_16, uint4)

K diagonals(u32* dst, u32 pitch) {
  u32 *tile = (u32*)shared, lane = threadIdx.x, sum = 0;
  ROLLED for (u32 y = 0; y < 32; y++) tile[y * pitch + lane] = y;
  tile[lane * pitch + 32] = lane;
  __syncthreads();
  ROLLED for (u32 x = 0; x < 64; x++) sum += tile[lane * pitch + 31 - lane + x % 2];
  dst[gid()] = sum;
}

K tree(const u32* src, u32* dst, u32 pad) {
  u32* part = (u32*)shared;
  auto at = [=](u32 i) { return i + i / 32 * pad; };
  part[at(threadIdx.x)] = src[gid()];
  ROLLED for (u32 step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    u32 i = 2 * step * threadIdx.x;
    if (i < blockDim.x) part[at(i)] += part[at(i + step)];
  }
  if (threadIdx.x == 0) dst[blockIdx.x] = part[0];
}

// The second of two arrays is stored by columns.
K two_tiles(const u32* src, u32* dst, u32 pitch) {
  __shared__ u32 plain[32 * 32], turned[32 * 40];
  u32 x = threadIdx.x % 32, y = threadIdx.x / 32;
  plain[y * 32 + x] = src[gid()];
  turned[x * pitch + y] = src[gid()];
  __syncthreads();
  dst[gid()] = plain[(31 - y) * 32 + x] + turned[y * pitch + x];
}

// Alignment.
K shifted(const float* src, float* dst, u32 offset) { dst[gid()] = src[gid() + offset]; }
K pitched(const float* src, float* dst, u32 pitch) { dst[blockIdx.x * pitch + threadIdx.x] = src[gid()]; }

// Each thread has a run of `n` elements.
static __device__ __forceinline__ float element(const float* array, u32 i) { return array[i]; }
K run_sum(const float* src, float* dst, u32 n) {
  float sum = 0;
  ROLLED for (u32 j = 0; j < n; j++) sum += element(src, gid() * n + j);
  dst[gid()] = sum;
}
K run_sum_widen(const float4* src, float* dst, u32 n) {
  float sum = 0;
  ROLLED for (u32 j = 0; j < n / 4; j++) { float4 v = src[gid() * n / 4 + j]; sum += v.x + v.y + v.z + v.w; }
  dst[gid()] = sum;
}
K run_sum_split(const float* src, float* dst, u32 n) {
  float sum = 0;
  ROLLED for (u32 j = 0; j < n; j++) sum += src[j * threads() + gid()];
  dst[gid()] = sum;
}
K run_sum_share_runs(const float* src, float* dst, u32 n) {
  u32 lane = threadIdx.x % 32;
  ROLLED for (u32 run = gid() - lane; run < gid() - lane + 32; run++) {
    float sum = 0;
    ROLLED for (u32 j = lane; j < n; j += 32) sum += src[run * n + j];
    for (u32 d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
    if (lane == 0) dst[run] = sum;
  }
}
K run_fill(unsigned short* dst, u32 n) { ROLLED for (u32 j = 0; j < n; j++) dst[gid() * n + j] = j; }
K run_fill_widen(uint2* dst, u32 n) { dst[gid()] = make_uint2(1 << 16, 2 | 3 << 16); }

// The first `used` elements of records of `n`.
K some_fields(const float* src, float* dst, u32 n, u32 used) {
  float sum = 0;
  ROLLED for (u32 j = 0; j < used; j++) sum += src[gid() * n + j];
  dst[gid()] = sum;
}
K some_fields_split(const float* src, float* dst, u32 n, u32 used) {
  float sum = 0;
  ROLLED for (u32 j = 0; j < used; j++) sum += src[j * threads() + gid()];
  dst[gid()] = sum;
}
K set_field(const float* src, float* dst, u32 n) { dst[gid() * n] = src[gid()]; }
K set_field_split(const float* src, float* dst, u32 n) { dst[gid()] = src[gid()]; }

// Matrices of n × n.
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
K turn(const float* src, float* dst, u32 n) { dst[X * n + Y] = src[Y * n + X]; }
K turn_tile(const float* src, float* dst, u32 n) {
  __shared__ float tile[32][33];
  tile[threadIdx.y][threadIdx.x] = src[Y * n + X];
  __syncthreads();
  u32 i = threadIdx.y * blockDim.x + threadIdx.x, x = i / blockDim.y, y = i % blockDim.y;
  dst[(blockIdx.x * blockDim.x + x) * n + blockIdx.y * blockDim.y + y] = tile[y][x];
}
K by_columns(const float* src, float* dst, u32 n) { dst[X * n + Y] = 2 * src[X * n + Y]; }
K by_columns_swap_indices(const float* src, float* dst, u32 n) { dst[Y * n + X] = 2 * src[Y * n + X]; }
K by_rows(const float* src, float* dst, u32 n) { dst[Y * n + X] = 2 * src[Y * n + X]; }
K flat_turn(const float* src, float* dst, u32 n) { dst[gid()] = src[gid() % n * n + gid() / n]; }
K flat_turn_transpose(const float* src, float* dst, u32 n) { dst[gid()] = src[gid()]; }

// Gathers.
K records(const u32* ids, const float4* src, float* dst) {
  float sum = 0;
  for (u32 j = 0; j < 4; j++) { float4 v = src[ids[gid()] * 4 + j]; sum += v.x * v.y + v.z * v.w; }
  dst[gid()] = sum;
}
K records_share_runs(const u32* ids, const float4* src, float* dst) {
  u32 lane = threadIdx.x % 32;
  for (u32 j = 0; j < 4; j++) {
    u32 item = gid() - lane + 8 * j + lane / 4;
    float4 v = src[ids[item] * 4 + lane % 4];
    float sum = v.x * v.y + v.z * v.w;
    for (u32 d = 2; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
    if (lane % 4 == 0) dst[item] = sum;
  }
}
K gather(const u32* ids, const float* src, float* dst) { dst[gid()] = src[ids[gid()]]; }

// Reuse. Block b reads part `b / near % parts` of `src`, and does the work of `blocks` blocks.
K parts(const uint4* src, u32* dst, u32 size, u32 near, u32 parts, u32 blocks, u32 distance) {
  u32 first = blockIdx.x / distance * distance * blocks + blockIdx.x % distance, sum = 0;
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) sum += sum_of(src[first / near % parts * size + i]);
  ROLLED for (u32 k = 0; k < blocks; k++) dst[(first + k * distance) * blockDim.x + threadIdx.x] = sum + k;
}
K two_passes(const float* src, float* dst, u32 n) {
  float sum = 0;
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) sum += __ldcg(src + blockIdx.x * n + i);
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) sum *= __ldcg(src + blockIdx.x * n + i);
  dst[gid()] = sum;
}
K two_passes_keep(const float* src, float* dst, u32 n) {
  float sum = 0, *row = (float*)shared;
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) sum += row[i] = __ldcg(src + blockIdx.x * n + i);
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) sum *= row[i];
  dst[gid()] = sum;
}
// Each row of blocks reads all of `src`, each in an order of its own. `strip` is 0 for the usual order of blocks.
K rows_of_blocks(const uint4* src, u32* dst, u32 size, u32 strip) {
  u32 b = blockIdx.y * gridDim.x + blockIdx.x, x = blockIdx.x, y = blockIdx.y, sum = 0;
  if (strip) x = b / (strip * gridDim.y) * strip + b % strip, y = b / strip % gridDim.y;
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) sum += sum_of(src[x * size + (i + 32 * y) % size]);
  if (threadIdx.x == 0) dst[y * gridDim.x + x] = sum;
}

// Atomics.
K total(const float* src, float* dst) { atomicAdd(dst, src[gid()]); }
K total_combine_atomics(const float* src, float* dst) {
  __shared__ float block;
  float sum = src[gid()];
  if (threadIdx.x == 0) block = 0;
  __syncthreads();
  for (u32 d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x % 32 == 0) atomicAdd(&block, sum);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(dst, block);
}
K bins(const u32* src, u32* dst, u32 n) { for (u32 i = gid(); i < n; i += threads()) atomicAdd(dst + src[i], 1); }
K bins_combine_atomics(const u32* src, u32* dst, u32 n) {
  __shared__ u32 block[256];
  block[threadIdx.x] = 0;
  __syncthreads();
  for (u32 i = gid(); i < n; i += threads()) atomicAdd(block + src[i], 1);
  __syncthreads();
  if (block[threadIdx.x]) atomicAdd(dst + threadIdx.x, block[threadIdx.x]);
}
K three_counters(unsigned long long* dst) { for (u32 j = 0; j < 3; j++) atomicAdd(dst + 4 * gid() + j, 1ull); }
K three_counters_split(unsigned long long* dst) { for (u32 j = 0; j < 3; j++) atomicAdd(dst + j * threads() + gid(), 1ull); }

// Local memory.
struct Table { u32 at[128]; };
static __device__ __noinline__ u32 look_up(const Table& table, u32 i) { return table.at[i % 128]; }
K by_value(Table table, u32* dst) { dst[gid()] = look_up(table, blockIdx.x); }
K by_value_registers(const __grid_constant__ Table table, u32* dst) { dst[gid()] = table.at[blockIdx.x % 128]; }

struct Range {
  u32 at, end, step;
  __device__ __forceinline__ bool next_inlined() { at += step; return at < end; }
  __device__ __noinline__ bool next() { return next_inlined(); }
};
K iterate(u32* dst, u32 n) {
  u32 sum = 0;
  for (Range range{0, n, 1}; range.next();) sum += range.at * threadIdx.x;
  dst[gid()] = sum;
}
K iterate_registers(u32* dst, u32 n) {
  u32 sum = 0;
  for (Range range{0, n, 1}; range.next_inlined();) sum += range.at * threadIdx.x;
  dst[gid()] = sum;
}

// No remedy helps these.
K look_ups(const u32* ids, u32* dst) {
  __shared__ u32 table[1024];
  table[threadIdx.x] = threadIdx.x;
  __syncthreads();
  u32 i = ids[gid()];
  ROLLED for (u32 j = 0; j < 32; j++) i = table[i] * 2654435761u >> 22 ^ j;
  dst[gid()] = i;
}
K unused(const float* src) { float value = src[gid()]; (void)value; }
K fixed_shape(const float* src, float* dst, u32 n) {
  u32 i = (blockIdx.y * 128 + threadIdx.y) * n + blockIdx.x * 2 + threadIdx.x;
  dst[i] = 2 * src[i];
}
