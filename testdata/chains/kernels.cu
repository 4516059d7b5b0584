// Kernels that run one after another.
// Built in this folder with CUDA 13.0: nvcc -ptx -arch=sm_90 -O3 kernels.cu
#define K extern "C" __global__ void
typedef unsigned u32;
static __device__ __forceinline__ u32 gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ float4 plus(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

K add(const float4* a, const float4* b, float4* sum) { sum[gid()] = plus(a[gid()], b[gid()]); }

K twice(const float4* src, float4* dst) { dst[gid()] = plus(src[gid()], src[gid()]); }

// It starts where the kernel before it ended.
K twice_backwards(const float4* src, float4* dst) {
  u32 i = (gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x;
  dst[i] = plus(src[i], src[i]);
}

// A block of 256 threads has a row of 4,096 floats.
static __device__ __forceinline__ void normalise(float4 (&row)[4], const float4* weight, float4* out) {
  __shared__ float parts[8];
  float squares = 0;
  for (float4 v : row) squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  for (int step = 16; step > 0; step /= 2) squares += __shfl_xor_sync(~0u, squares, step);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = 0;
  for (float part : parts) squares += part;
  float scale = rsqrtf(squares / 4096 + 1e-5f);
  for (int i = 0; i < 4; i++) {
    float4 v = row[i], w = weight[i * 256 + threadIdx.x];
    out[blockIdx.x * 1024 + i * 256 + threadIdx.x] = {v.x * scale * w.x, v.y * scale * w.y, v.z * scale * w.z, v.w * scale * w.w};
  }
}

K rms_norm(const float4* src, const float4* weight, float4* out) {
  float4 row[4];
  for (int i = 0; i < 4; i++) row[i] = src[blockIdx.x * 1024 + i * 256 + threadIdx.x];
  normalise(row, weight, out);
}

K add_rms_norm(const float4* a, const float4* b, const float4* weight, float4* out) {
  float4 row[4];
  for (int i = 0; i < 4; i++) {
    u32 at = blockIdx.x * 1024 + i * 256 + threadIdx.x;
    row[i] = plus(a[at], b[at]);
  }
  normalise(row, weight, out);
}
