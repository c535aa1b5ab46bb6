// Usage: tunableop validators
//        tunableop KIND TRANS M N K [KIND TRANS M N K ...]
// KIND is mm, bias, bmm, fp8, fp8_rows or fp8_rows_bias, and TRANS is NN, NT, TN or TT.
//
// Runs each GEMM through PyTorch's own TunableOp for ROCm, and prints what became of its output: `written` by a
// row's kernel, `unwritten`, or left to PyTorch's `default`. Every wheel ships the ROCm headers, which make the keys,
// list the candidates and launch them. libtorch_cuda reads and writes the files. Set PYTORCH_TUNABLEOP_* as for
// PyTorch, with TUNING at 0.
#include "tunableop_device.h"

#include <ATen/cuda/tunable/TunableGemm.h>

using namespace at::cuda::tunable;
using Bf16 = at::BFloat16;
using Fp8 = c10::Float8_e4m3fnuz;

// This and the constructor below replace libtorch_cuda's, which would ask for an NVIDIA GPU.
namespace c10::cuda {
DeviceIndex current_device() { return 0; }
}

TuningResultsValidator::TuningResultsValidator() {
    hipDeviceProp_t device;
    int version;
    char revision[128] = "";
    AT_CUDA_CHECK(hipGetDeviceProperties(&device, 0));
    TORCH_CUDABLAS_CHECK(hipblasLtGetVersion(at::cuda::getCurrentCUDABlasLtHandle(), &version));
    TORCH_CUDABLAS_CHECK(hipblasLtGetGitRevision(at::cuda::getCurrentCUDABlasLtHandle(), revision));
    std::map<std::string, std::string> of_rocm_builds = {
        {"PT_VERSION", GetPyTorchVersion()},
        {"HIP_VERSION", c10::str(HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR)},
        {"GCN_ARCH_NAME", device.gcnArchName},
        {"ROCBLAS_VERSION", c10::str(ROCBLAS_VERSION_MAJOR, ".", ROCBLAS_VERSION_MINOR, ".", ROCBLAS_VERSION_PATCH)},
        {"HIPBLASLT_VERSION", c10::str(version, "-", revision)},
    };
    for (auto [key, ours] : of_rocm_builds)
        RegisterValidator(key, [ours] { return ours; }, [ours](auto& theirs) { return theirs == ours ? OK : FAIL; });
}

namespace {
constexpr int64_t BATCH = 4;

struct Gemm {
    std::string kind, trans;
    int64_t m, n, k;
};

// The operands are host memory, for which the rig computes at once. All inputs are 0, and the output starts at 1.
template <class Op, class Params> const char* run(const Gemm& g, Params p, int64_t batch = 1) {
    std::vector<Bf16> a(batch * g.m * g.k, 0), b(batch * g.k * g.n, 0), output(batch * g.m * g.n, 1);
    p.transa = tolower(g.trans[0]), p.transb = tolower(g.trans[1]);
    p.m = g.m, p.n = g.n, p.k = g.k;
    p.a = a.data(), p.b = b.data(), p.c = output.data();
    p.lda = p.transa == 'n' ? g.m : g.k, p.ldb = p.transb == 'n' ? g.k : g.n, p.ldc = g.m;

    static Op op;
    ran_default = false;
    op(&p);  // PyTorch drops the status too
    if (ran_default) return "default";
    return std::count(output.begin(), output.end(), Bf16(1)) ? "unwritten" : "written";
}

template <BlasOp A, BlasOp B> const char* run_kind(const Gemm& g) {
    std::vector<Bf16> bias(g.m, 0);
    if (g.kind == "mm") {
        GemmParams<Bf16> p{};
        p.alpha = 1;
        return run<GemmTunableOp<Bf16, A, B>>(g, p);
    }
    if (g.kind == "bias") {
        GemmAndBiasParams<Bf16> p{};
        p.alpha = 1, p.bias = bias.data();
        return run<GemmAndBiasTunableOp<Bf16, A, B>>(g, p);
    }
    if (g.kind == "bmm") {
        GemmStridedBatchedParams<Bf16> p{};
        p.alpha = 1, p.batch = BATCH, p.stride_a = g.m * g.k, p.stride_b = g.k * g.n, p.stride_c = g.m * g.n;
        return run<GemmStridedBatchedTunableOp<Bf16, A, B>>(g, p, BATCH);
    }
    TORCH_CHECK(g.kind == "fp8" || g.kind == "fp8_rows" || g.kind == "fp8_rows_bias", "not a kind: ", g.kind);
    std::vector<float> scales(std::max(g.m, g.n), 1);
    ScaledGemmParams<Bf16> p{};
    p.a_dtype = p.b_dtype = at::kFloat8_e4m3fnuz, p.c_dtype = p.bias_dtype = at::kBFloat16;
    p.a_scale_dtype = p.b_scale_dtype = at::kFloat, p.a_scale_ptr = p.b_scale_ptr = scales.data();
    p.a_scaling_type = p.b_scaling_type = g.kind == "fp8" ? ScalingType::TensorWise : ScalingType::RowWise;
    p.bias_ptr = g.kind == "fp8_rows_bias" ? bias.data() : nullptr;
    return run<ScaledGemmTunableOp<Fp8, Fp8, Bf16, A, B>>(g, p);
}

const std::map<std::string, const char* (*)(const Gemm&)> RUNNERS = {
    {"NN", run_kind<BlasOp::N, BlasOp::N>},
    {"NT", run_kind<BlasOp::N, BlasOp::T>},
    {"TN", run_kind<BlasOp::T, BlasOp::N>},
    {"TT", run_kind<BlasOp::T, BlasOp::T>},
};
}  // namespace

int main(int argc, char** argv) {
    if (argc == 2 && argv[1] == std::string("validators")) {
        for (auto& [key, value] : getTuningContext()->GetTuningResultsValidator().GetAllValidators())
            std::cout << "Validator," << key << "," << value << "\n";
        return 0;
    }
    TORCH_CHECK(argc > 1 && argc % 5 == 1, "usage: tunableop validators | tunableop KIND TRANS M N K ...");
    for (char** word = argv + 1; *word; word += 5) {
        Gemm g{word[0], word[1], std::stoll(word[2]), std::stoll(word[3]), std::stoll(word[4])};
        std::cout << RUNNERS.at(g.trans)(g) << "\n";
    }
}
