// Kernels whose machine code counts otherwise than their PTX, each for a reason that a doubt must cover.
// Built in this folder with CUDA 13.0: nvcc -ptx -arch=sm_90 -O3 kernels.cu
#define K extern "C" __global__ void
typedef unsigned u32;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }

// In assembly, so that the front end leaves the load where it is written.
static __device__ __forceinline__ u32 load(const u32* from) {
  u32 value;
  asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(from));
  return value;
}

K unused_load(const u32* a, const u32* b, u32* out) {
  load(b + gid());
  out[gid()] = a[gid()];
}

K sunk_load(const u32* a, const u32* b, u32* out) {
  u32 key = a[gid()], late = load(b + gid());
  if (key % 64 == 0) out[gid()] = 1000000 / (late | 1);
}

// A loop that only ptxas can unroll.
K uneven_loop(const u32* a, const u32* b, u32* out) {
  u32 sum = 0, count = a[gid()] % 13 + 1;
  asm volatile(
      "{ .reg .u32 v; .reg .u64 p; .reg .pred q; mov.u64 p, %2;\n"
      "again: ld.global.u32 v, [p]; add.u32 %0, %0, v; add.u64 p, p, 4096; sub.u32 %1, %1, 1;\n"
      "setp.ne.u32 q, %1, 0; @q bra again; }"
      : "+r"(sum), "+r"(count) : "l"(b + gid()));
  out[gid()] = sum;
}

// Each lane walks along a row of the tile, which unrolling turns into wide loads.
K shared_walk(const u32* a, const u32* b, u32* out) {
  __shared__ __align__(16) u32 tile[256];
  tile[threadIdx.x] = a[gid()];
  __syncthreads();
  u32 sum = 0;
  asm volatile(
      "{ .reg .u32 v, p, k; .reg .pred q; mov.u32 p, %1; mov.u32 k, 0;\n"
      "again: ld.shared.u32 v, [p]; mad.lo.u32 %0, %0, 3, v; add.u32 p, p, 4; add.u32 k, k, 1;\n"
      "setp.ne.u32 q, k, 64; @q bra again; }"
      : "+r"(sum) : "r"((u32)__cvta_generic_to_shared(tile)) : "memory");
  out[gid()] = sum;
}

K float_bins(const u32* a, const u32* b, u32* out) {
  __shared__ float bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(bins + a[gid()] % (b[blockIdx.x] % 256 + 1), 1.0f);
  __syncthreads();
  out[gid()] = bins[threadIdx.x];
}

K one_long_bin(const u32* a, const u32* b, u32* out) {
  __shared__ unsigned long long total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, (unsigned long long)a[gid()]);
  __syncthreads();
  out[gid()] = total >> 8;
}

// More values alive at once than the launch bounds leave registers for.
extern "C" __global__ void __launch_bounds__(256, 8) few_spills(const u32* a, const u32* b, u32* out) {
  u32 values[40], sum = 0;
#pragma unroll
  for (u32 k = 0; k < 40; k++) values[k] = a[gid() + k * 256] * (k + 3);
#pragma unroll 1
  for (u32 round = 0; round < 2 + b[0] % 2; round++) {
#pragma unroll
    for (u32 k = 0; k < 40; k++) sum = sum * 5 + (values[k] ^= sum >> 3);
  }
  out[gid()] = sum;
}

// Each block waits for the one before it.
K chained_blocks(const u32* a, u32* flags, u32* out) {
  u32 value = a[gid()];
  if (threadIdx.x == 0) {
    while (blockIdx.x > 0 && *(volatile u32*)(flags + blockIdx.x - 1) == 0) {}
    *(volatile u32*)(flags + blockIdx.x) = 1;
  }
  __syncthreads();
  out[gid()] = value;
}

// The slots that a warp gets, and so the sectors that it stores to, depend on which warps came first.
K compaction(const u32* a, u32* count, u32* out) {
  for (u32 i = gid(); i < 4 * gridDim.x * blockDim.x; i += gridDim.x * blockDim.x) {
    if (a[i] % 4 == 0) {
      u32 slot = atomicAdd(count, 1);
      if (slot < 2 * gridDim.x * blockDim.x) out[slot] = 1;
    }
  }
}

// Warps take rows from a counter until none is left. No trip is spent waiting.
K work_queue(const u32* a, u32* next, u32* out) {
  for (u32 lane = threadIdx.x % 32;;) {
    u32 row = __shfl_sync(~0u, lane == 0 ? atomicAdd(next, 1) : 0, 0);
    if (row >= gridDim.x * blockDim.x / 8) return;
    out[row * 32 + lane] = a[row * 32 + lane] + 1;
  }
}

// The loop ends on a flag, which is set only once the lock was free.
K flagged_lock(const u32* a, u32* lock, volatile u32* out) {
  if (threadIdx.x != 0) return;
  for (u32 left = 2; left > 0;) {
    if (atomicCAS(lock, 0, 1) == 0) {
      out[0] += a[blockIdx.x];
      left--;
      __threadfence();
      atomicExch(lock, 0);
    }
  }
}

// Each thread sums its column through a ring of four stages. Four steps ahead, a copy overwrites one that is under way.
template <int AHEAD, bool PAST_L1> static __device__ __forceinline__ void ring(const uint4* a, u32* out) {
  __shared__ uint4 stages[4][128];
  u32 sum = 0;
#pragma unroll 1
  for (int step = -AHEAD; step < 64; step++) {
    u32 to = __cvta_generic_to_shared(&stages[(step + AHEAD) % 4][threadIdx.x]);
    const uint4* from = a + (blockIdx.x % 8 * 72 + step + AHEAD) * 128 + threadIdx.x;
    if (PAST_L1) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
    else asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(AHEAD) : "memory");
    if (step >= 0) sum += stages[step % 4][threadIdx.x].x;
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[gid()] = sum;
}

K ring_in_order(const uint4* a, u32* out) { ring<3, true>(a, out); }
K ring_overrun(const uint4* a, u32* out) { ring<4, true>(a, out); }
K ring_overrun_in_l1(const uint4* a, u32* out) { ring<4, false>(a, out); }

// Each thread raises eight maxima. The lanes whose swap fails go round again, and the others do not wait for them.
template <bool GATHERS> static __device__ __forceinline__ void maxima(const u32* a, u32* largest) {
#pragma unroll
  for (u32 step = 0; step < 8; step++) {
    u32 i = (blockIdx.x * 8 + step) * blockDim.x + threadIdx.x, value = a[i], *to = largest + i / 512 * 32 + i % 32;
    for (u32 seen = *to, old; (old = atomicCAS(to, seen, max(seen, value))) != seen;) seen = old;
    if (GATHERS) __syncwarp();
  }
}

K retried_maxima(const u32* a, u32* largest) { maxima<false>(a, largest); }
K gathered_maxima(const u32* a, u32* largest) { maxima<true>(a, largest); }
