// Kernels that no constant of the model was fitted to. Built with: nvcc -ptx -arch=sm_90 -O3 (CUDA 13.0).
#include <cuda_fp16.h>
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

K residual_norm(const __half2* __restrict__ x, __half2* residual, __half2* __restrict__ y, u32 width) {
  size_t first = size_t(blockIdx.x) * width;
  float sum = 0;
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) {
    __half2 v = residual[first + i] = __hadd2(residual[first + i], x[first + i]);
    sum += __low2float(v);
  }
  __half2 sign = __float2half2_rn(block_sum(sum) > 0 ? 0.5f : -0.5f);
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) y[first + i] = __hmul2(residual[first + i], sign);
}
K row_argmax(const float4* __restrict__ x, float* __restrict__ best, u32 width) {
  float most = 0;
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) {
    float4 v = x[size_t(blockIdx.x) * width + i];
    most = fmaxf(fmaxf(most, v.x), fmaxf(fmaxf(v.y, v.z), v.w));
  }
  most = block_sum(most);
  if (threadIdx.x == 0) best[blockIdx.x] = most;
}
K dropout(const float4* __restrict__ x, float4* __restrict__ y, uchar4* __restrict__ kept) {
  u32 h = gid() * 2654435761u;
  float4 v = __ldcs(x + gid());
  __stcs(y + gid(), make_float4(h >> 31 ? v.x : 0, h >> 30 & 1 ? v.y : 0, h >> 29 & 1 ? v.z : 0, h >> 28 & 1 ? v.w : 0));
  kept[gid()] = make_uchar4(h >> 31, h >> 30 & 1, h >> 29 & 1, h >> 28 & 1);
}
K one_hot(const u32* __restrict__ labels, float* __restrict__ dst, u32 classes) { dst[gid()] = labels[gid() / classes] == gid() % classes; }
K pad_image(const float* __restrict__ src, float* __restrict__ dst, int w, int pad) {
  int x = gid(), y = blockIdx.y, wide = w + 2 * pad;
  if (x < wide) dst[(blockIdx.z * wide + y) * wide + x] = src[(blockIdx.z * w + min(abs(y - pad), w - 1)) * w + min(abs(x - pad), w - 1)];
}
K pixel_shuffle(const float* __restrict__ src, float* __restrict__ dst, u32 w) {
  u32 x = gid(), y = blockIdx.y, c = blockIdx.z;
  dst[(c * 2 * w + y) * 2 * w + x] = src[((4 * c + y % 2 * 2 + x % 2) * w + y / 2) * w + x / 2];
}
K sobel(const u8* __restrict__ src, short2* __restrict__ dst, int w) {
  const u8* p = src + (blockIdx.y * blockDim.y + threadIdx.y) * (w + 2) + gid();
  const u8 *q = p + w + 2, *r = q + w + 2;
  dst[(blockIdx.y * blockDim.y + threadIdx.y) * w + gid()] = make_short2(p[2] - p[0] + 2 * (q[2] - q[0]) + r[2] - r[0], r[0] - p[0] + 2 * (r[1] - p[1]) + r[2] - p[2]);
}
K wave_step(const double* __restrict__ now, double* before, const float* __restrict__ speed, int w) {
  int i = (blockIdx.y * blockDim.y + threadIdx.y + 1) * w + gid();
  before[i] = fma(double(speed[i]), now[i - 1] + now[i + 1] + now[i - w] + now[i + w], now[i] - before[i]);
}
K banded_product(const float* __restrict__ bands, const float* __restrict__ x, float* __restrict__ y, u32 side) {
  u32 n = gridDim.x * blockDim.x;
  float sum = 0;
  for (u32 d = 0; d < 9; d++) sum = fmaf(bands[d * n + gid()], x[gid() + d / 3 * side + d % 3], sum);
  y[gid()] = sum;
}
K neighbour_mean(const u32* __restrict__ edges, const float4* __restrict__ features, float4* __restrict__ dst, u32 degree) {
  float4 sum = {};
  for (u32 e = 0; e < degree; e++) {
    float4 v = features[edges[gid() / 32 * degree + e] * 32 + threadIdx.x % 32];
    sum = make_float4(sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w);
  }
  dst[gid()] = sum;
}
K apply_curve(const u8* __restrict__ src, const unsigned short* __restrict__ curve, unsigned short* __restrict__ dst) { dst[gid()] = curve[src[gid()]]; }
K dot_q8(const int4* __restrict__ w, const int4* __restrict__ x, int* __restrict__ y, u32 width) {
  int sum = 0;
  for (u32 i = threadIdx.x % 32; i < width; i += 32) {
    int4 a = w[size_t(gid() / 32) * width + i], b = x[i];
    sum = __dp4a(a.x, b.x, __dp4a(a.y, b.y, __dp4a(a.z, b.z, __dp4a(a.w, b.w, sum))));
  }
  sum = __reduce_add_sync(~0u, sum);
  if (threadIdx.x % 32 == 0) y[gid() / 32] = sum;
}
K split_qkv(const uint2* __restrict__ all, uint2* __restrict__ q, uint2* __restrict__ k, uint2* __restrict__ v, u32 width) {
  u32 from = gid() / width * 3 * width + gid() % width;
  q[gid()] = all[from], k[gid()] = all[from + width], v[gid()] = all[from + 2 * width];
}
K rank_one_update(float* a, const float* __restrict__ u, const float* __restrict__ v, u32 n) {
  u32 y = blockIdx.y * blockDim.y + threadIdx.y;
  a[y * n + gid()] = fmaf(u[y], v[gid()], a[y * n + gid()]);
}
K transform_points(const float3* __restrict__ src, float3* __restrict__ dst) {
  float3 p = src[gid()];
  dst[gid()] = make_float3(p.y + 1, p.z - p.x, p.x + p.y);
}
K narrow_product(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, u32 depth) {
  __shared__ float ta[64][33], tb[32][32];
  float sums[8] = {};
  for (u32 s = 0; s < depth; s += 32) {
    for (u32 i = threadIdx.y; i < 64; i += 8) ta[i][threadIdx.x] = a[(blockIdx.x * 64 + i) * depth + s + threadIdx.x];
    for (u32 i = threadIdx.y; i < 32; i += 8) tb[i][threadIdx.x] = b[(s + i) * 32 + threadIdx.x];
    __syncthreads();
    for (u32 k = 0; k < 32; k++)
      for (u32 i = 0; i < 8; i++) sums[i] = fmaf(ta[threadIdx.y + 8 * i][k], tb[k][threadIdx.x], sums[i]);
    __syncthreads();
  }
  for (u32 i = 0; i < 8; i++) c[(blockIdx.x * 64 + threadIdx.y + 8 * i) * 32 + threadIdx.x] = sums[i];
}
K moving_average(const float* __restrict__ x, float* __restrict__ y) {
  __shared__ float tile[256 + 32];
  for (u32 i = threadIdx.x; i < 256 + 32; i += 256) tile[i] = x[blockIdx.x * 256 + i];
  __syncthreads();
  float sum = 0;
  for (u32 k = 0; k < 33; k++) sum += tile[threadIdx.x + k];
  y[gid()] = sum;
}
K keep_nearest(const u32* __restrict__ pixels, const u32* __restrict__ depths, u32* nearest) { atomicMin(nearest + gid() / 4 + pixels[gid()], depths[gid()]); }
K turn_image(const u32* __restrict__ src, u32* __restrict__ dst, u32 w, u32 h) {
  u32 y = blockIdx.y * blockDim.y + threadIdx.y;
  dst[y * h + gid()] = src[(h - 1 - gid()) * w + y];
}
K blend_four(const float4* __restrict__ a, float4* __restrict__ dst, u32 n) {
  for (u32 i = gid(); i < n; i += gridDim.x * blockDim.x) {
    float4 p = a[i], q = a[n + i], r = a[2 * n + i], s = a[3 * n + i];
    dst[i] = make_float4(p.x + q.x + r.x + s.x, p.y + q.y + r.y + s.y, p.z + q.z + r.z + s.z, p.w + q.w + r.w + s.w);
  }
}
