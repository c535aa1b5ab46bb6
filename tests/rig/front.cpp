// The rig's libhipblaslt.so, the name that hip-python opens. It links to the real library, so every symbol
// not defined here is the real one. A GEMM that the real library has accepted and launched is then worked out
// from the descriptors. That checks the caller's layouts and buffers; it says nothing about a kernel.
#include <dlfcn.h>

#include <hipblaslt/hipblaslt-ext.hpp>
#include <mutex>

#include "gemm.h"

using namespace rig;

#define REAL_SYMBOL(function, symbol) \
    [] { static auto real = reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, symbol)); return real; }()
#define REAL(name) REAL_SYMBOL(name, #name)

namespace {
// The library's getters give back neither a layout's type and sizes nor an operation's compute type.
std::mutex lock;
std::map<void*, Matrix> layouts;
std::map<void*, hipDataType> scalar_types;

Matrix describe(hipblasLtMatrixLayout_t layout, const void* data) {
    Matrix m = layouts.at(layout);
    size_t written;
    hipblasLtMatrixLayoutGetAttribute(layout, HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &m.batch, 4, &written);
    hipblasLtMatrixLayoutGetAttribute(layout, HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &m.stride, 8, &written);
    m.data = static_cast<const char*>(data);
    return m;
}

template <class T> T attribute(hipblasLtMatmulDesc_t desc, hipblasLtMatmulDescAttributes_t which) {
    T value{};
    size_t written;
    if (hipblasLtMatmulDescGetAttribute(desc, which, &value, sizeof value, &written)) die("unreadable attribute");
    return value;
}

Matrix column(hipDataType type, int64_t rows, const char* data) { return {type, rows, 1, rows, 0, 1, data}; }

Matrix scale(hipblasLtMatmulDesc_t desc, hipblasLtMatmulDescAttributes_t pointer,
             hipblasLtMatmulDescAttributes_t mode, int64_t rows) {
    auto data = attribute<const char*>(desc, pointer);
    bool per_row = data && attribute<int32_t>(desc, mode) == HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    return column(HIP_R_32F, per_row ? rows : 1, data);
}

void describe_operation(Gemm& g, hipblasLtMatmulDesc_t desc) {
    g.trans_a = attribute<int32_t>(desc, HIPBLASLT_MATMUL_DESC_TRANSA) != HIPBLAS_OP_N;
    g.trans_b = attribute<int32_t>(desc, HIPBLASLT_MATMUL_DESC_TRANSB) != HIPBLAS_OP_N;
    g.scale_a = scale(desc, HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER, HIPBLASLT_MATMUL_DESC_A_SCALE_MODE, g.d.rows);
    g.scale_b = scale(desc, HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER, HIPBLASLT_MATMUL_DESC_B_SCALE_MODE, g.d.cols);

    auto epilogue = attribute<uint32_t>(desc, HIPBLASLT_MATMUL_DESC_EPILOGUE);
    if (epilogue > HIPBLASLT_EPILOGUE_GELU_BIAS) die("cannot compute this epilogue");
    g.relu = epilogue & HIPBLASLT_EPILOGUE_RELU;
    g.gelu = epilogue & HIPBLASLT_EPILOGUE_GELU;
    if (epilogue & HIPBLASLT_EPILOGUE_BIAS) {
        auto type = attribute<int32_t>(desc, HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
        g.bias = column(type == HIPBLASLT_DATATYPE_INVALID ? g.d.type : hipDataType(type), g.d.rows,
                        attribute<const char*>(desc, HIPBLASLT_MATMUL_DESC_BIAS_POINTER));
    }
}

// Names are slow to get, so they are asked for only where a setting needs them.
std::function<std::string()> names_of(hipblasLtHandle_t handle, hipblasLtMatmulAlgo_t algo) {
    return [=]() mutable {
        return hipblaslt_ext::getKernelNameFromAlgo(handle, algo) + " "
               + hipblaslt_ext::getSolutionNameFromAlgo(handle, algo);
    };
}

// A kernel that splits K keeps its own need, since the real library launches it only with that much.
void add_stream_k_need(hipblasLtHandle_t handle, const hipblasLtMatmulAlgo_t& algo, size_t& workspace_bytes) {
    StreamK stream_k = stream_k_of(names_of(handle, algo), algo.max_workspace_bytes);
    workspace_bytes = std::max(workspace_bytes, stream_k.workspace_bytes);
}
}  // namespace

hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t* layout, hipDataType type, uint64_t rows,
                                            uint64_t cols, int64_t ld) {
    auto status = REAL(hipblasLtMatrixLayoutCreate)(layout, type, rows, cols, ld);
    std::lock_guard guard(lock);
    if (!status) layouts[*layout] = {type, int64_t(rows), int64_t(cols), ld};
    return status;
}

hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t* desc, hipblasComputeType_t compute,
                                          hipDataType scalar_type) {
    read_faults();  // for each new problem, so that one process can meet many faults
    auto status = REAL(hipblasLtMatmulDescCreate)(desc, compute, scalar_type);
    std::lock_guard guard(lock);
    if (!status) scalar_types[*desc] = compute == HIPBLAS_COMPUTE_16F ? HIP_R_16F : scalar_type;
    return status;
}

hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(hipblasLtHandle_t handle, hipblasLtMatmulDesc_t desc,
                                                hipblasLtMatrixLayout_t la, hipblasLtMatrixLayout_t lb,
                                                hipblasLtMatrixLayout_t lc, hipblasLtMatrixLayout_t ld,
                                                hipblasLtMatmulPreference_t preference, int wanted,
                                                hipblasLtMatmulHeuristicResult_t results[], int* found) {
    auto status =
        REAL(hipblasLtMatmulAlgoGetHeuristic)(handle, desc, la, lb, lc, ld, preference, wanted, results, found);
    for (int i = 0; !status && i < *found; i++) add_stream_k_need(handle, results[i].algo, results[i].workspaceSize);
    return status;
}

hipblasStatus_t hipblaslt_ext::matmulIsAlgoSupported(hipblasLtHandle_t handle, hipblasLtMatmulDesc_t desc,
                                                     const void* alpha, hipblasLtMatrixLayout_t la,
                                                     hipblasLtMatrixLayout_t lb, const void* beta,
                                                     hipblasLtMatrixLayout_t lc, hipblasLtMatrixLayout_t ld,
                                                     hipblasLtMatmulAlgo_t& algo, size_t& workspace_bytes) {
    auto real = REAL_SYMBOL(matmulIsAlgoSupported,
                            "_ZN13hipblaslt_ext21matmulIsAlgoSupportedEPvP27hipblasLtMatmulDescOpaque_tPKv"
                            "P29hipblasLtMatrixLayoutOpaque_tS6_S4_S6_S6_R22_hipblasLtMatmulAlgo_tRm");
    auto status = real(handle, desc, alpha, la, lb, beta, lc, ld, algo, workspace_bytes);
    if (!status) add_stream_k_need(handle, algo, workspace_bytes);
    return status;
}

hipblasStatus_t hipblasLtMatmul(hipblasLtHandle_t handle, hipblasLtMatmulDesc_t desc, const void* alpha,
                                const void* A, hipblasLtMatrixLayout_t la, const void* B, hipblasLtMatrixLayout_t lb,
                                const void* beta, const void* C, hipblasLtMatrixLayout_t lc, void* D,
                                hipblasLtMatrixLayout_t ld, const hipblasLtMatmulAlgo_t* algo, void* workspace,
                                size_t workspace_size, hipStream_t stream) {
    Gemm g{};
    StreamK stream_k;
    auto chosen = algo ? *algo : hipblasLtMatmulAlgo_t();
    chosen.max_workspace_bytes = std::min(chosen.max_workspace_bytes, workspace_size);  // as the library does
    if (algo) {
        g.faults = faults_of(names_of(handle, chosen));
        stream_k = stream_k_of(names_of(handle, chosen), chosen.max_workspace_bytes);
    }
    size_t reported_bytes = 0;
    if (g.faults["workspace"])
        hipblaslt_ext::matmulIsAlgoSupported(handle, desc, alpha, la, lb, beta, lc, ld, chosen, reported_bytes);

    set_launch_rules({bool(g.faults["launch_fails"]), stream_k.time_factor});
    auto status = REAL(hipblasLtMatmul)(handle, desc, alpha, A, la, B, lb, beta, C, lc, D, ld, algo, workspace,
                                        workspace_size, stream);
    set_launch_rules({});
    if (status) return status;
    {
        std::lock_guard guard(lock);
        g.a = describe(la, A), g.b = describe(lb, B), g.c = describe(lc, C), g.d = describe(ld, D);
        g.alpha = load_one(scalar_types.at(desc), alpha);
        g.beta = load_one(scalar_types.at(desc), beta);
    }
    describe_operation(g, desc);
    submit(stream, [=, effect = effect_of(g), faults = g.faults, d = g.d.range()] {
        if (!effect->output.empty()) defer(effect);
        if (stream_k.workspace_bytes) defer(partial_sums_in(Range::of(workspace, stream_k.workspace_bytes)));
        misbehave(faults, d, static_cast<char*>(workspace) + reported_bytes, workspace);
    });
    return status;
}
