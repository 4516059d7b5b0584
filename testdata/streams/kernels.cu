// Plain streams, chained to show how long L2 keeps clean and dirty lines.
// Built in this folder with CUDA 13.0: nvcc -ptx -arch=sm_90 -O3 kernels.cu
#define K extern "C" __global__ void
typedef unsigned u32;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ u32 fold(uint4 v) { return v.x ^ v.y ^ v.z ^ v.w; }

K fill(uint4* dst) { dst[gid()] = {gid(), 1, 2, 3}; }

K copy(const uint4* src, uint4* dst) { dst[gid()] = src[gid()]; }

K add(const uint4* a, const uint4* b, uint4* dst) {
  uint4 x = a[gid()], y = b[gid()];
  dst[gid()] = {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
}

K increment(uint4* data) {
  uint4 v = data[gid()];
  data[gid()] = {v.x + 1, v.y + 1, v.z + 1, v.w + 1};
}

// It writes a quarter of what it reads.
K narrow(const uint4* src, u32* dst) { dst[gid()] = fold(src[gid()]); }

// Each thread has up to four loads under way, so the grid sets how hard DRAM is pressed.
K digest(const uint4* src, u32* out, u32 n) {
  u32 all = 0;
#pragma unroll 4
  for (u32 i = gid(); i < n; i += gridDim.x * blockDim.x) all ^= fold(src[i]);
  all = __reduce_xor_sync(~0u, all);
  if (threadIdx.x % 32 == 0) out[gid() / 32] = all;
}
