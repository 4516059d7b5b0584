// Experiments on blocks that share DRAM's pieces: whether they keep step, so that the second still finds a line in L2.
// Built in this folder with CUDA 13.0: nvcc -ptx -arch=sm_90 -O3 kernels.cu
#define K extern "C" __global__ void
typedef unsigned u32;

template <bool FIRST>
static __device__ __forceinline__ uint2 load(const uint2* at) {
  if (!FIRST) return *at;
  uint2 v;
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm("ld.global.L1::evict_first.L2::cache_hint.v2.u32 {%0, %1}, [%2], %3;" : "=r"(v.x), "=r"(v.y) : "l"(at), "l"(policy));
  return v;
}

// Each block goes down a strip of a matrix, `lanes` words of 8 bytes wide. The blocks that share a line are `apart` in the
// grid. Each word takes `work` dependent steps, and is copied if `stores` is set.
template <bool FIRST, int U>
static __device__ __forceinline__ void strips(const uint2* src, uint2* dst, u32 rows, u32 lanes, u32 apart, u32 work, u32 stores) {
  const u32 pitch = 192, sharers = 16 / lanes, group = apart * sharers;
  u32 strip = blockIdx.x / group * group + blockIdx.x % apart * sharers + blockIdx.x / apart % sharers;
  u32 first = strip * lanes / pitch * rows * pitch + strip * lanes % pitch + threadIdx.x % lanes, step = blockDim.x / lanes, sum = 0;
#pragma unroll 1
  for (u32 row = threadIdx.x / lanes; row < rows; row += U * step) {
    uint2 v[U];
#pragma unroll
    for (int k = 0; k < U; k++) v[k] = load<FIRST>(src + first + (row + k * step) * pitch);
#pragma unroll
    for (int k = 0; k < U; k++) {
      sum += v[k].x + v[k].y;
      if (stores) dst[first + (row + k * step) * pitch] = v[k];
    }
#pragma unroll 8
    for (u32 k = 0; k < U * work; k++) sum = sum * sum + k;
  }
  if (sum == 0x9E3779B9) dst[first].x = sum;
}
#define STRIPS(name, FIRST, U) \
  K name(const uint2* src, uint2* dst, u32 rows, u32 lanes, u32 apart, u32 work, u32 stores) { \
    strips<FIRST, U>(src, dst, rows, lanes, apart, work, stores); \
  }
STRIPS(plain_1, false, 1)
STRIPS(first_1, true, 1)
STRIPS(first_4, true, 4)
