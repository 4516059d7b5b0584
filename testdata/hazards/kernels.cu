// Kernels that are right when `fault` is 0, and have one planted fault for each other value. The tests know a line by
// the comment that ends it.
// Built in this folder with CUDA 13.0: nvcc -ptx -lineinfo -arch=compute_90a kernels.cu
typedef unsigned u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void name(u32* src, u32* dst, u32 fault)
#define T threadIdx.x
#define B blockIdx.x

// Macros and not functions, so that each access has the line of its use.
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"((u32)__cvta_generic_to_shared(pointer))
#define INIT(barrier, count) PTX("mbarrier.init.shared.b64 [%0], %1;", SHARED(barrier), "n"(count))
#define ARRIVE(barrier) PTX("mbarrier.arrive.shared.b64 _, [%0];", SHARED(barrier))
#define EXPECT(barrier, bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", SHARED(barrier), "r"(bytes))
#define WAIT(barrier, parity) \
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", SHARED(barrier), "r"(parity))
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4;", SHARED(to), "l"(from))
#define BULK_LOAD(to, from, barrier) \
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];", SHARED(to), "l"(from), SHARED(barrier))
#define BULK_STORE(to, from) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;", "l"(to), SHARED(from))
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;")

KERNEL(one_value) {
  if (src[B * 64 + T] & 1) dst[0] = 1;  // set flag
  if (T == 0) dst[8 + (fault ? B / 2 : B)] = src[B];  // store result
}

KERNEL(volatile_sum) {
  __shared__ volatile u32 sums[128];
  sums[T] = src[T];
  __syncthreads();
#pragma unroll 1
  for (u32 half = 64; half; half /= 2) {
    if (T < half) sums[T] += sums[T + half];  // add halves
    if (half > 32 && !fault) __syncthreads();
  }
  if (T == 0) dst[B] = sums[0];
}

KERNEL(swap_loop) {
  u32 seen = dst[0], guess;
  do {
    guess = seen;
    seen = atomicCAS(dst, guess, max(guess, src[B * 64 + T]));  // swap
  } while (seen != guess);
  if (fault) dst[64 + B * 64 + T] = __ldg(dst);  // read maximum
}

KERNEL(early_return) {
  __shared__ u32 tile[128];
  tile[T] = src[T];  // fill before return
  if (T >= 40) return;
  if (!fault) __syncthreads();
  dst[B * 40 + T] = tile[127 - T];  // read after return
}

// As in Triton's reductions, every warp runs the second step, and only the first keeps its result.
KERNEL(spare_warps) {
  __shared__ u32 sums[4];
  if (T % 32 == 0) sums[T / 32] = src[T];
  __syncthreads();
  u32 sum = sums[T % 4];  // read sums
  sum += __shfl_xor_sync(~0u, sum, 1);
  sum += __shfl_xor_sync(~0u, sum, 2);
  __syncwarp();
  if (T == 0) sums[0] = sum;  // store sum
  if (fault && T == 32) dst[64 + B] = sum;
  __syncthreads();
  if (T == 64) dst[B] = sums[0];
}

// As in Triton with a tile smaller than the block, every thread loads an element, and only its owner stores it.
KERNEL(spare_lanes) {
  u32 *element = dst + B * 16 + T % 16, value;
  asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(element));  // read element
  if (T < 16) *element = value + 1;  // store element
  if (fault && T == 16) src[B] = value;
}

__device__ u32 blocks_done, partial[4];

KERNEL(last_block) {
  __shared__ u32 tile[64];
  __shared__ bool is_last;
  tile[T] = src[B * 64 + T];  // fill beside fence
  if (fault != 4) __syncthreads();
  if (T == 0) {
    if (fault == 3) __threadfence();
    partial[B] = tile[63];  // store partial
    if (fault == 0 || fault == 4) __threadfence();
    if (fault == 2) __threadfence_block();
    is_last = atomicAdd(&blocks_done, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && T < 4) dst[T] = partial[T];  // read partials
}

// One thread of each warp takes the lock, so it orders both the warps of a block and the blocks.
KERNEL(lock) {
  if (T % 32) return;
  while (atomicCAS(dst + 32, 0, 1)) {}
  __threadfence();
  if (fault) atomicExch(dst + 32, 0);
  dst[0] += src[T];  // add under lock
  __threadfence();
  if (!fault) atomicExch(dst + 32, 0);
}

// The reader is the first warp, so it has to wait.
KERNEL(handoff) {
  __shared__ u32 message[32], ready;
  if (T == 0) ready = 0;
  __syncthreads();
  if (T >= 32) {
    message[T - 32] = src[T];  // write message
    __syncwarp();
    if (T == 32 && fault) PTX("st.relaxed.cta.shared.u32 [%0], 1;", SHARED(&ready));
    if (T == 32 && !fault) PTX("st.release.cta.shared.u32 [%0], 1;", SHARED(&ready));
  } else {
    u32 seen;
    do asm volatile("ld.acquire.cta.shared.u32 %0, [%1];" : "=r"(seen) : SHARED(&ready) : "memory");
    while (!seen);
    dst[B * 32 + T] = message[31 - T];  // read message
  }
}

KERNEL(named_barrier) {
  __shared__ u32 tile[32];
  if (T >= 32) {
    tile[T - 32] = src[T];  // produce
    PTX("bar.arrive 1, 64;");
  } else {
    if (fault) PTX("bar.arrive 1, 64;"); else PTX("bar.sync 1, 64;");
    dst[B * 32 + T] = tile[T];  // consume
  }
}

KERNEL(grid_barrier) {
  dst[64 + B * 64 + T] = src[T];  // write own part
  __syncthreads();
  if (T == 0) {
    __threadfence();
    atomicAdd(dst, 1);
    while (!fault && *(volatile u32*)dst < gridDim.x) {}
    __threadfence();
  }
  __syncthreads();
  dst[512 + B * 64 + T] = dst[64 + (B + 1) % gridDim.x * 64 + T];  // read next part
}

KERNEL(copies) {
  __shared__ u32 stages[2][64];
  u32 sum = 0;
#pragma unroll 1
  for (u32 step = 0; step <= 4; step++) {
    if (step < 4) COPY(&stages[step % 2][T], src + step * 64 + T);  // copy stage
    PTX("cp.async.commit_group;");
    if (step == 0) continue;
    if (fault == 2) PTX("cp.async.wait_group 2;");
    else if (fault != 1) PTX("cp.async.wait_group 1;");
    if (fault != 3) __syncthreads();
    sum += stages[(step - 1) % 2][T ^ 1];  // read copied
    if (fault != 4) __syncthreads();
  }
  dst[B * 64 + T] = sum;
}

KERNEL(copies_to_barrier) {
  __shared__ u32 tile[64];
  __shared__ u64 full;
  if (T == 0) INIT(&full, 64);
  __syncthreads();
  COPY(tile + T, src + T);  // copy tile
  if (fault) ARRIVE(&full); else PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", SHARED(&full));
  WAIT(&full, 0);
  dst[B * 64 + T] = tile[63 - T];  // read tile
}

// One thread loads two stages in turn, and two warps read them.
KERNEL(bulk_loads) {
  __shared__ __align__(16) u32 stages[2][64];
  __shared__ u64 full[2], empty[2];
  if (T < 2) INIT(full + T, 1);
  if (T < 2) INIT(empty + T, 64);
  __syncthreads();
  u32 sum = 0;
#pragma unroll 1
  for (u32 step = 0; step < 6; step++) {
    u32 stage = step % 2, parity = step / 2 % 2;
    if (T == 64) {
      WAIT(empty + stage, parity ^ (fault != 3));  // wait for empty
      EXPECT(full + stage, fault == 4 ? 512 : 256);
      BULK_LOAD(stages[stage], src + step * 64, full + stage);  // load stage
    } else if (T < 64) {
      if (fault != 1) WAIT(full + stage, parity);  // wait for full
      if (fault == 2) ARRIVE(empty + stage);
      sum += stages[stage][T];  // read stage
      if (fault == 1) WAIT(full + stage, parity);
      if (fault != 2) ARRIVE(empty + stage);
    }
  }
  if (T < 64) dst[B * 64 + T] = sum;
}

KERNEL(bulk_stores) {
  __shared__ __align__(16) u32 tile[64];
#pragma unroll 1
  for (u32 step = 0; step < 2; step++) {
    tile[T] = src[step * 64 + T];  // fill to store
    if (fault < 2) PTX("fence.proxy.async.shared::cta;");
    if (fault == 3) PTX("fence.proxy.async.global;");
    __syncthreads();
    if (T == 0) {
      BULK_STORE(dst + (2 * B + step) * 64, tile);  // store tile
      PTX("cp.async.bulk.commit_group;");
      if (fault != 1) PTX("cp.async.bulk.wait_group.read 0;");
    }
    __syncthreads();
  }
}

// A is 64 by 16 halves, and B is its first 8 rows.
#define MULTIPLY(tile) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;" \
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) \
               : "l"((u32)__cvta_generic_to_shared(tile) >> 4 | 128 / 16 << 16 | (u64)(256 / 16) << 32) : "memory")

KERNEL(products) {
  __shared__ __align__(128) uint4 operands[128];
  float a = 0, b = 0, c = 0, d = 0;
#pragma unroll 1
  for (u32 step = 0; step < 2; step++) {
    operands[T] = make_uint4(src[T] & 0x3c003c00, 0, 0, step);  // fill operands
    if (fault != 2) PTX("fence.proxy.async;");
    __syncthreads();
    PTX("wgmma.fence.sync.aligned;");
    MULTIPLY(operands);  // multiply
    PTX("wgmma.commit_group.sync.aligned;");
    if (fault != 1) PTX("wgmma.wait_group.sync.aligned 0;");
    __syncthreads();
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(a), "+f"(b), "+f"(c), "+f"(d)::"memory");
  dst[B * 128 + T] = a + b + c + d;
}

// One thread frees the stage for its whole warpgroup, as CUTLASS has it.
KERNEL(staged_products) {
  __shared__ __align__(128) uint4 operands[128];
  __shared__ u64 full, empty;
  if (T == 0) INIT(&full, 1);
  if (T == 0) INIT(&empty, 1);
  __syncthreads();
  float a = 0, b = 0, c = 0, d = 0;
#pragma unroll 1
  for (u32 step = 0; step < 8; step++) {
    if (T == 128) {
      WAIT(&empty, step % 2 ^ 1);
      EXPECT(&full, 2048);
      for (u32 part = 0; part < 8; part++) BULK_LOAD(operands + 16 * part, src + 64 * part, &full);  // load operands
    } else if (T < 128) {
      WAIT(&full, step % 2);
      // The other warps fall behind.
      if (T >= 32) PTX("bar.sync 1, 96;");
      PTX("wgmma.fence.sync.aligned;");
      MULTIPLY(operands);  // multiply stage
      PTX("wgmma.commit_group.sync.aligned;");
      if (fault) PTX("bar.sync 2, 128;");
      if (fault && T == 0) ARRIVE(&empty);
      PTX("wgmma.wait_group.sync.aligned 0;");
      if (!fault && T == 0) ARRIVE(&empty);
    }
  }
  if (T < 128) dst[B * 128 + T] = a + b + c + d;
}

KERNEL(remote_stores) {
  __shared__ u32 tile[64];
  __shared__ u64 full;
  if (T == 0) INIT(&full, 1);
  if (T == 0) EXPECT(&full, 256);
  CLUSTER_SYNC();
  u32 other, barrier;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : SHARED(tile + T), "r"(B % 2 ^ 1));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(barrier) : SHARED(&full), "r"(B % 2 ^ 1));
  PTX("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];", "r"(other), "r"(src[T]), "r"(barrier));  // send
  if (fault) CLUSTER_SYNC(); else WAIT(&full, 0);
  dst[B * 64 + T] = tile[63 - T];  // read sent
  WAIT(&full, 0);
}

KERNEL(neighbours) {
  __shared__ u32 tile[64];
  tile[T] = src[B * 64 + T];  // fill own
  if (fault != 1) CLUSTER_SYNC();
  u32 other, value;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : SHARED(tile + T), "r"(B % 2 ^ 1));
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(value) : "r"(other) : "memory");  // read neighbour
  if (fault != 2) CLUSTER_SYNC();
  dst[B * 64 + T] = value;
}
