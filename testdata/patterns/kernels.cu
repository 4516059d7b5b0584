// Patterns of inference, graphics and simulation kernels. Built with: nvcc -ptx -arch=sm_90 -O3 (CUDA 13.0).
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

K layer_norm_warp(const float4* __restrict__ x, float4* __restrict__ y, u32 width) {
  size_t first = size_t(gid() / 32) * width;
  float sum = 0;
  for (u32 i = threadIdx.x % 32; i < width; i += 32) { float4 v = x[first + i]; sum += v.x + v.y + v.z + v.w; }
  float mean = warp_sum(sum) / (4 * width);
  for (u32 i = threadIdx.x % 32; i < width; i += 32) {
    float4 v = __ldcs(x + first + i);
    y[first + i] = make_float4(v.x - mean, v.y - mean, v.z - mean, v.w - mean);
  }
}
K quantise_rows(const float* __restrict__ x, signed char* __restrict__ q, float* __restrict__ scales) {
  float v = x[gid()], most = fabsf(v);
  for (u32 d = 16; d; d /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, d));
  q[gid()] = v > most / 2;
  if (threadIdx.x % 32 == 0) scales[gid() / 32] = most;
}
K masked_fill(const u8* __restrict__ mask, const float* __restrict__ x, float* __restrict__ y, u32 plane) {
  y[gid()] = mask[gid() % plane] & 1 ? x[gid()] : -1.0f;
}
K concatenate(const uint4* a, const uint4* b, uint4* dst, u32 left, u32 right) {
  for (u32 i = threadIdx.x; i < left + right; i += blockDim.x)
    dst[blockIdx.x * (left + right) + i] = i < left ? a[blockIdx.x * left + i] : b[blockIdx.x * right + i - left];
}
K pool_max(const float* __restrict__ src, float* __restrict__ dst, int w) {
  int x = threadIdx.x, y = blockIdx.x * blockDim.y + threadIdx.y;
  float most = 0;
  for (int j = -1; j <= 1; j++)
    for (int i = -1; i <= 1; i++) most = fmaxf(most, src[(blockIdx.y * w + max(2 * y + j, 0)) * w + max(2 * x + i, 0)]);
  dst[(blockIdx.y * w / 2 + y) * (w / 2) + x] = most;
}
K causal_conv(const float* __restrict__ x, const float4* __restrict__ w, float* __restrict__ y, u32 length) {
  size_t i = size_t(blockIdx.y) * length + gid();
  float4 k = w[blockIdx.y];
  y[i] = gid() < 3 ? 0 : fmaf(k.x, x[i - 3], fmaf(k.y, x[i - 2], fmaf(k.z, x[i - 1], k.w * x[i])));
}
K channel_sums(const float* __restrict__ x, float* sums, u32 batch, u32 plane) {
  float sum = 0;
  for (u32 b = 0; b < batch; b++)
    for (u32 i = threadIdx.x; i < plane; i += blockDim.x) sum += x[(size_t(b) * gridDim.x + blockIdx.x) * plane + i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
K stream_cells(const float* __restrict__ src, float* __restrict__ dst, int w, int h) {
  int x = gid(), y = blockIdx.y;
  for (int q = 0; q < 9; q++) dst[(q * h + y) * w + x] = src[(q * h + (y + h + q / 3 - 1) % h) * w + (x + w + q % 3 - 1) % w];
}
K red_cells(float* u, int w) {
  int y = blockIdx.y * blockDim.y + threadIdx.y + 1, i = y * w + 2 * gid() + 1 + y % 2;
  if (2 * gid() + 3 < w) u[i] = u[i - 1] + u[i + 1] + u[i - w] + u[i + w];
}
K interleave_complex(const double* __restrict__ re, const double* __restrict__ im, double* __restrict__ dst) {
  dst[2 * gid()] = re[gid()], dst[2 * gid() + 1] = im[gid()];
}
K mesh_normals(const u32* __restrict__ corners, const float4* __restrict__ points, float4* __restrict__ normals) {
  u32 near = gid() / 2;
  float4 a = points[near + corners[3 * gid()]], b = points[near + corners[3 * gid() + 1]], c = points[near + corners[3 * gid() + 2]];
  normals[gid()] = make_float4(a.x - b.x, b.y - c.y, c.z - a.z, a.w + b.w + c.w);
}
K route_tokens(const u32* __restrict__ order, const uint4* __restrict__ src, uint4* __restrict__ dst, u32 width) {
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) dst[size_t(blockIdx.x) * width + i] = src[size_t(order[blockIdx.x]) * width + i];
}
K weighted_columns(const __nv_bfloat162* __restrict__ w, const float* __restrict__ x, float* y, u32 width, u32 rows) {
  float sum = 0;
#pragma unroll 8
  for (u32 r = blockIdx.y * rows; r < (blockIdx.y + 1) * rows; r++) sum += __low2float(__ldcs(w + size_t(r) * width + gid())) * x[r];
  y[blockIdx.y * width + gid()] = sum;
}
K distances(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ dst, u32 n) {
  __shared__ float ta[16][65], tb[16][65];
  for (u32 k = threadIdx.x; k < 64; k += 16)
    ta[threadIdx.y][k] = a[(blockIdx.y * 16 + threadIdx.y) * 64 + k], tb[threadIdx.y][k] = b[(blockIdx.x * 16 + threadIdx.y) * 64 + k];
  __syncthreads();
  float sum = 0;
  for (u32 k = 0; k < 64; k++) sum += fabsf(ta[threadIdx.y][k] - tb[threadIdx.x][k]);
  dst[(blockIdx.y * 16 + threadIdx.y) * n + gid()] = sum;
}
K radix4_stage(float2* x, u32 span) {
  u32 i = gid() / span * 4 * span + gid() % span;
  float2 a = x[i], b = x[i + span], c = x[i + 2 * span], d = x[i + 3 * span];
  x[i] = make_float2(a.x + c.x, a.y + c.y), x[i + span] = make_float2(a.x - c.x, a.y - c.y);
  x[i + 2 * span] = make_float2(b.x + d.x, b.y + d.y), x[i + 3 * span] = make_float2(b.y - d.y, d.x - b.x);
}
K pack_bits(const float* __restrict__ x, u32* __restrict__ bits) {
  u32 word = __ballot_sync(~0u, x[gid()] > 0.5f);
  if (threadIdx.x % 32 == 0) bits[gid() / 32] = word;
}
K luma_and_chroma(const uchar4* __restrict__ src, u8* __restrict__ luma, uchar2* __restrict__ chroma, u32 w) {
  u32 x = gid(), y = blockIdx.y * blockDim.y + threadIdx.y;
  uchar4 p = src[y * w + x];
  luma[y * w + x] = p.x + p.y + p.z;
  if (x % 2 == 0 && y % 2 == 0) chroma[y / 2 * (w / 2) + x / 2] = make_uchar2(p.x - p.y, p.z - p.y);
}
K repeat_heads(const uint4* __restrict__ src, uint4* __restrict__ dst, u32 head) {
  dst[gid()] = src[gid() / head / 4 * head + gid() % head];
}
K tridiagonal_sweep(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ x, u32 length) {
  u32 systems = gridDim.x * blockDim.x;
  float carry = 0;
  for (u32 k = 0; k < length; k++) x[k * systems + gid()] = carry = fmaf(a[k * systems + gid()], carry, b[k * systems + gid()]);
  for (u32 k = length; k-- > 0;) x[k * systems + gid()] = carry = fmaf(-0.5f, carry, x[k * systems + gid()]);
}
K sum_slices(const float4* __restrict__ parts, float4* __restrict__ dst, u32 slices) {
  float4 sum = {};
  for (u32 s = 0; s < slices; s++) {
    float4 v = __ldcg(parts + size_t(s) * gridDim.x * blockDim.x + gid());
    sum = make_float4(sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w);
  }
  dst[gid()] = sum;
}
