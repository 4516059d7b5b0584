// Kernels that no constant of the model was fitted to. Built with: nvcc -ptx -arch=sm_90 -O3 (CUDA 13.0).
#include <cuda_fp16.h>
#define K extern "C" __global__ void
typedef unsigned u32;
typedef unsigned char u8;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ float warp_max(float x) {
  for (u32 d = 16; d; d /= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, d));
  return x;
}

K running_mean(const float4* __restrict__ x, float4* mean) {
  float4 a = x[gid()], m = mean[gid()];
  mean[gid()] = make_float4(fmaf(0.5f, a.x, m.x), fmaf(0.5f, a.y, m.y), fmaf(0.5f, a.z, m.z), fmaf(0.5f, a.w, m.w));
}
K scale_channels(const __half* __restrict__ x, const __half* __restrict__ scales, __half* __restrict__ y, u32 plane, u32 channels) {
  y[gid()] = __hmul(x[gid()], scales[gid() / plane % channels]);
}
K relu_backward(const u32* __restrict__ signs, const float* __restrict__ dy, float* __restrict__ dx) {
  dx[gid()] = signs[gid() / 32] >> gid() % 32 & 1 ? dy[gid()] : 0;
}
K last_tokens(const uint4* __restrict__ x, const u32* __restrict__ ends, uint4* __restrict__ y, u32 tokens, u32 width) {
  size_t row = size_t(blockIdx.x) * tokens + ends[blockIdx.x];
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) y[blockIdx.x * width + i] = x[row * width + i];
}
K copy_pages(const uint4* __restrict__ pool, const u32* __restrict__ pages, uint4* __restrict__ y, u32 size) {
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) y[size_t(blockIdx.x) * size + i] = pool[size_t(pages[blockIdx.x]) * size + i];
}
K shift_by_row_max(const float* __restrict__ x, float* __restrict__ y, u32 width) {
  size_t first = size_t(gid() / 32) * width;
  float most = 0;
  for (u32 i = threadIdx.x % 32; i < width; i += 32) most = fmaxf(most, x[first + i]);
  most = warp_max(most);
  for (u32 i = threadIdx.x % 32; i < width; i += 32) y[first + i] = x[first + i] - most;
}
K column_max(const float* __restrict__ x, int* most, u32 width, u32 rows) {
  float m = 0;
  for (u32 r = 0; r < rows; r++) m = fmaxf(m, x[size_t(blockIdx.y * rows + r) * width + gid()]);
  atomicMax(most + gid(), __float_as_int(m));
}
K erode(const u8* __restrict__ x, u8* __restrict__ y, int width, int height) {
  int c = gid(), r = blockIdx.y * blockDim.y + threadIdx.y, least = 255;
  for (int i = -1; i <= 1; i++)
    for (int j = -1; j <= 1; j++) least = min(least, int(x[min(max(r + i, 0), height - 1) * width + min(max(c + j, 0), width - 1)]));
  y[r * width + c] = least;
}
K flip_rows(const uchar4* __restrict__ x, uchar4* __restrict__ y, u32 width, u32 height) {
  y[(height - 1 - blockIdx.y) * width + gid()] = x[blockIdx.y * width + gid()];
}
K bayer_to_rgba(const u8* __restrict__ x, uchar4* __restrict__ y, u32 width) {
  u32 r = blockIdx.y * blockDim.y + threadIdx.y;
  const u8* p = x + 2 * r * 2 * width + 2 * gid();
  y[r * width + gid()] = make_uchar4(p[0], (p[1] + p[2 * width]) / 2, p[2 * width + 1], 255);
}
K divergence(const float* __restrict__ u, const float* __restrict__ v, const float* __restrict__ w, float* __restrict__ y, u32 n) {
  u32 i = gid(), j = blockIdx.y * blockDim.y + threadIdx.y, k = blockIdx.z, at = (k * n + j) * n + i;
  if (i + 1 < n && j + 1 < n && k + 1 < n) y[at] = (u[at + 1] - u[at]) + (v[at + n] - v[at]) + (w[at + n * n] - w[at]);
}
K restrict_grid(const double* __restrict__ fine, double* __restrict__ coarse, u32 n) {
  u32 r = blockIdx.y * blockDim.y + threadIdx.y;
  const double* p = fine + size_t(2 * r) * 2 * n + 2 * gid();
  coarse[r * n + gid()] = (p[0] + p[1]) + (p[2 * n] + p[2 * n + 1]);
}
K spring_lengths(const float4* __restrict__ points, const uint2* __restrict__ ends, float* __restrict__ y) {
  uint2 e = ends[gid()];
  float4 a = points[e.x], b = points[e.y];
  y[gid()] = fmaxf(fmaxf(fabsf(a.x - b.x), fabsf(a.y - b.y)), fmaxf(fabsf(a.z - b.z), fabsf(a.w - b.w)));
}
K jump_parents(const u32* __restrict__ parents, u32* __restrict__ next) { next[gid()] = parents[parents[gid()]]; }
K run_heads(const u32* __restrict__ keys, u8* __restrict__ heads) { heads[gid()] = gid() == 0 || keys[gid()] != keys[gid() - 1]; }
K filtered_sum(const u32* __restrict__ dates, const u32* __restrict__ prices, u32* total, u32 n, u32 before) {
  u32 sum = 0;
  for (u32 i = gid(); i < n; i += gridDim.x * blockDim.x)
    if (dates[i] < before) sum += prices[i];
  sum = __reduce_add_sync(~0u, sum);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
K decimate(const float* __restrict__ x, const float* __restrict__ taps, float* __restrict__ y) {
  float sum = 0;
  for (u32 t = 0; t < 16; t++) sum = fmaf(x[4 * gid() + t], taps[t], sum);
  y[gid()] = sum;
}
K depthwise(const float* __restrict__ x, const float* __restrict__ weights, float* __restrict__ y, u32 side) {
  u32 channels = blockDim.x, c = threadIdx.x;
  float sum = 0;
  for (u32 i = 0; i < 3; i++)
    for (u32 j = 0; j < 3; j++)
      sum = fmaf(x[((blockIdx.z * (side + 2) + blockIdx.y + i) * (side + 2) + blockIdx.x + j) * channels + c], weights[(3 * i + j) * channels + c], sum);
  y[((blockIdx.z * side + blockIdx.y) * side + blockIdx.x) * channels + c] = sum;
}
K patches(const float* __restrict__ image, __half* __restrict__ y, u32 side) {
  u32 patch = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  for (u32 c = 0; c < 3; c++)
    y[(patch * 3 + c) * 256 + threadIdx.y * 16 + threadIdx.x] = image[((blockIdx.z * 3 + c) * side + blockIdx.y * 16 + threadIdx.y) * side + gid()];
}
K linear_recurrence(const float* __restrict__ gates, const float* __restrict__ x, float* __restrict__ y, u32 steps, u32 width) {
  float state = 0;
  for (size_t t = 0, at = size_t(blockIdx.y) * steps * width + gid(); t < steps; t++, at += width) y[at] = state = fmaf(gates[at], state, x[at]);
}
K relax_paths(float* d, const float* __restrict__ to, const float* __restrict__ from, u32 n) {
  u32 r = blockIdx.y * blockDim.y + threadIdx.y;
  d[r * n + gid()] = fminf(d[r * n + gid()], to[r] + from[gid()]);
}
K clip_gradients(float2* g, const float* __restrict__ limit) {
  float2 v = g[gid()];
  g[gid()] = make_float2(fminf(v.x, *limit), fminf(v.y, *limit));
}
K choose(const u8* __restrict__ flags, const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ y) {
  y[gid()] = flags[gid()] ? a[gid()] : b[gid()];
}
K add_positions(const __half2* __restrict__ x, const __half2* __restrict__ positions, __half2* __restrict__ y, u32 width) {
  u32 at = blockIdx.y * width + gid();
  size_t own = size_t(blockIdx.z) * gridDim.y * width + at;
  y[own] = __hadd2(x[own], positions[at]);
}
K penalise(float* logits, const u32* __restrict__ seen, u32 width) {
  atomicAdd(logits + size_t(blockIdx.y) * width + seen[blockIdx.y * gridDim.x * blockDim.x + gid()], -1.0f);
}
K group_scales(const float4* __restrict__ x, float* __restrict__ scales) {
  float4 v = x[gid()];
  float most = warp_max(fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
  if (threadIdx.x == 0) scales[blockIdx.x] = most;
}
K plane_max(const float* __restrict__ x, float* __restrict__ y, u32 plane) {
  float most = 0;
  for (u32 i = threadIdx.x % 32; i < plane; i += 32) most = fmaxf(most, x[gid() / 32 * plane + i]);
  most = warp_max(most);
  if (threadIdx.x % 32 == 0) y[gid() / 32] = most;
}
K frame_difference(const uint4* __restrict__ a, const uint4* __restrict__ b, uint4* __restrict__ y) {
  uint4 p = a[gid()], q = b[gid()];
  y[gid()] = make_uint4(p.x ^ q.x, p.y ^ q.y, p.z ^ q.z, p.w ^ q.w);
}
K vertical_blur(const float* __restrict__ x, float* __restrict__ y, u32 width) {
  u32 r = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (u32 i = 0; i < 7; i++) sum += x[(r + i) * width + gid()];
  y[r * width + gid()] = sum;
}
K tile_differences(const u8* __restrict__ a, const u8* __restrict__ b, u32* sums, u32 width) {
  u32 at = (blockIdx.y * 8 + threadIdx.y) * width + gid();
  u32 sum = __reduce_add_sync(~0u, abs(a[at] - b[at]));
  if (threadIdx.x == 0 && threadIdx.y % 4 == 0) atomicAdd(sums + blockIdx.y * gridDim.x + blockIdx.x, sum);
}
K life(const u8* __restrict__ x, u8* __restrict__ y, u32 n) {
  u32 c = gid(), r = blockIdx.y * blockDim.y + threadIdx.y, alive = 0;
  for (u32 i = 0; i < 3; i++)
    for (u32 j = 0; j < 3; j++) alive += x[(r + i - 1 & n - 1) * n + (c + j - 1 & n - 1)];
  y[r * n + c] = alive == 3 || alive == 4 && x[r * n + c];
}
K diffuse_rod(const double* __restrict__ x, double* __restrict__ y) { y[gid() + 1] = (x[gid()] + x[gid() + 2]) + x[gid() + 1]; }
K pack_face(const float* __restrict__ cube, float* __restrict__ face, u32 n) {
  face[blockIdx.y * n + gid()] = cube[(size_t(blockIdx.y) * n + gid()) * n + 1];
}
K diagonals(const float* __restrict__ bands, const float* __restrict__ x, float* __restrict__ y, u32 n, u32 side) {
  u32 offsets[5] = {0, side - 1, side, side + 1, 2 * side};
  float sum = 0;
  for (u32 d = 0; d < 5; d++) sum = fmaf(bands[d * n + gid()], x[gid() + offsets[d]], sum);
  y[gid()] = sum;
}
K count_degrees(const uint2* __restrict__ edges, u32* degrees) { atomicAdd(degrees + edges[gid()].y, 1); }
K decode_dictionary(const unsigned short* __restrict__ codes, const double* __restrict__ values, double* __restrict__ y) {
  y[gid()] = values[codes[gid()]];
}
K bloom_test(const u32* __restrict__ keys, const u32* __restrict__ filter, u8* __restrict__ found, u32 shift) {
  u32 key = keys[gid()];
  found[gid()] = filter[key * 0x9E3779B1u >> shift] >> key % 32 & filter[key * 0x85EBCA6Bu >> shift] >> key / 32 % 32 & 1;
}
K cut_frames(const float* __restrict__ x, const float* __restrict__ window, float* __restrict__ y, u32 hop) {
  y[gid()] = x[blockIdx.x * hop + threadIdx.x] * window[threadIdx.x];
}
K power_spectrum(const float2* __restrict__ x, float* __restrict__ y, u32 bins, u32 frames) {
  if (gid() >= bins) return;
  float sum = 0;
  for (u32 f = 0; f < frames; f++) {
    float2 v = x[(blockIdx.y * frames + f) * bins + gid()];
    sum = fmaf(v.x, v.x, fmaf(v.y, v.y, sum));
  }
  y[blockIdx.y * bins + gid()] = sum;
}
K pointwise_conv(const float* __restrict__ x, const float* __restrict__ weights, float* __restrict__ y, u32 plane) {
  float sums[8] = {};
  for (u32 c = 0; c < 16; c++)
    for (u32 o = 0; o < 8; o++) sums[o] = fmaf(x[(blockIdx.y * 16 + c) * plane + gid()], weights[o * 16 + c], sums[o]);
  for (u32 o = 0; o < 8; o++) y[(blockIdx.y * 8 + o) * plane + gid()] = sums[o];
}
K swap_rows(float* x, u32 width, u32 rows) {
  float *a = x + size_t(blockIdx.y) * width + gid(), *b = a + size_t(rows) * width, kept = *a;
  *a = *b;
  *b = kept;
}
