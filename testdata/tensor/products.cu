// Whole kernels on tensor cores.
#include "hopper.cuh"

constexpr int TILE = 128, DEPTH = 64, STAGES = 4, TILE_BYTES = TILE * DEPTH * 2;

// Stores a warpgroup's 64 x 128 sums as halves.
__device__ void store_sums(half *out, int pitch, const float (&sums)[64], float upper = 1, float lower = 1) {
    int thread = threadIdx.x % 128;
    half *first = out + (thread / 32 * 16 + thread % 32 / 4) * (long)pitch + thread % 4 * 2;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        *(u32 *)(first + 8 * i) = pack(sums[4 * i] * upper, sums[4 * i + 1] * upper);
        *(u32 *)(first + 8 * pitch + 8 * i) = pack(sums[4 * i + 2] * lower, sums[4 * i + 3] * lower);
    }
}

// C = A x B^T. One warpgroup loads and two multiply. The two blocks of a cluster each load half of B's tile for both.
extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(384, 1) gemm(MAP a, MAP b, half *c, int n, int k) {
    u32 tiles = shared_address(dynamic_shared()), full = tiles + 2 * STAGES * TILE_BYTES, empty = full + 8 * STAGES;
    // Blocks go down 16 tiles at a time, so that a wave shares rows of A and of B.
    int group = threadIdx.x / 128, row = (blockIdx.z * gridDim.x + blockIdx.x) * TILE, column = blockIdx.y * TILE;
    if (threadIdx.x < STAGES) {
        init(full + 8 * threadIdx.x, 1);
        init(empty + 8 * threadIdx.x, 4);
        proxy_fence();
    }
    cluster_sync();
    if (group == 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        for (int step = 0; step < k / DEPTH && threadIdx.x == 0; step++) {
            u32 stage = step % STAGES, tile = tiles + 2 * stage * TILE_BYTES, barrier = full + 8 * stage;
            wait(empty + 8 * stage, step / STAGES % 2 ^ 1);
            arrive_expecting(barrier, 2 * TILE_BYTES);
            load_box(tile, &a, step * DEPTH, row, barrier);
            multicast_box(tile + TILE_BYTES + rank() * TILE_BYTES / 2, &b, step * DEPTH, column + rank() * 64, barrier, 3);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        float sums[64] = {};
        for (int step = 0; step < k / DEPTH; step++) {
            u32 stage = step % STAGES, tile = tiles + 2 * stage * TILE_BYTES;
            wait(full + 8 * stage, step / STAGES % 2);
            begin_products();
#pragma unroll
            for (int at = 0; at < 128; at += 32)
                multiply(sums, descriptor(tile + (group - 1) * TILE_BYTES / 2 + at), descriptor(tile + TILE_BYTES + at));
            end_products(sums);
            if (threadIdx.x % 128 < 2) arrive(in_block(empty + 8 * stage, threadIdx.x % 128));
        }
        store_sums(c + (row + (group - 1) * 64) * (long)n + column, n, sums);
    }
    cluster_sync();
}

// Attention with heads of 128. A block has 128 queries, and takes the keys 128 at a time.
extern "C" __global__ void __launch_bounds__(256, 1) attention(MAP q, MAP k, MAP v, half *out, int tokens) {
    u32 queries = shared_address(dynamic_shared()), stages = queries + 2 * TILE_BYTES, full = stages + 8 * TILE_BYTES;
    int group = threadIdx.x / 128, head = blockIdx.y * tokens, steps = tokens / TILE;
    auto load = [&](u32 to, const Map *map, int token, u32 barrier) {
        load_box(to, map, 0, head + token, barrier);
        load_box(to + TILE_BYTES, map, DEPTH, head + token, barrier);
    };
    auto fetch = [&](int step, u32 more_bytes) {
        u32 keys = stages + step % 2 * 4 * TILE_BYTES, barrier = full + step % 2 * 8;
        arrive_expecting(barrier, 4 * TILE_BYTES + more_bytes);
        load(keys, &k, step * TILE, barrier);
        load(keys + 2 * TILE_BYTES, &v, step * TILE, barrier);
    };
    if (threadIdx.x == 0) {
        init(full, 1);
        init(full + 8, 1);
        proxy_fence();
        fetch(0, 2 * TILE_BYTES);
        load(queries, &q, blockIdx.x * TILE, full);
    }
    float sums[64] = {}, top[2] = {-INFINITY, -INFINITY}, total[2] = {};
    for (int step = 0; step < steps; step++) {
        __syncthreads();
        if (threadIdx.x == 0 && step + 1 < steps) fetch(step + 1, 0);
        u32 keys = stages + step % 2 * 4 * TILE_BYTES, weights[32];
        wait(full + step % 2 * 8, step / 2 % 2);
        float scores[64] = {};
        begin_products();
#pragma unroll
        for (int i = 0; i < 8; i++) {
            u32 at = i / 4 * TILE_BYTES + i % 4 * 32;
            multiply(scores, descriptor(queries + group * TILE_BYTES / 2 + at), descriptor(keys + at));
        }
        end_products(scores);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float most = top[row];
#pragma unroll
            for (int i = 2 * row; i < 64; i += 4) most = fmaxf(most, fmaxf(scores[i], scores[i + 1]));
            most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
            most = fmaxf(most, __shfl_xor_sync(~0u, most, 2));
            float fade = __expf(top[row] - most);
            top[row] = most, total[row] *= fade;
#pragma unroll
            for (int i = 2 * row; i < 64; i += 4) {
                float first = __expf(scores[i] - most), second = __expf(scores[i + 1] - most);
                weights[i / 2] = pack(first, second);
                total[row] += first + second, sums[i] *= fade, sums[i + 1] *= fade;
            }
        }
        begin_products();
#pragma unroll
        for (int i = 0; i < 8; i++) multiply(sums, weights + 4 * i, descriptor(keys + 2 * TILE_BYTES + i * 2048, TILE_BYTES));
        end_products(sums);
    }
#pragma unroll
    for (float &sum : total) {
        sum += __shfl_xor_sync(~0u, sum, 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
    }
    store_sums(out + (head + blockIdx.x * TILE + group * 64) * 128l, 128, sums, 1 / total[0], 1 / total[1]);
}

// C = A x B^T as on Ampere: `cp.async` into padded tiles of 64 x 32, `ldmatrix`, and `mma.sync`.
extern "C" __global__ void __launch_bounds__(128) gemm_mma(const half *a, const half *b, float *c, int n, int k) {
    __shared__ __align__(16) half tiles[2][2][64][40];
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    auto fetch = [&](int step) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int row = i % 2 * 32 + threadIdx.x / 4, column = threadIdx.x % 4 * 8;
            const half *from = (i < 2 ? a + blockIdx.y * 64 * k : b + blockIdx.x * 64 * k) + row * k + step * 32 + column;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         ::"r"(shared_address(&tiles[step % 2][i / 2][row][column])), "l"(from) : "memory");
        }
    };
    auto load = [](u32 *r, const half *row) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
    };
    float sums[32] = {};
    fetch(0);
    for (int step = 0; step < k / 32; step++) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        if (step + 1 < k / 32) fetch(step + 1);
        u32 x[8], y[4];
        load(x, &tiles[step % 2][0][warp * 16 + lane % 16][lane / 16 * 8]);
        load(x + 4, &tiles[step % 2][0][warp * 16 + lane % 16][16 + lane / 16 * 8]);
#pragma unroll
        for (int i = 0; i < 16; i++) {
            if (i % 2 == 0) load(y, &tiles[step % 2][1][i * 4 + lane % 8][lane / 8 * 8]);
            const u32 *p = x + i % 2 * 4, *q = y + i % 2 * 2;
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                : FOUR(sums, i / 2 * 4) : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q[0]), "r"(q[1]));
        }
    }
    float *first = c + (blockIdx.y * 64 + warp * 16 + lane / 4) * n + blockIdx.x * 64 + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 16; i++) *(float2 *)(first + i % 2 * 8 * n + i / 2 * 8) = {sums[2 * i], sums[2 * i + 1]};
}
