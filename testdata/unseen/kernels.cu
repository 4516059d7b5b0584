// Kernels that were written after the cache model was fixed. Built with: nvcc -ptx -arch=sm_90 -O3 (CUDA 13.0).
#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#define K extern "C" __global__ void
typedef unsigned u32;
typedef unsigned char u8;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ float warp_sum(float x) {
  for (u32 d = 16; d; d /= 2) x += __shfl_xor_sync(~0u, x, d);
  return x;
}
static __device__ __forceinline__ float block_sum(float x) {
  __shared__ float sums[32];
  x = warp_sum(x);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = x;
  __syncthreads();
  return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0);
}

K rms_two_pass(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ y, u32 width) {
  size_t first = size_t(blockIdx.x) * width;
  float sum = 0;
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) sum += x[first + i] * x[first + i];
  float scale = rsqrtf(block_sum(sum) / width + 1e-6f);
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) y[first + i] = x[first + i] * scale * w[i];
}
K gated_bf16(const __nv_bfloat162* both, __nv_bfloat162* dst, u32 width) {
  size_t row = blockIdx.x;
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) dst[row * width + i] = __hmul2(both[2 * row * width + i], both[(2 * row + 1) * width + i]);
}
K rotate_pairs(float* x, const float2* __restrict__ angles, u32 heads, u32 length) {
  u32 i = gid();
  float2 turn = angles[i / (64 * heads) % length * 64 + i % 64];
  float a = x[2 * i], b = x[2 * i + 1];
  x[2 * i] = a * turn.x - b * turn.y, x[2 * i + 1] = a * turn.y + b * turn.x;
}
// Blocks of 32 four-bit weights, each with a scale.
K unpack_nibbles(const u8* __restrict__ packed, const float* __restrict__ scales, float* __restrict__ dst) {
  u32 i = gid(), q = packed[i];
  dst[i / 16 * 32 + i % 16] = (q & 15) * scales[i / 16], dst[i / 16 * 32 + i % 16 + 16] = (q >> 4) * scales[i / 16];
}
struct Particle { float x, y, z, vx, vy, vz; };
K move_particles(Particle* all, float dt) {
  Particle p = all[gid()];
  p.vz -= 9.8f * dt, p.x += p.vx * dt, p.y += p.vy * dt, p.z += p.vz * dt;
  all[gid()] = p;
}
K rgba_to_rgb(const uchar4* __restrict__ src, u8* __restrict__ dst) {
  uchar4 p = src[gid()];
  dst[3 * gid()] = p.x, dst[3 * gid() + 1] = p.y, dst[3 * gid() + 2] = p.z;
}
K decode_scores(const float4* __restrict__ keys, const float4* __restrict__ query, const u32* __restrict__ pages, float* scores) {
  u32 lane = threadIdx.x % 32;
  float4 q = query[blockIdx.y * 32 + lane];
  for (u32 t = threadIdx.x / 32; t < 16; t += blockDim.x / 32) {
    float4 k = __ldcs(keys + (size_t(pages[blockIdx.y * gridDim.x + blockIdx.x]) * 16 + t) * 32 + lane);
    float dot = warp_sum(k.x * q.x + k.y * q.y + k.z * q.z + k.w * q.w);
    if (lane == 0) scores[(blockIdx.y * gridDim.x + blockIdx.x) * 16 + t] = dot;
  }
}
K momentum_step(float4* w, float4* m, const float4* g, float rate) {
  float4 a = __ldcs(w + gid()), b = __ldcs(m + gid()), c = __ldcs(g + gid());
  b = make_float4(.9f * b.x + c.x, .9f * b.y + c.y, .9f * b.z + c.z, .9f * b.w + c.w);
  __stcs(m + gid(), b);
  w[gid()] = make_float4(a.x + rate * b.x, a.y + rate * b.y, a.z + rate * b.z, a.w + rate * b.w);
}
K blur5(const float* __restrict__ src, float* __restrict__ dst, int w, int h) {
  int x = gid(), y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int j = -2; j <= 2; j++)
    for (int i = -2; i <= 2; i++) sum += src[min(max(y + j, 0), h - 1) * w + min(max(x + i, 0), w - 1)];
  dst[y * w + x] = sum;
}
K march_planes(const float* __restrict__ src, float* __restrict__ dst, int n) {
  int x = gid(), y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  float below = src[y * n + x], here = src[(n + y) * n + x];
  for (int z = 1; z < n - 1; z++) {
    int i = (z * n + y) * n + x;
    float above = src[i + n * n];
    dst[i] = below + above + here + src[i - 1] + src[i + 1] + src[i - n] + src[i + n];
    below = here, here = above;
  }
}
K swap_heads(const float4* src, float4* dst, u32 heads, u32 length) {
  u32 i = gid(), d = i % 16, h = i / 16 % heads, t = i / 16 / heads % length, b = i / 16 / heads / length;
  dst[((b * heads + h) * length + t) * 16 + d] = src[i];
}
K bias_gradient(const float* __restrict__ src, float* sums, u32 width, u32 rows) {
  float sum = 0;
  for (u32 r = blockIdx.y; r < rows; r += gridDim.y) sum += src[size_t(r) * width + gid()];
  atomicAdd(sums + gid(), sum);
}
K add_rows_at(const u32* __restrict__ ids, const u32* __restrict__ src, u32* table) {
  atomicAdd(table + ids[blockIdx.x] * blockDim.x + threadIdx.x, src[gid()]);
}
K batched_product(const float* a, const float* b, float* c, int n) {
  __shared__ float ta[32][33], tb[32][33];
  size_t first = size_t(blockIdx.z) * n * n;
  int x = threadIdx.x, y = threadIdx.y;
  float sums[4] = {};
  for (int s = 0; s < n; s += 32) {
    for (int i = y; i < 32; i += 8) ta[i][x] = a[first + (blockIdx.y * 32 + i) * n + s + x], tb[i][x] = b[first + (s + i) * n + blockIdx.x * 32 + x];
    __syncthreads();
    for (int k = 0; k < 32; k++)
      for (int i = 0; i < 4; i++) sums[i] += ta[y + 8 * i][k] * tb[k][x];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++) c[first + (blockIdx.y * 32 + y + 8 * i) * n + blockIdx.x * 32 + x] = sums[i];
}
K staged_sum(const float4* src, float* dst, u32 steps) {
  __shared__ float4 stages[2][256];
  const float4* own = src + size_t(blockIdx.x) * steps * 256 + threadIdx.x;
  float sum = 0;
  __pipeline_memcpy_async(&stages[0][threadIdx.x], own, 16), __pipeline_commit();
  for (u32 s = 0; s < steps; s++) {
    if (s + 1 < steps) __pipeline_memcpy_async(&stages[(s + 1) % 2][threadIdx.x], own + (s + 1) * 256, 16);
    __pipeline_commit(), __pipeline_wait_prior(1);
    sum += stages[s % 2][threadIdx.x].x;
  }
  dst[gid()] = sum;
}
K sum_ahead(const float* src, float* dst, u32 n) {
  float sum = 0;
  u32 step = gridDim.x * blockDim.x;
  for (u32 i = gid(); i < n; i += step) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(src + i + 2 * step));
    sum += src[i];
  }
  dst[gid()] = sum;
}
K record_heads(const uint4* src, uint4* dst) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(src + gid() / 2 * 24 + gid() % 2));
  dst[gid()] = v;
}
K hash_probe(const u32* __restrict__ keys, const uint2* __restrict__ slots, u32* found, u32 mask) {
  u32 at = keys[gid()] * 2654435761u >> 8 & mask;
  uint2 a = slots[at], b = slots[at + 1 & mask];
  found[gid()] = a.x > b.x ? a.y : b.y;
}
K resample(const float* __restrict__ src, float* __restrict__ dst, u32 w) {
  u32 x = gid() * 3 / 2, y = (blockIdx.y * blockDim.y + threadIdx.y) * 3 / 2, i = y * w + x;
  dst[(blockIdx.y * blockDim.y + threadIdx.y) * gridDim.x * blockDim.x + gid()] = src[i] + src[i + 1] + src[i + w] + src[i + w + 1];
}
K segment_max(const u32* __restrict__ src, u32* dst, u32 length) {
  u32 most = 0;
  for (u32 k = threadIdx.x % 8; k < length; k += 8) most = max(most, src[size_t(gid() / 8) * length + k]);
  for (u32 d = 4; d; d /= 2) most = max(most, __shfl_xor_sync(~0u, most, d));
  if (threadIdx.x % 8 == 0) dst[gid() / 8] = most;
}
