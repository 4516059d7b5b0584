// Experiments on what eviction hints and strided data do to the lines that L2 keeps for a later launch, and on long
// bursts of scattered loads in L1. Built in this folder with CUDA 13.0: nvcc -ptx -arch=sm_90 -O3 kernels.cu
#define K extern "C" __global__ void
typedef unsigned u32;

enum { NONE, PLAIN, FIRST, LAST, BOTH_FIRST, BOTH_LAST, STREAMING };
#define POLICY(priority) "{ .reg .b64 policy; createpolicy.fractional.L2::" priority ".b64 policy, 1.0; "
#define LOAD(op, end) asm volatile(op ".v4.u32 {%0, %1, %2, %3}, [%4]" end : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p)); break
#define STORE(op, end) asm volatile(op ".v4.u32 [%1], {%0, %0, %0, %0}" end : : "r"(v), "l"(p)); break

// The first three pass L1 by, so that L2 sees every load.
static __device__ __forceinline__ u32 load(const uint4* p, u32 hint) {
  uint4 v = {};
  switch (hint) {
    case PLAIN: LOAD("ld.global.cg", ";");
    case FIRST: LOAD(POLICY("evict_first") "ld.global.cg.L2::cache_hint", ", policy; }");
    case LAST: LOAD(POLICY("evict_last") "ld.global.cg.L2::cache_hint", ", policy; }");
    case BOTH_FIRST: LOAD(POLICY("evict_first") "ld.global.L1::evict_first.L2::cache_hint", ", policy; }");
    case BOTH_LAST: LOAD(POLICY("evict_last") "ld.global.L1::evict_last.L2::cache_hint", ", policy; }");
    case STREAMING: LOAD("ld.global.cs", ";");
  }
  return v.x | v.y | v.z | v.w;
}
static __device__ __forceinline__ void store(uint4* p, u32 v, u32 hint) {
  switch (hint) {
    case PLAIN: STORE("st.global", ";");
    case FIRST: STORE(POLICY("evict_first") "st.global.L2::cache_hint", ", policy; }");
    case LAST: STORE(POLICY("evict_last") "st.global.L2::cache_hint", ", policy; }");
  }
}

// A block reads 16 KiB of `x` twice, of which `used` words in every `pitch` count, and writes 16 KiB of `y`. So many
// `sharers` write a part of each line.
K passes(const uint4* x, uint4* y, u32 used, u32 pitch, u32 once, u32 again, u32 stored, u32 sharers) {
  u32 sum = 0, part = 8 / sharers;
#pragma unroll 1
  for (u32 k = 0; k < 8; k++) {
    u32 i = blockIdx.x * 1024 + k % 4 * 256 + threadIdx.x;
    sum |= load(x + i / used * pitch + i % used, k < 4 ? once : again);
    if (k == 3) sum |= __syncthreads_or(sum);
  }
#pragma unroll 1
  for (u32 i = threadIdx.x; i < 1024; i += 256)
    store(y + blockIdx.x / sharers * sharers * 1024 + i / part * 8 + blockIdx.x % sharers * part + i % part, sum, stored);
  if (sum == 1) y[0].x = sum;
}

// Each lane sums 64 words of a run of 127 that goes down the columns of a matrix, `U` at a time. So the lanes that
// share a sector come to it at different times.
template <bool LAST_HINT, int U>
static __device__ __forceinline__ void runs(const u32* x, u32* y, u32 rows, u32 pitch) {
  u32 first = (blockIdx.x * 32 + threadIdx.x % 32) * 127 + threadIdx.x / 32, sum = 0;
#pragma unroll 1
  for (u32 done = 0; done < 64; done += U) {
    u32 v[U];
#pragma unroll
    for (int k = 0; k < U; k++) {
      u32 word = first + 2 * (done + k);
      const u32* p = x + word / (rows * pitch) * (rows * pitch) + word % rows * pitch + word / rows % pitch;
      if (LAST_HINT) asm volatile(POLICY("evict_last") "ld.global.L1::evict_last.L2::cache_hint.u32 %0, [%1], policy; }" : "=r"(v[k]) : "l"(p));
      else asm volatile("ld.global.u32 %0, [%1];" : "=r"(v[k]) : "l"(p));
    }
#pragma unroll
    for (int k = 0; k < U; k++) sum += v[k];
#pragma unroll
    for (int k = 0; k < U; k++) sum ^= v[k] * sum;
  }
  if (sum == 1) y[0] = sum;
}
#define RUNS(name, LAST_HINT, U, ROWS, PITCH) \
  K name##_##ROWS##x##PITCH(const u32* x, u32* y) { runs<LAST_HINT, U>(x, y, ROWS, PITCH); }
RUNS(plain_4, false, 4, 196, 128)
RUNS(plain_4, false, 4, 784, 128)
RUNS(plain_64, false, 64, 196, 128)
RUNS(last_64, true, 64, 784, 128)
