// Each form of Hopper's instructions by itself. Inputs are small whole numbers, so every result is exact.
#include <cooperative_groups.h>
#include <cstdio>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <mma.h>

#include "hopper.cuh"

// A word of as many of `numbers` as fit, as `T`.
template <class T> __device__ __noinline__ u32 word(const int *numbers, int index) {
    union { u32 bits; T parts[4 / sizeof(T)]; } word = {};
    for (int i = 0; i < 4 / sizeof(T); i++) word.parts[i] = T(float(numbers[index * 4 + i]));
    return word.bits;
}

#define D2 "{%0,%1}"
#define D4 "{%0,%1,%2,%3}"
#define MMA(form, A, B, C, d, a, b) {                                                                           \
    u32 r[10];                                                                                                  \
    for (int i = 0; i < 10; i++) r[i] = (i < 4 ? word<C> : i < 8 ? word<A> : word<B>)(in, 32 * i + threadIdx.x); \
    asm volatile("mma.sync.aligned." form " " d ", " a ", " b ", " d ";"                                        \
        : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3])                                                        \
        : "r"(r[4]), "r"(r[5]), "r"(r[6]), "r"(r[7]), "r"(r[8]), "r"(r[9]));                                    \
    out[threadIdx.x] = {r[0], r[1], r[2], r[3]};                                                                \
    out += 32;                                                                                                  \
}

extern "C" __global__ void mma_forms(const int *in, uint4 *out) {
    using bf16 = __nv_bfloat16;
    using s8 = signed char;
    MMA("m16n8k16.row.col.f32.f16.f16.f32", half, half, float, D4, "{%4,%5,%6,%7}", "{%8,%9}")
    MMA("m16n8k8.row.col.f16.f16.f16.f16", half, half, half, D2, "{%4,%5}", "{%8}")
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", bf16, bf16, float, D4, "{%4,%5,%6,%7}", "{%8,%9}")
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", float, float, float, D4, "{%4,%5,%6,%7}", "{%8,%9}")
    MMA("m16n8k4.row.col.f32.tf32.tf32.f32", float, float, float, D4, "{%4,%5}", "{%8}")
    MMA("m16n8k32.row.col.s32.s8.u8.s32", s8, s8, int, D4, "{%4,%5,%6,%7}", "{%8,%9}")
    MMA("m8n8k16.row.col.satfinite.s32.u8.s8.s32", s8, s8, int, D2, "{%4}", "{%8}")
    MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", __nv_fp8_e4m3, __nv_fp8_e5m2, float, D4, "{%4,%5,%6,%7}", "{%8,%9}")
    double r[10];
    for (int i = 0; i < 10; i++) r[i] = in[32 * i + threadIdx.x];
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 " D4 ", {%4,%5,%6,%7}, {%8,%9}, " D4 ";"
        : "+d"(r[0]), "+d"(r[1]), "+d"(r[2]), "+d"(r[3]) : "d"(r[4]), "d"(r[5]), "d"(r[6]), "d"(r[7]), "d"(r[8]), "d"(r[9]));
    out[threadIdx.x] = {u32(int(r[0])), u32(int(r[1])), u32(int(r[2])), u32(int(r[3]))};
}

using namespace nvcuda::wmma;

template <int M, int N, int K, class T, class A, class B, class Stored, class Sum>
__device__ void one_wmma(const Stored *factors, Sum *sums, layout_t from, layout_t to) {
    fragment<matrix_a, M, N, K, T, A> a;
    fragment<matrix_b, M, N, K, T, B> b;
    fragment<accumulator, M, N, K, Sum> c;
    load_matrix_sync(a, factors, 32);
    load_matrix_sync(b, factors + 1024, 32);
    load_matrix_sync(c, sums, 32, from);
    mma_sync(c, a, b, c);
    __syncwarp();
    store_matrix_sync(sums, c, 32, to);
}

extern "C" __global__ void wmma_forms(const half *h, const __nv_bfloat16 *b, const signed char *s, const float *f,
                                      const double *d, half *h_sums, float *f_sums, int *i_sums, double *d_sums) {
    one_wmma<16, 16, 16, half, col_major, row_major>(h, f_sums, mem_col_major, mem_row_major);
    one_wmma<8, 32, 16, half, row_major, col_major>(h, h_sums, mem_row_major, mem_col_major);
    one_wmma<32, 8, 16, __nv_bfloat16, row_major, row_major>(b, f_sums + 1024, mem_row_major, mem_col_major);
    one_wmma<16, 16, 16, signed char, col_major, col_major>(s, i_sums, mem_row_major, mem_row_major);
    one_wmma<16, 16, 8, precision::tf32, col_major, col_major>(f, f_sums + 2048, mem_row_major, mem_row_major);
    one_wmma<8, 8, 4, double, row_major, row_major>(d, d_sums, mem_row_major, mem_col_major);
}

#define WGMMA(form, T, operands) {                                                                       \
    for (int i = threadIdx.x; i < 4096; i += 128) tile[i] = word<T>(in, i);                              \
    proxy_fence();                                                                                       \
    __syncthreads();                                                                                     \
    u32 r[16] = {}, x[4] = {tile[threadIdx.x], tile[threadIdx.x + 128], tile[threadIdx.x + 256], 0};     \
    begin_products();                                                                                    \
    asm volatile("wgmma.mma_async.sync.aligned." form " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11}, " operands \
        "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"                            \
        : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]), "+r"(r[4]), "+r"(r[5]), "+r"(r[6]), "+r"(r[7]), \
          "+r"(r[8]), "+r"(r[9]), "+r"(r[10]), "+r"(r[11])                                               \
        : "l"(a), "l"(b), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");                        \
    for (int i = 0; i < 3; i++, out += 128) out[threadIdx.x] = {r[4 * i], r[4 * i + 1], r[4 * i + 2], r[4 * i + 3]}; \
    __syncthreads();                                                                                     \
}

// `layout` is a descriptor but for its address.
extern "C" __global__ void wgmma_forms(const int *in, uint4 *out, u64 layout, u32 offset) {
    u32 *tile = (u32 *)dynamic_shared();
    u64 a = layout | (shared_address(tile) + offset) >> 4, b = a + (2048 >> 4);
    WGMMA("m64n24k16.f32.f16.f16", half, "%12, %13, 1, 1, 1, 0, 0")
    WGMMA("m64n24k16.f32.bf16.bf16", __nv_bfloat16, "%12, %13, 0, -1, 1, 1, 1")
    WGMMA("m64n48k16.f16.f16.f16", half, "{%14,%15,%16,%17}, %13, 1, 1, 1, 1")
    WGMMA("m64n24k8.f32.tf32.tf32", float, "%12, %13, 1, -1, -1")
    WGMMA("m64n24k32.f32.e4m3.e4m3", __nv_fp8_e4m3, "{%14,%15,%16,%17}, %13, 1, 1, 1")
    WGMMA("m64n24k32.s32.s8.u8", signed char, "%12, %13, 1")
}

struct Corner {
    int x[5];
};

// Loads a box and gives shared memory as it then is. Then stores the box to one tensor, and adds it to another.
#define COPY_BOX(dims, corner)                                                                                   \
    extern "C" __global__ void copy_##dims##d(MAP from, MAP to, MAP sums, uint4 *raw, Corner at, Corner to_at, u32 bytes) { \
        uint4 *box = (uint4 *)dynamic_shared();                                                                  \
        u32 tile = shared_address(box), barrier = tile + 4096;                                                   \
        box[threadIdx.x] = {};                                                                                   \
        if (threadIdx.x == 0) init(barrier, 1);                                                                  \
        proxy_fence();                                                                                           \
        __syncthreads();                                                                                         \
        if (threadIdx.x == 0) {                                                                                  \
            arrive_expecting(barrier, bytes);                                                                    \
            COPY("cp.async.bulk.prefetch.tensor." #dims "d.L2.global [%1, " corner "];", from, at);              \
            COPY(LOAD_BOX(dims) " [%0], [%1, " corner "], [%0 + 4096];", from, at);                              \
        }                                                                                                        \
        wait(barrier, 0);                                                                                        \
        raw[threadIdx.x] = box[threadIdx.x];                                                                     \
        if (threadIdx.x == 0) {                                                                                  \
            COPY("cp.async.bulk.tensor." #dims "d.global.shared::cta.bulk_group [%1, " corner "], [%0];", to, to_at); \
            COPY("cp.reduce.async.bulk.tensor." #dims "d.global.shared::cta.max.bulk_group [%1, " corner "], [%0];", sums, to_at); \
            finish_stores();                                                                                     \
        }                                                                                                        \
    }
#define COPY(text, map, at) \
    asm volatile(text ::"r"(tile), "l"(&map), "r"(at.x[0]), "r"(at.x[1]), "r"(at.x[2]), "r"(at.x[3]), "r"(at.x[4]) : "memory")

COPY_BOX(1, "{%2}")
COPY_BOX(2, "{%2, %3}")
COPY_BOX(3, "{%2, %3, %4}")
COPY_BOX(5, "{%2, %3, %4, %5, %6}")

// Makes a map of `rows` x 64 floats in shared memory, publishes it, and loads through it.
extern "C" __global__ void own_map(const float *in, float *out, Map *map, u32 rows) {
    u32 *words = (u32 *)dynamic_shared(), tile = shared_address(words), draft = tile + 1024, barrier = draft + 128;
    words[256 + threadIdx.x] = 0;
    __syncwarp();
#define SET(field, type, value) "tensormap.replace.tile." field ".shared::cta.b1024." type " [%0], " value ";"
    if (threadIdx.x == 0) {
        asm volatile(SET("global_address", "b64", "%1") SET("rank", "b32", "1") SET("elemtype", "b32", "7")
                     SET("box_dim", "b32", "0, 16") SET("box_dim", "b32", "1, 16") SET("global_dim", "b32", "0, 64")
                     SET("global_dim", "b32", "1, %2") SET("global_stride", "b64", "0, 256") SET("swizzle_mode", "b32", "2")
                     ::"r"(draft), "l"(in), "r"(rows) : "memory");
        init(barrier, 1);
    }
    __syncwarp();
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
                 "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map + blockIdx.x), "r"(draft) : "memory");
    proxy_fence();
    __syncwarp();
    if (threadIdx.x == 0) {
        arrive_expecting(barrier, 1024);
        load_box(tile, map + blockIdx.x, 16, 16 * blockIdx.x, barrier);
    }
    wait(barrier, 0);
    for (int i = threadIdx.x; i < 256; i += 32) out[256 * blockIdx.x + i] = __uint_as_float(words[i]);
}

// Every way in which a block reaches its neighbour's shared memory. The case gives the cluster's shape.
extern "C" __global__ void neighbours(const u32 *in, u32 *out, u32 *sums) {
    __shared__ __align__(16) u32 cells[6][128];
    __shared__ u64 arrived;
    auto cluster = cooperative_groups::this_cluster();
    u32 thread = threadIdx.x, next = (rank() + 1) % cluster.num_blocks(), barrier = shared_address(&arrived);
    u32 block = blockIdx.y * gridDim.x + blockIdx.x;
    auto there = [&](u32 *cell) { return in_block(shared_address(cell), next); };
    cells[0][thread] = in[block * 128 + thread] + cluster.block_index().y + __clusterIdx().x;
    cells[2][thread] = 0;
    if (thread == 0) init(barrier, 1), arrive_expecting(barrier, 3 * 512);
    proxy_fence();
    cluster.sync();
    u32 value = *cluster.map_shared_rank(&cells[0][127 - thread], next);
    *cluster.map_shared_rank(&cells[1][thread], next) = value;
    atomicAdd(cluster.map_shared_rank(&cells[2][value % 128], next), 1);
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 ::"r"(there(&cells[3][thread])), "r"(value + 1), "r"(in_block(barrier, next)) : "memory");
    if (thread == 0)
        asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];"
                     ::"r"(there(cells[4])), "r"(shared_address(cells[0])), "r"(in_block(barrier, next)) : "memory");
    if (thread == 0 && rank() == 0)
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 512, [%2], %3;"
                     ::"r"(shared_address(cells[5])), "l"(in + 4), "r"(barrier), "h"(short((1 << cluster.num_blocks()) - 1)) : "memory");
    wait(barrier, 0);
    proxy_fence();
    cluster.sync();
    if (thread == 0) {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 3072;"
                     "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%2], [%1], 512;"
                     ::"l"(out + block * 768), "r"(shared_address(cells)), "l"(sums) : "memory");
        finish_stores();
    }
}

// `cuda::barrier`, whose wait reads a timer, with the copies of `cuda::memcpy_async`.
extern "C" __global__ void reverse_tiles(const float *in, float *out) {
    __shared__ float tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    for (int first = blockIdx.x * 512; first < blockIdx.x * 512 + 512; first += 128) {
        cuda::memcpy_async(tile + threadIdx.x, in + first + threadIdx.x, cuda::aligned_size_t<4>(4), barrier);
        barrier.arrive_and_wait();
        out[first + threadIdx.x] = tile[127 - threadIdx.x];
        barrier.arrive_and_wait();
    }
}

// Each block reads what a later one wrote.
extern "C" __global__ void rotate_grid(const u32 *in, u32 *between, u32 *out) {
    auto grid = cooperative_groups::this_grid();
    between[grid.thread_rank()] = in[grid.thread_rank()] + 1;
    grid.sync();
    out[grid.thread_rank()] = between[(grid.thread_rank() + blockDim.x) % grid.size()];
}

extern "C" __global__ void report(const u32 *in, u32 *out, u32 wanted) {
    if (in[threadIdx.x] == wanted) printf("thread %u has %u\n", threadIdx.x, wanted);
    out[threadIdx.x] = in[threadIdx.x];
}

// The SM's number picks a table's row, though all rows are alike.
extern "C" __global__ void by_sm(const u32 *table, u32 *out) {
    u32 sm;
    asm("mov.u32 %0, %%smid;" : "=r"(sm));
    out[blockIdx.x * 32 + threadIdx.x] = table[threadIdx.x * (sm % 4 + 1)];
}
