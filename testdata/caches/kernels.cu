// Experiments on the caches, one mechanism to a kernel. Built with: nvcc -ptx -arch=sm_90 -O3 (CUDA 13.0).
#define K extern "C" __global__ void
typedef unsigned u32;
typedef unsigned long long u64;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ u32 fold(uint4 v) { return v.x | v.y | v.z | v.w; }

#define POLICY(priority) "{ .reg .b64 policy; createpolicy.fractional.L2::" priority ".b64 policy, 1.0; "
#define LOAD(op, end) asm volatile(op ".v4.u32 {%0, %1, %2, %3}, [%4]" end : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p)); break
#define STORE(op, end) asm volatile(op ".v4.u32 [%4], {%0, %1, %2, %3}" end : : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(p)); break

static __device__ __forceinline__ uint4 load(const uint4* p, u32 hint) {
  uint4 v;
  switch (hint) {
    case 1: LOAD("ld.global.cg", ";");
    case 2: LOAD("ld.global.cs", ";");
    case 3: LOAD("ld.global.lu", ";");
    case 4: LOAD("ld.global.nc.L1::no_allocate", ";");
    case 5: LOAD("ld.global.L1::evict_first", ";");
    case 6: LOAD("ld.global.L1::evict_last", ";");
    case 7: LOAD(POLICY("evict_first") "ld.global.L2::cache_hint", ", policy; }");
    case 8: LOAD(POLICY("evict_last") "ld.global.L2::cache_hint", ", policy; }");
    case 9: LOAD("ld.relaxed.sys.global", ";");
    case 10: LOAD("ld.relaxed.cta.global", ";");
    case 11: LOAD("ld.global.nc", ";");
    case 12: LOAD("ld.global.L1::evict_unchanged", ";");
    case 13: LOAD(POLICY("evict_unchanged") "ld.global.L2::cache_hint", ", policy; }");
    default: LOAD("ld.global", ";");
  }
  return v;
}
static __device__ __forceinline__ void store(uint4* p, uint4 v, u32 hint) {
  switch (hint) {
    case 1: STORE("st.global.cg", ";");
    case 2: STORE("st.global.cs", ";");
    case 4: STORE("st.global.L1::no_allocate", ";");
    case 7: STORE(POLICY("evict_first") "st.global.L2::cache_hint", ", policy; }");
    case 8: STORE(POLICY("evict_last") "st.global.L2::cache_hint", ", policy; }");
    case 9: STORE("st.global.wt", ";");
    default: STORE("st.global", ";");
  }
}

// The grid goes round a table of `pieces` blocks, and each block also reads and writes new data.
K revisit(const uint4* table, const uint4* src, uint4* dst, u32 pieces, u32 hint, u32 reads, u32 read_hint, u32 writes, u32 write_hint) {
  u32 sum = pieces ? fold(load(table + blockIdx.x % pieces * 256 + threadIdx.x, hint)) : 0;
#pragma unroll 1
  for (u32 k = 0; k < reads; k++) sum |= fold(load(src + (blockIdx.x * reads + k) * 256 + threadIdx.x, read_hint));
#pragma unroll 1
  for (u32 k = 0; k < writes; k++) store(dst + (blockIdx.x * writes + k) * 256 + threadIdx.x, make_uint4(sum, k, 0, 0), write_hint);
  if (threadIdx.x == 0 && blockIdx.x == 0 || sum == 1) dst[0].x = sum;
}

// One block to an SM goes round a table of its own. With `fences`, there is one after each round.
K own_table(const uint4* table, const uint4* src, uint4* dst, u32 steps, u32 hint, u32 reads, u32 read_hint, u32 writes, u32 write_hint, u32 fences) {
  u32 sum = 0;
#pragma unroll 1
  for (u32 round = 0; round < 4; round++) {
#pragma unroll 1
    for (u32 step = 0; step < steps; step++) {
      u32 own = (blockIdx.x * steps + step) * 1024 + threadIdx.x, fresh = round * gridDim.x * steps * 1024 + own;
      sum |= fold(load(table + own, hint));
      if (reads) sum |= fold(load(src + fresh, read_hint));
      if (writes) store(dst + fresh, make_uint4(sum, 0, 0, 0), write_hint);
    }
    if (fences == 1) __threadfence_block();
    if (fences == 2) __threadfence();
    __syncthreads();
  }
  if (sum == 1) dst[0].x = sum;
}

// One word from every `stride`, with a hint to fetch more; `next` words further on, a plain load follows.
#define WORD(op) asm volatile(op ".u32 %0, [%1];" : "=r"(v) : "l"(p)); break
K fetch_size(const u32* src, u32* dst, u32 stride, u32 first, u32 hint, u32 before, u32 next) {
  const u32* p = src + u64(gid()) * stride + first;
  u32 v = 0;
  if (before) p += __ldcg(p);
  switch (hint) {
    case 1: WORD("ld.global.L2::64B");
    case 2: WORD("ld.global.L2::128B");
    case 3: WORD("ld.global.L2::256B");
    case 4: asm volatile("prefetch.global.L2 [%0];" : : "l"(p)); break;
    case 5: asm volatile("prefetch.global.L1 [%0];" : : "l"(p)); break;
    case 6: WORD("ld.global.cg.L2::256B");
    case 7: WORD("ld.global.cs.L2::128B");
    default: WORD("ld.global");
  }
  if (next) {
    __nanosleep(2000);
    v += p[v + next - 1];
  }
  dst[gid()] = v;
}

// A block reads its row twice. In the second pass it writes nothing, another row, or the same one.
template <u32 First, u32 Second> static __device__ __forceinline__ void two_passes(uint4* x, uint4* y, u32 width, u32 mode) {
  uint4 *row = x + u64(blockIdx.x) * width, *out = mode == 2 ? row : y + u64(blockIdx.x) * width;
  u32 sum = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) sum |= fold(load(row + i, First));
  sum = __syncthreads_or(sum);
  if (mode) {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) { uint4 v = load(row + i, Second); v.x += sum; out[i] = v; }
  } else {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) sum |= fold(load(row + i, Second));
    if (sum == 7) y[0].x = sum;
  }
}
K __launch_bounds__(1024, 2) rows_plain(uint4* x, uint4* y, u32 width, u32 mode) { two_passes<0, 0>(x, y, width, mode); }
K __launch_bounds__(1024, 2) rows_cg(uint4* x, uint4* y, u32 width, u32 mode) { two_passes<1, 1>(x, y, width, mode); }
K __launch_bounds__(1024, 2) rows_then_cs(uint4* x, uint4* y, u32 width, u32 mode) { two_passes<0, 2>(x, y, width, mode); }
K __launch_bounds__(1024, 2) rows_last_first(uint4* x, uint4* y, u32 width, u32 mode) { two_passes<8, 7>(x, y, width, mode); }

// A group of `team` threads reads its row `passes` times, and writes another in the last.
template <bool Streams> static __device__ __forceinline__ void normalise(const float* x, float* y, u32 width, u32 team, u32 passes) {
  u64 first = u64(gid() / team) * width;
  float sum = 0;
  for (u32 pass = 1; pass < passes; pass++) {
    float mean = sum;
    for (u32 i = threadIdx.x % team; i < width; i += team) sum += x[first + i] - mean;
    for (u32 d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
    if (team > 32) sum += __syncthreads_count(sum > 0);
  }
  for (u32 i = threadIdx.x % team; i < width; i += team)
    if (Streams) __stcs(y + first + i, __ldcs(x + first + i) * sum); else y[first + i] = x[first + i] * sum;
}
K norm_plain(const float* __restrict__ x, float* __restrict__ y, u32 width, u32 team, u32 passes) { normalise<false>(x, y, width, team, passes); }
K norm_cs(const float* __restrict__ x, float* __restrict__ y, u32 width, u32 team, u32 passes) { normalise<true>(x, y, width, team, passes); }

// Products with tiles of T x T, of which each thread has R x R.
template <int T, int R, int D> static __device__ __forceinline__ void product(const float* a, const float* b, float* c, int n, int depth) {
  constexpr int SIDE = T / R, THREADS = SIDE * SIDE;
  __shared__ float ta[T][D], tb[D][T];
  int t = threadIdx.x, top = blockIdx.y * T, left = blockIdx.x * T;
  float sums[R][R] = {};
  for (int s = 0; s < depth; s += D) {
    for (int i = 0; i < T * D / THREADS; i++) {
      int e = t + i * THREADS;
      ta[e / D][e % D] = a[(top + e / D) * depth + s + e % D];
      tb[e / T][e % T] = b[(s + e / T) * n + left + e % T];
    }
    __syncthreads();
    for (int k = 0; k < D; k++)
      for (int i = 0; i < R; i++)
        for (int j = 0; j < R; j++) sums[i][j] += ta[t / SIDE + i * SIDE][k] * tb[k][t % SIDE + j * SIDE];
    __syncthreads();
  }
  for (int i = 0; i < R; i++)
    for (int j = 0; j < R; j++) c[(top + t / SIDE + i * SIDE) * n + left + t % SIDE + j * SIDE] = sums[i][j];
}
K __launch_bounds__(256) product_128(const float* a, const float* b, float* c, int n, int depth) { product<128, 8, 16>(a, b, c, n, depth); }
K __launch_bounds__(256) product_64(const float* a, const float* b, float* c, int n, int depth) { product<64, 4, 16>(a, b, c, n, depth); }
K __launch_bounds__(1024) product_32(const float* a, const float* b, float* c, int n, int depth) { product<32, 1, 32>(a, b, c, n, depth); }
K __launch_bounds__(256) product_16(const float* a, const float* b, float* c, int n, int depth) { product<16, 1, 16>(a, b, c, n, depth); }
K product_plain(const float* a, const float* b, float* c, int n, int depth) {
  int x = gid(), y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < depth; k++) sum += a[y * depth + k] * b[k * n + x];
  c[y * n + x] = sum;
}

// Each thread writes N elements side by side, `pitch` elements from the next thread's. Between two stores it does
// nothing (0), a load that the next one waits for (1), or so many additions.
template <typename T, int N> static __device__ __forceinline__ void fields(const T* src, T* dst, u32 pitch, u32 between) {
  T* p = dst + u64(gid()) * pitch;
  T v = src[gid()];
  if (between == 0) {
    for (int i = 0; i < N; i++) p[i] = v;
  } else if (between == 1) {
    for (int i = 0; i < N; i++) p[i] = src[u64(i) * gridDim.x * blockDim.x + gid()];
  } else {
    u32 h = gid();
    for (int i = 0; i < N; i++) {
#pragma unroll 1
      for (u32 k = 0; k < between; k++) h = h * h + k;
      p[i + (h == 1 && between == ~0u)] = v;
    }
  }
}
#define FIELDS(T, W, N) K fields_##W##x##N(const T* src, T* dst, u32 pitch, u32 between) { fields<T, N>(src, dst, pitch, between); }
FIELDS(unsigned char, 1, 3) FIELDS(unsigned char, 1, 4) FIELDS(unsigned short, 2, 2) FIELDS(unsigned short, 2, 8)
FIELDS(u32, 4, 2) FIELDS(u32, 4, 3) FIELDS(u32, 4, 4) FIELDS(u32, 4, 6) FIELDS(u32, 4, 8) FIELDS(u32, 4, 16)
FIELDS(uint2, 8, 2) FIELDS(uint2, 8, 3) FIELDS(uint2, 8, 4) FIELDS(uint4, 16, 2) FIELDS(uint4, 16, 4)

// Two arrays of pairs, written in turn.
K two_outputs(const u32* src, u32* a, u32* b) {
  u32 i = gid(), v = src[i];
  a[2 * i] = v, b[2 * i] = v, a[2 * i + 1] = v, b[2 * i + 1] = v;
}
// Neighbouring warps write neighbouring words.
K across_warps(const u32* src, u32* dst, u32 lanes, u32 waits) {
  u32 v = src[gid()], warps = blockDim.x / 32;
  if (waits) v += __syncthreads_count(v);
  if (threadIdx.x % 32 < lanes) dst[(blockIdx.x * lanes + threadIdx.x % 32) * warps + threadIdx.x / 32] = v;
}

// Each thread walks a run of its own, with U loads under way.
template <int U> static __device__ __forceinline__ void walk(const u32* src, u32* dst, u32 run, u32 pitch) {
  u32 sum = 0;
#pragma unroll U
  for (u32 k = 0; k < run; k++) sum += src[u64(gid()) * pitch + k];
  dst[gid()] = sum;
}
K walk_1(const u32* src, u32* dst, u32 run, u32 pitch) { walk<1>(src, dst, run, pitch); }
K walk_4(const u32* src, u32* dst, u32 run, u32 pitch) { walk<4>(src, dst, run, pitch); }
K walk_16(const u32* src, u32* dst, u32 run, u32 pitch) { walk<16>(src, dst, run, pitch); }

K gather(const u32* ids, const u32* table, u32* dst, u32 each) {
  u32 sum = 0;
  for (u32 k = 0; k < each; k++) sum += table[ids[(blockIdx.x * each + k) * blockDim.x + threadIdx.x]];
  dst[gid()] = sum;
}
// A sparse product with `team` threads to a row. Its columns lie in a band that moves by `slope` with each row.
K sparse_product(const u32* columns, const float* __restrict__ values, const float* __restrict__ x, float* y, u32 length, u32 team, u32 slope) {
  u32 row = gid() / team;
  float sum = 0;
  for (u32 k = row * length + threadIdx.x % team; k < (row + 1) * length; k += team) sum += values[k] * x[row * slope + columns[k]];
  for (u32 d = team / 2; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x % team == 0) y[row] = sum;
}

template <int D, bool Conflicts> static __device__ __forceinline__ void big(const float* a, const float* b, float* c, int n, int depth) {
  __shared__ float ta[128][D], tb[D][128];
  int t = threadIdx.x, top = blockIdx.y * 128, left = blockIdx.x * 128;
  float sums[8][8] = {};
  auto at = [](int t, int i) { return Conflicts ? t * 8 + i : t + i * 16; };
  for (int s = 0; s < depth; s += D) {
    for (int i = 0; i < D / 2; i++) {
      int e = t + i * 256;
      ta[e / D][e % D] = a[(top + e / D) * depth + s + e % D];
      tb[e / 128][e % 128] = b[(s + e / 128) * n + left + e % 128];
    }
    __syncthreads();
    for (int k = 0; k < D; k++)
      for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++) sums[i][j] += ta[at(t / 16, i)][k] * tb[k][at(t % 16, j)];
    __syncthreads();
  }
  for (int i = 0; i < 8; i++)
    for (int j = 0; j < 8; j++) c[(top + at(t / 16, i)) * n + left + at(t % 16, j)] = sums[i][j];
}
#define BIG(D, C) K __launch_bounds__(256, 2) big_##D##_##C(const float* a, const float* b, float* c, int n, int depth) { big<D, C>(a, b, c, n, depth); }
BIG(4, 0) BIG(8, 0) BIG(16, 0) BIG(32, 0) BIG(4, 1) BIG(8, 1) BIG(16, 1) BIG(32, 1)
K __launch_bounds__(256) product_64_4(const float* a, const float* b, float* c, int n, int depth) { product<64, 4, 4>(a, b, c, n, depth); }
K __launch_bounds__(256) product_64_8(const float* a, const float* b, float* c, int n, int depth) { product<64, 4, 8>(a, b, c, n, depth); }
K __launch_bounds__(256) product_64_32(const float* a, const float* b, float* c, int n, int depth) { product<64, 4, 32>(a, b, c, n, depth); }
K __launch_bounds__(64) product_64_r8(const float* a, const float* b, float* c, int n, int depth) { product<64, 8, 8>(a, b, c, n, depth); }
K fetch_lines(const u32* src, u32* dst, u32 first, u32 lanes) {
  const u32* p = src + gid() / 32 * 256 + first + threadIdx.x % 32; u32 v = 0;
  if (threadIdx.x % 32 < lanes) asm volatile("ld.global.L2::256B.u32 %0, [%1];" : "=r"(v) : "l"(p));
  if (v) dst[0] = v;
}

// Each warp goes round `lines` lines of its own, storing a word to each, with so many additions between two stores.
K round_of_lines(u32* dst, u32 lines, u32 between) {
  u32 h = gid();
#pragma unroll 1
  for (u32 i = 0, line = 0; i < 2048; i++, line = line + 1 == lines ? 0 : line + 1) {
#pragma unroll 1
    for (u32 k = 0; k < between; k++) h = h * h + k;
    dst[(gid() / 32 * lines + line) * 32 + threadIdx.x % 32] = h;
  }
}
// Sums kept in global memory. Threads with the same x share one.
K running_sums(const float* a, const float* x, float* sums, u32 along, u32 across) {
  for (u32 k = 0; k < 1024; k++) sums[gid()] += a[gid() * across + k * along] * x[k];
}
// Each block stores one word, after reading so many from lines `pitch` words apart.
K word_per_block(const u32* src, u32* dst, u32 reads, u32 pitch) {
  u32 sum = 0;
  for (u32 k = 0; k < reads; k++) sum += src[(k * blockDim.x + threadIdx.x) * pitch + blockIdx.x];
  sum = __syncthreads_count(sum);
  if (threadIdx.x == 0) dst[blockIdx.x] = sum;
}
