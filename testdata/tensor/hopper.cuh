// Thin wrappers around Hopper's instructions.
#pragma once
#include <cuda_fp16.h>

using u32 = unsigned;
using u64 = unsigned long long;

// A CUtensorMap.
struct alignas(64) Map {
    u64 words[16];
};
#define MAP const __grid_constant__ Map

__device__ inline u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Swizzles repeat every 1,024 bytes.
__device__ inline char *dynamic_shared() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
}

__device__ inline u32 rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

__device__ inline u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

__device__ inline void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ inline void proxy_fence() { asm volatile("fence.proxy.async;" ::: "memory"); }

__device__ inline void init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void arrive_expecting(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(barrier), "r"(parity) : "memory");
}

#define LOAD_BOX(dims) "cp.async.bulk.tensor." #dims "d.shared::cluster.global.mbarrier::complete_tx::bytes"

__device__ inline void load_box(u32 to, const Map *map, int x, int y, u32 barrier) {
    asm volatile(LOAD_BOX(2) " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(map), "r"(x), "r"(y), "r"(barrier) : "memory");
}

__device__ inline void multicast_box(u32 to, const Map *map, int x, int y, u32 barrier, unsigned short ranks) {
    asm volatile(LOAD_BOX(2) ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(to), "l"(map), "r"(x), "r"(y), "r"(barrier), "h"(ranks) : "memory");
}

__device__ inline void store_box(const Map *map, int x, int y, u32 from) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 ::"l"(map), "r"(x), "r"(y), "r"(from) : "memory");
}

__device__ inline void finish_stores() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

// Of a tile whose rows are 128 bytes, swizzled.
__device__ inline u64 descriptor(u32 address, u32 leading = 0) {
    return (address & 0x3ffff) >> 4 | u64(leading >> 4) << 16 | u64(1024 >> 4) << 32 | 1ull << 62;
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

template <int N> __device__ inline void end_products(float (&sums)[N]) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (float &sum : sums) asm volatile("" : "+f"(sum));
}

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define SUMS(d) SIXTEEN(d, 0), SIXTEEN(d, 16), SIXTEEN(d, 32), SIXTEEN(d, 48)
#define M64N128                                                                                                  \
    "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,"    \
    "%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}"

__device__ inline void multiply(float (&sums)[64], u64 a, u64 b) {
    asm volatile(M64N128 ", %64, %65, 1, 1, 1, 0, 0;" : SUMS(sums) : "l"(a), "l"(b));
}

// A is in registers, and B has N innermost.
__device__ inline void multiply(float (&sums)[64], const u32 *a, u64 b) {
    asm volatile(M64N128 ", {%64,%65,%66,%67}, %68, 1, 1, 1, 1;"
                 : SUMS(sums) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

__device__ inline u32 pack(float low, float high) {
    half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<u32 &>(pair);
}
