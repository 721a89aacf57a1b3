// Stands before NVIDIA's runtime, so that SGLang's own launchers run. It answers for the card, and writes each
// launch to the file TRACE_LAUNCHES: the kernel's name, its threads, its shared bytes, and those that it may have.
#include <cuda_runtime_api.h>
#include <dlpack/dlpack.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace {
constexpr int kUnaskedBytes = 48 * 1024;

int fact(const char* name) { return atoi(getenv(name)); }

struct Kernel {
  std::string name;
  int allowed_bytes = kUnaskedBytes;
};

Kernel& kernel(const void* function) {
  static std::map<const void*, Kernel> known;
  return known[function];
}

cudaError_t record(const void* function, dim3 block, size_t shared_bytes) {
  FILE* launches = fopen(getenv("TRACE_LAUNCHES"), "a");
  fprintf(launches, "%s %u %zu %d\n", kernel(function).name.c_str(), block.x * block.y * block.z, shared_bytes,
          kernel(function).allowed_bytes);
  fclose(launches);
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* into, T value) {
  *into = value;
  return cudaSuccess;
}
}  // namespace

extern "C" {
void __cudaRegisterFunction(void**, const char* function, char*, const char* name, ...) { kernel(function).name = name; }
cudaError_t __cudaGetKernel(cudaKernel_t* found, const void* function) { return answer(found, (cudaKernel_t)function); }
cudaError_t __cudaLaunchKernel(cudaKernel_t function, dim3, dim3 block, void**, size_t shared_bytes, cudaStream_t) {
  return record(function, block, shared_bytes);
}
cudaError_t cudaLaunchKernel(const void* function, dim3, dim3 block, void**, size_t shared_bytes, cudaStream_t) {
  return record(function, block, shared_bytes);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void**) {
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const cudaLaunchAttributeID id = config->attrs[i].id;
    const bool needs_hopper =
        id == cudaLaunchAttributeClusterDimension || id == cudaLaunchAttributeProgrammaticStreamSerialization;
    if (needs_hopper && fact("TRACE_SM") < 90) return cudaErrorNotSupported;
  }
  return record(function, config->blockDim, config->dynamicSmemBytes);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value > fact("TRACE_SHARED_BYTES")) return cudaErrorInvalidValue;
  return answer(&kernel(function).allowed_bytes, value);
}

// The most registers, so that a launcher counts on the fewest blocks for an SM, and gives each the most memory.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  return answer(&attributes->numRegs, 255);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return answer(blocks, 1);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return answer(value, fact("TRACE_SM") / 10);
    case cudaDevAttrComputeCapabilityMinor: return answer(value, fact("TRACE_SM") % 10);
    case cudaDevAttrMultiProcessorCount: return answer(value, fact("TRACE_MULTIPROCESSORS"));
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return answer(value, fact("TRACE_SHARED_BYTES"));
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return answer(value, fact("TRACE_SHARED_BYTES") + 1024);
    default: return cudaErrorInvalidValue;
  }
}

// For the launchers that allocate their results. The process is short, and frees none.
int allocate_shape_alone(DLTensor* wanted, DLManagedTensorVersioned** out, void*, void*) {
  auto& sizes = *new std::vector<int64_t>(wanted->shape, wanted->shape + wanted->ndim);
  auto& strides = *new std::vector<int64_t>(wanted->ndim, 1);
  for (int i = wanted->ndim - 1; i > 0; --i) strides[i - 1] = strides[i] * sizes[i];
  const DLTensor tensor{nullptr, wanted->device, wanted->ndim, wanted->dtype, sizes.data(), strides.data(), 0};
  *out = new DLManagedTensorVersioned{{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, nullptr, nullptr, 0, tensor};
  return 0;
}

cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
}
