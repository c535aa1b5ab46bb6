// The rig's librocblas.so. As in front.cpp, every symbol not defined here is the real library's, and a GEMM for
// which that has launched a kernel is then worked out from the arguments.
#include <dlfcn.h>
#include <rocblas/rocblas.h>

#include "gemm.h"

#undef rocblas_gemm_ex
#undef rocblas_gemm_strided_batched_ex
#define REAL(name) [] { static auto real = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name)); return real; }()

using namespace rig;

namespace {
hipDataType hip_type(rocblas_datatype type) {
    switch (type) {
        case rocblas_datatype_f64_r: return HIP_R_64F;
        case rocblas_datatype_f32_r: return HIP_R_32F;
        case rocblas_datatype_f16_r: return HIP_R_16F;
        case rocblas_datatype_bf16_r: return HIP_R_16BF;
        case rocblas_datatype_i8_r: return HIP_R_8I;
        case rocblas_datatype_i32_r: return HIP_R_32I;
        default: die("cannot compute with this type");
    }
}

Matrix stored(const void* data, rocblas_datatype type, bool is_transposed, int rows, int cols, int ld,
              int64_t stride, int batch) {
    if (is_transposed) std::swap(rows, cols);
    return {hip_type(type), rows, cols, ld, stride, batch, static_cast<const char*>(data)};
}

Gemm describe(rocblas_operation op_a, rocblas_operation op_b, int m, int n, int k, const void* alpha, const void* a,
              rocblas_datatype a_type, int lda, int64_t stride_a, const void* b, rocblas_datatype b_type, int ldb,
              int64_t stride_b, const void* beta, const void* c, rocblas_datatype c_type, int ldc, int64_t stride_c,
              void* d, rocblas_datatype d_type, int ldd, int64_t stride_d, int batch, rocblas_datatype compute) {
    Gemm g{};
    g.trans_a = op_a != rocblas_operation_none, g.trans_b = op_b != rocblas_operation_none;
    g.a = stored(a, a_type, g.trans_a, m, k, lda, stride_a, batch);
    g.b = stored(b, b_type, g.trans_b, k, n, ldb, stride_b, batch);
    g.c = stored(c, c_type, false, m, n, ldc, stride_c, batch);
    g.d = stored(d, d_type, false, m, n, ldd, stride_d, batch);
    g.alpha = load_one(hip_type(compute), alpha), g.beta = load_one(hip_type(compute), beta);
    return g;
}

// rocBLAS has no call that names a solution, so the names are those of the kernels that it launches.
rocblas_status run(rocblas_handle handle, Gemm g, int index, const std::function<rocblas_status()>& real_call) {
    std::string solution = "rocblas(" + std::to_string(index) + ")", kernels;
    watch_launches([&](const std::string& name) {
        kernels += " " + name;
        g.faults = faults_of([&] { return solution + kernels; });
        return !g.faults["launch_fails"];
    });
    auto status = real_call();
    watch_launches({});
    if (status || kernels.empty()) return status;

    g.faults.amounts.erase("workspace");  // rocBLAS does not say where a handle's workspace is
    hipStream_t stream;
    rocblas_get_stream(handle, &stream);
    submit(stream, [effect = effect_of(g), faults = g.faults, d = g.d.range()] {
        if (!effect->output.empty()) defer(effect);
        misbehave(faults, d, nullptr, nullptr);
    });
    return status;
}
}  // namespace

// Called for each new problem, so that one process can meet many faults.
rocblas_status rocblas_start_device_memory_size_query(rocblas_handle handle) {
    read_faults();
    return REAL(rocblas_start_device_memory_size_query)(handle);
}

rocblas_status rocblas_gemm_ex(rocblas_handle handle, rocblas_operation op_a, rocblas_operation op_b, int m, int n,
                               int k, const void* alpha, const void* a, rocblas_datatype a_type, int lda,
                               const void* b, rocblas_datatype b_type, int ldb, const void* beta, const void* c,
                               rocblas_datatype c_type, int ldc, void* d, rocblas_datatype d_type, int ldd,
                               rocblas_datatype compute, rocblas_gemm_algo algo, int index, uint32_t flags) {
    Gemm g = describe(op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, d,
                      d_type, ldd, 0, 1, compute);
    return run(handle, g, index, [&] {
        return REAL(rocblas_gemm_ex)(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c,
                                     c_type, ldc, d, d_type, ldd, compute, algo, index, flags);
    });
}

rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle handle, rocblas_operation op_a, rocblas_operation op_b, int m, int n, int k, const void* alpha,
    const void* a, rocblas_datatype a_type, int lda, int64_t stride_a, const void* b, rocblas_datatype b_type, int ldb,
    int64_t stride_b, const void* beta, const void* c, rocblas_datatype c_type, int ldc, int64_t stride_c, void* d,
    rocblas_datatype d_type, int ldd, int64_t stride_d, int batch, rocblas_datatype compute, rocblas_gemm_algo algo,
    int index, uint32_t flags) {
    Gemm g = describe(op_a, op_b, m, n, k, alpha, a, a_type, lda, stride_a, b, b_type, ldb, stride_b, beta, c, c_type,
                      ldc, stride_c, d, d_type, ldd, stride_d, batch, compute);
    return run(handle, g, index, [&] {
        return REAL(rocblas_gemm_strided_batched_ex)(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, stride_a, b,
                                                     b_type, ldb, stride_b, beta, c, c_type, ldc, stride_c, d, d_type,
                                                     ldd, stride_d, batch, compute, algo, index, flags);
    });
}
