// One copy, or one access to another block's shared memory, for each launch.
#include "../tensor/hopper.cuh"

// An element for each lane. A lane whose element is negative takes no part.
struct Lanes {
    int of[32];
};
#define LANES const __grid_constant__ Lanes

#define ASYNC_COPY(name, level, width)                                                                      \
    extern "C" __global__ void name(const char *data, LANES from, LANES to) {                               \
        int source = from.of[threadIdx.x];                                                                  \
        u32 target = shared_address(dynamic_shared()) + to.of[threadIdx.x] * width;                         \
        if (source >= 0)                                                                                    \
            asm volatile("cp.async." #level ".shared.global [%0], [%1], " #width ";" ::"r"(target),         \
                         "l"(data + source * width));                                                       \
        asm volatile("cp.async.wait_all;");                                                                 \
    }

ASYNC_COPY(cg16, cg, 16)
ASYNC_COPY(ca16, ca, 16)
ASYNC_COPY(ca8, ca, 8)
ASYNC_COPY(ca4, ca, 4)

// Here a lane whose source is negative writes zeros. Its address is that of the complement.
#define FILLING_COPY(name, level, width)                                                                    \
    extern "C" __global__ void name(const char *data, LANES from, LANES to) {                               \
        int source = from.of[threadIdx.x];                                                                  \
        u32 target = shared_address(dynamic_shared()) + to.of[threadIdx.x] * width;                         \
        asm volatile("cp.async." #level ".shared.global [%0], [%1], " #width ", %2;" ::"r"(target),         \
                     "l"(data + max(source, ~source) * width), "r"(source < 0 ? 0 : width));                \
        asm volatile("cp.async.wait_all;");                                                                 \
    }

FILLING_COPY(cg16_filling, cg, 16)
FILLING_COPY(ca16_filling, ca, 16)
FILLING_COPY(ca4_filling, ca, 4)

// And here it has a false guard, which the machine code keeps.
#define GUARDED_COPY(name, level, width)                                                                    \
    extern "C" __global__ void name(const char *data, LANES from, LANES to, u32 never) {                    \
        int source = from.of[threadIdx.x];                                                                  \
        u32 target = shared_address(dynamic_shared()) + to.of[threadIdx.x] * width;                         \
        const char *address = data + max(source, ~source) * width;                                          \
        asm volatile("{ .reg .pred p; setp.ge.s32 p, %2, 0; @p cp.async." #level ".shared.global [%0], [%1], " #width "; }" \
                     ::"r"(target), "l"(address), "r"(source));                                             \
        asm volatile("cp.async.wait_all;");                                                                 \
        __syncthreads();                                                                                    \
        if (never) asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(target));                     \
    }

GUARDED_COPY(cg16_guarded, cg, 16)
GUARDED_COPY(ca4_guarded, ca, 4)

constexpr u32 BARRIER = 32768;

// Each block waits for `bytes`, which the first one sends with `copy`.
template <class Copy> __device__ void receive(u32 bytes, Copy copy) {
    u32 tile = shared_address(dynamic_shared());
    init(tile + BARRIER, 1);
    proxy_fence();
    cluster_sync();
    arrive_expecting(tile + BARRIER, bytes);
    if (rank() == 0) copy(tile, tile + BARRIER);
    wait(tile + BARRIER, 0);
    cluster_sync();
}

extern "C" __global__ void box_load(MAP map, int x, int y, u32 bytes) {
    receive(bytes, [&](u32 tile, u32 barrier) { load_box(tile, &map, x, y, barrier); });
}

extern "C" __global__ void box_multicast(MAP map, int x, int y, u32 bytes) {
    receive(bytes, [&](u32 tile, u32 barrier) { multicast_box(tile, &map, x, y, barrier, 3); });
}

extern "C" __global__ void box_store(MAP map, int x, int y) {
    store_box(&map, x, y, shared_address(dynamic_shared()));
    finish_stores();
}

extern "C" __global__ void box_add(MAP map, int x, int y) {
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
                 "r"(x), "r"(y), "r"(shared_address(dynamic_shared())) : "memory");
    finish_stores();
}

#define BULK_LOAD(source) "cp.async.bulk.shared::cluster." source ".mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"

extern "C" __global__ void bulk_load(const char *data, u32 from, u32 to, u32 bytes) {
    receive(bytes, [&](u32 tile, u32 barrier) {
        asm volatile(BULK_LOAD("global") ::"r"(tile + to), "l"(data + from), "r"(bytes), "r"(barrier) : "memory");
    });
}

extern "C" __global__ void bulk_store(char *data, u32 from, u32 to, u32 bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(data + to),
                 "r"(shared_address(dynamic_shared()) + from), "r"(bytes) : "memory");
    finish_stores();
}

extern "C" __global__ void bulk_across(const char *, u32 from, u32 to, u32 bytes) {
    receive(rank() * bytes, [&](u32 tile, u32 barrier) {
        asm volatile(BULK_LOAD("shared::cta") ::"r"(in_block(tile + to, 1)), "r"(tile + from), "r"(bytes),
                     "r"(in_block(barrier, 1)) : "memory");
    });
}

// The first block's lanes access the shared memory of block `target`. `never` keeps what they load alive.
#define REMOTE(name, width, instruction)                                                                    \
    extern "C" __global__ void name(u32 *data, LANES at, u32 target, u32 never) {                           \
        u32 a = threadIdx.x, b = 1, c = 2, d = 3;                                                           \
        int index = at.of[threadIdx.x];                                                                     \
        cluster_sync();                                                                                     \
        if (rank() == 0 && index >= 0)                                                                      \
            asm volatile(instruction : "+r"(a), "+r"(b), "+r"(c), "+r"(d)                                   \
                         : "r"(in_block(shared_address(dynamic_shared()) + index * width, target)) : "memory"); \
        cluster_sync();                                                                                     \
        if (never) data[0] = a + b + c + d;                                                                 \
    }

REMOTE(remote_load4, 4, "ld.shared::cluster.u32 %0, [%4];")
REMOTE(remote_load8, 8, "ld.shared::cluster.v2.u32 {%0, %1}, [%4];")
REMOTE(remote_load16, 16, "ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [%4];")
REMOTE(remote_store4, 4, "st.shared::cluster.u32 [%4], %0;")
REMOTE(remote_store8, 8, "st.shared::cluster.v2.u32 [%4], {%0, %1};")
REMOTE(remote_store16, 16, "st.shared::cluster.v4.u32 [%4], {%0, %1, %2, %3};")
REMOTE(remote_atomic, 4, "atom.shared::cluster.add.u32 %0, [%4], %0;")
REMOTE(remote_reduction, 4, "red.shared::cluster.add.u32 [%4], %0;")
