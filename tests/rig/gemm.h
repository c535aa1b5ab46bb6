// One GEMM, as the rig computes it, and the ways in which it can be made to go wrong.
#pragma once
#include <map>
#include <optional>
#include <string>

#include "numbers.h"

namespace rig {

struct Matrix {
    hipDataType type;
    int64_t rows, cols, ld, stride = 0;
    int32_t batch = 1;
    const char* data = nullptr;

    int64_t offset(int64_t row, int64_t col, int64_t entry) const {
        return (row + col * ld + entry * stride) * item_bytes(type);
    }
    Range range() const {
        return data && rows && cols && batch ? Range::of(data, offset(rows, cols - 1, batch - 1)) : Range();
    }
};

// The faults that apply to one launch: each kind with its amount.
struct Faults {
    std::map<std::string, double> amounts;

    std::optional<double> operator[](const std::string& kind) const {
        auto found = amounts.find(kind);
        return found == amounts.end() ? std::nullopt : std::optional(found->second);
    }
};

// What Stream-K changes about one launch. The defaults are an ordinary kernel's.
struct StreamK {
    size_t workspace_bytes = 0;
    double time_factor = 1;
};

struct Gemm {
    Matrix a, b, c, d;
    Matrix bias, scale_a, scale_b;  // one column each; no data if unused
    bool trans_a, trans_b, relu, gelu;
    double alpha, beta;
    Faults faults;
};

// gemm.cpp
std::shared_ptr<const Effect> effect_of(Gemm gemm);

// faults.cpp
void read_faults();
Faults faults_of(const std::function<std::string()>& kernel_names);
// The faults that are more than wrong numbers.
void misbehave(const Faults& faults, Range d, char* spare_workspace, const void* workspace);

// stream_k.cpp
StreamK stream_k_of(const std::function<std::string()>& kernel_names, size_t limit_bytes);
std::shared_ptr<const Effect> partial_sums_in(Range workspace);

}  // namespace rig
