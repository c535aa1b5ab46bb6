// What TunableOp's headers expect from the rest of PyTorch for ROCm: memory, handles and the default GEMMs.
#pragma once
#include <ATen/BlasBackend.h>
#include <ATen/Context.h>
#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>
#include <hipblaslt/hipblaslt.h>
#include <rocblas/rocblas.h>

using cudaEvent_t = hipEvent_t;
using cublasStatus_t = hipblasStatus_t;
#define AT_CUDA_CHECK(call) TORCH_CHECK(!(call))
#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK(!(call))

inline int hipblasStatusToString(hipblasStatus_t status) { return status; }
inline bool ran_default;

// The inline namespaces keep these apart from the functions of the same names in libtorch_cuda.
namespace c10::cuda { inline namespace on_rig {
inline int GetDevice(DeviceIndex* device) { return *device = 0; }

namespace CUDACachingAllocator {
inline void* raw_alloc(size_t bytes) {
    void* pointer;
    AT_CUDA_CHECK(hipMalloc(&pointer, bytes));
    return pointer;
}

// Only TunableOp's own tuning calls these, so they need no bodies.
void raw_delete(void*);
int memcpyAsync(...);
}  // namespace CUDACachingAllocator
}}

namespace at::cuda { inline namespace on_rig {
void flush_icache();

inline hipStream_t getCurrentCUDAStream(int = 0) { return nullptr; }
inline size_t getCUDABlasLtWorkspaceSize() { return 76 << 20; }  // PyTorch's default on ROCm

inline void* getCUDABlasLtWorkspace() {
    static void* workspace = c10::cuda::CUDACachingAllocator::raw_alloc(getCUDABlasLtWorkspaceSize());
    return workspace;
}

inline rocblas_handle getCurrentCUDABlasHandle() {
    static rocblas_handle handle;
    if (!handle) TORCH_CUDABLAS_CHECK(rocblas_create_handle(&handle));
    return handle;
}

inline hipblasLtHandle_t getCurrentCUDABlasLtHandle() {
    static hipblasLtHandle_t handle;
    if (!handle) TORCH_CUDABLAS_CHECK(hipblasLtCreate(&handle));
    return handle;
}

inline hipDataType ScalarTypeToCudaDataType(ScalarType type) {
    TORCH_CHECK(type == kBFloat16);
    return HIP_R_16BF;
}

namespace blas {
enum GEMMAndBiasActivationEpilogue { None, RELU, GELU };
template <class T, class... Arguments> void gemm_internal(Arguments...) { ran_default = true; }
template <class T, class... Arguments> void bgemm_internal(Arguments...) { ran_default = true; }
template <class T, class... Arguments> void gemm_and_bias(Arguments...) { ran_default = true; }
template <class... Arguments> void scaled_gemm(Arguments...) { ran_default = true; }
}  // namespace blas
}}
