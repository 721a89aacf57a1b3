// All that the kernels take from the GPU. The tests put a CPU emulator in this file's place.
#pragma once
#include <stdint.h>

#define DEVICE __device__ __forceinline__
#define HOST_DEVICE __host__ __device__ __forceinline__
#define KERNEL(threads, blocks_per_sm) __global__ __launch_bounds__(threads, blocks_per_sm)

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_x() { return blockIdx.x; }
DEVICE int block_y() { return blockIdx.y; }
DEVICE int block_z() { return blockIdx.z; }
DEVICE int grid_y() { return gridDim.y; }
DEVICE void barrier() { __syncthreads(); }
template <class T> DEVICE T shuffle(T value, int lane) { return __shfl_sync(~0u, value, lane); }
DEVICE uint32_t lanes_where(bool vote) { return __ballot_sync(~0u, vote); }
DEVICE int count_bits(uint32_t bits) { return __popc(bits); }

DEVICE void* shared_memory() {
  extern __shared__ __align__(16) uint8_t bytes[];
  return bytes;
}
DEVICE uint32_t shared_address(const void* at) { return __cvta_generic_to_shared(at); }

template <class T> DEVICE T load_shared(const void* at) { return *static_cast<const T*>(at); }
template <class T> DEVICE void store_shared(void* at, T value) { *static_cast<T*>(at) = value; }
template <class T> DEVICE T load_global(const void* at) { return *static_cast<const T*>(at); }
template <class T> DEVICE void store_global(void* at, T value) { *static_cast<T*>(at) = value; }

DEVICE int compare_and_swap_shared(int* at, int expected, int value) { return atomicCAS(at, expected, value); }
DEVICE void keep_least_shared(uint32_t* at, uint32_t value) { atomicMin(at, value); }

// Orders this thread's accesses to global memory, as other blocks see them.
DEVICE void fence() { __threadfence(); }
// Whether this is the last of `count` arrivals. The last one leaves the counter at zero.
DEVICE bool arrive(uint32_t* counter, uint32_t count) { return atomicInc(counter, count - 1) == count - 1; }

// Starts a copy of 16 or 8 bytes. If `live` is false it reads nothing, and writes zeros.
template <class T> DEVICE void copy_async(T* to, const void* from, bool live) {
  if constexpr (sizeof(T) == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(live ? 16 : 0) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(live ? 8 : 0) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but the newest kLeft groups.
template <int kLeft> DEVICE void wait_for_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(kLeft) : "memory"); }

// Four 8 x 8 matrices. Lane i gives the address of row i % 8 of matrix i / 8.
DEVICE void load_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
}
DEVICE void load_matrices_transposed(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
}

// c[16 x 8] += a[16 x 16] b[16 x 8]
DEVICE void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// sm_80 has no bf16 multiply, so this adds -0.
DEVICE uint32_t multiply_bf16x2(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000u));
  return product;
}
DEVICE uint32_t to_bf16x2(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t selector) { return __byte_perm(a, b, selector); }

// Returns an error's text, or null.
template <class Arguments>
const char* launch(void (*kernel)(Arguments), int x, int y, int z, int threads, int shared_bytes, void* stream,
                   const Arguments& arguments) {
  cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  // The driver's own choice may leave room for one block only.
  if (error == cudaSuccess && BLOCKS_PER_SM > 1 && shared_bytes)
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);
  if (error == cudaSuccess) {
    kernel<<<dim3(x, y, z), threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments);
    error = cudaGetLastError();
  }
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
