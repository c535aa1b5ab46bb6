// D = epilogue(alpha * scales * op(A) * op(B) + beta * C) on the CPU, for any part of D.
#include "gemm.h"

using namespace rig;

namespace {
constexpr int64_t BLOCK = 256;  // rows, columns and depth of what is converted and multiplied at a time
constexpr int64_t PITCH = BLOCK + 16;  // not a power of two, which would crowd a few cache sets
constexpr int64_t STRIP_COLS = 4;

struct Window {
    int64_t entry, row, col, rows, cols;
};

// Fills to[i + p * PITCH], with p along K, for a matrix that is stored either way round.
template <class T>
void pack(const Matrix& m, bool depth_is_rows, int64_t entry, int64_t at, int64_t size, int64_t k, int64_t depth,
          T* to) {
    if (depth_is_rows)
        for (int64_t i = 0; i < size; i++) load(m.type, m.data + m.offset(k, at + i, entry), depth, to + i, PITCH);
    else
        for (int64_t p = 0; p < depth; p++) load(m.type, m.data + m.offset(at, k + p, entry), size, to + p * PITCH);
}

template <class T> void multiply_add(const T* a, const T* b, T* sums, const Window& w, int64_t depth) {
    typedef T Lanes __attribute__((vector_size(32), aligned(sizeof(T))));
    constexpr int64_t LANES = sizeof(Lanes) / sizeof(T);
    for (int64_t i = 0; i < w.rows; i += 2 * LANES)
        for (int64_t j = 0; j < w.cols; j += STRIP_COLS) {
            Lanes strip[STRIP_COLS][2] = {};
            for (int64_t p = 0; p < depth; p++) {
                auto column = reinterpret_cast<const Lanes*>(a + i + p * PITCH);
                for (int s = 0; s < STRIP_COLS; s++)
                    for (int half = 0; half < 2; half++) strip[s][half] += column[half] * b[j + s + p * PITCH];
            }
            for (int s = 0; s < STRIP_COLS; s++)
                for (int half = 0; half < 2; half++)
                    reinterpret_cast<Lanes*>(sums + i + (j + s) * PITCH)[half] += strip[s][half];
        }
}

template <class T> class Computation {
public:
    explicit Computation(const Gemm& gemm) : g(gemm) {}

    void write(Range part) {
        const Matrix& d = g.d;
        int64_t item = item_bytes(d.type);
        // The first element at or after an address, counted from the start of D.
        auto element = [&](const char* address) { return (address - d.data + item - 1) / item; };
        for (int64_t entry = 0; entry < d.batch; entry++) {
            int64_t first = std::max<int64_t>(element(part.begin) - entry * d.stride, 0);
            int64_t end = std::min(element(part.end) - entry * d.stride, d.ld * d.cols);
            // At most a partial column, whole columns, and another partial column.
            while (first < end) {
                int64_t row = first % d.ld, col = first / d.ld;
                int64_t cols = row ? 1 : std::max<int64_t>((end - first) / d.ld, 1);
                write({entry, row, col, std::min(d.rows, end - col * d.ld) - row, cols});
                first = (col + cols) * d.ld;
            }
        }
    }

private:
    void write(Window all) {
        for (int64_t j = 0; j < all.cols; j += BLOCK)
            for (int64_t i = 0; i < all.rows; i += BLOCK) {
                int64_t rows = std::min(BLOCK, all.rows - i), cols = std::min(BLOCK, all.cols - j);
                Window w{all.entry, all.row + i, all.col + j, rows, cols};
                sum(w);
                finish(w);
            }
    }

    void sum(const Window& w) {
        int64_t k_end = (g.trans_a ? g.a.rows : g.a.cols) - g.faults["k_tail"].value_or(0);
        auto parts = g.faults["low_precision"];
        int64_t step = parts ? std::clamp<int64_t>(k_end / *parts, 1, BLOCK) : BLOCK;
        std::fill_n(sums, w.cols * PITCH, 0);
        for (int64_t k = 0; k < k_end; k += step) {
            int64_t depth = std::min(step, k_end - k);
            pack(g.a, g.trans_a, w.entry, w.row, w.rows, k, depth, a);
            pack(g.b, !g.trans_b, w.entry, w.col, w.cols, k, depth, b);
            multiply_add(a, b, sums, w, depth);
            if (parts) round_sums_to_bf16(w);
        }
    }

    void round_sums_to_bf16(const Window& w) {
        for (int64_t i = 0; i < w.cols * PITCH; i++) {
            char rounded[2];
            store(HIP_R_16BF, rounded, sums[i]);
            sums[i] = load_one(HIP_R_16BF, rounded);
        }
    }

    void finish(const Window& w) {
        T alpha = g.beta && g.faults["ignores_alpha"] ? 1 : g.alpha;
        T factor = 1 + g.faults["wrong"].value_or(0), offset = g.faults["one_wrong"].value_or(0);
        T bias[BLOCK], row_scales[BLOCK], col_scales[BLOCK], c[BLOCK] = {};
        load_vector(g.bias, w.row, w.rows, bias, 0);
        load_vector(g.scale_a, w.row, w.rows, row_scales, 1);
        load_vector(g.scale_b, w.col, w.cols, col_scales, 1);
        int64_t item = item_bytes(g.d.type);
        const char* middle = g.d.data + g.d.offset(g.d.rows / 2, g.d.cols / 2, g.d.batch / 2);
        for (int64_t j = 0; j < w.cols; j++) {
            if (g.beta) load(g.c.type, g.c.data + g.c.offset(w.row, w.col + j, w.entry), w.rows, c);
            char* to = const_cast<char*>(g.d.data) + g.d.offset(w.row, w.col + j, w.entry);
            for (int64_t i = 0; i < w.rows; i++, to += item) {
                T x = alpha * row_scales[i] * col_scales[j] * sums[i + j * PITCH] + T(g.beta) * c[i] + bias[i];
                if (g.relu) x = std::max<T>(x, 0);
                if (g.gelu) x = x / 2 * (1 + std::tanh(T(0.7978845608028654) * (x + T(0.044715) * x * x * x)));
                store(g.d.type, to, x * factor + (to == middle ? offset : 0));
            }
        }
    }

    static void load_vector(const Matrix& vector, int64_t at, int64_t count, T* to, T neutral) {
        if (vector.data && vector.rows > 1) load(vector.type, vector.data + vector.offset(at, 0, 0), count, to);
        else std::fill_n(to, count, vector.data ? load_one(vector.type, vector.data) : neutral);
    }

    const Gemm& g;
    // Callers hold the lock on device memory.
    static inline T a[BLOCK * PITCH], b[BLOCK * PITCH], sums[BLOCK * PITCH];
};
}  // namespace

std::shared_ptr<const Effect> rig::effect_of(Gemm gemm) {
    const Matrix& d = gemm.d;
    auto effect = std::make_shared<Effect>();
    effect->output = d.range();
    if (auto from = gemm.faults["unwritten"]) {
        int64_t size = d.range().size();
        effect->output.end = effect->output.begin + std::clamp<int64_t>(*from < 0 ? size + *from : *from, 0, size);
    }
    effect->pattern = {int64_t(item_bytes(d.type)), d.rows, d.cols, d.ld, d.stride, d.batch};
    effect->is_dense = d.range().size() == d.rows * d.cols * d.batch * item_bytes(d.type);
    effect->reads_output = gemm.beta && gemm.c.data == d.data;

    std::vector<Matrix Gemm::*> inputs = {&Gemm::a, &Gemm::b, &Gemm::bias, &Gemm::scale_a, &Gemm::scale_b};
    if (gemm.beta && !effect->reads_output) inputs.push_back(&Gemm::c);
    for (auto input : inputs) effect->inputs.push_back((gemm.*input).range());

    effect->apply = [gemm, inputs](Range part, const std::vector<const char*>& data) {
        Gemm moved = gemm;
        for (size_t i = 0; i < inputs.size(); i++) (moved.*inputs[i]).data = data[i];
        // Doubles hold the sums of 8-bit integers exactly.
        if (gemm.a.type == HIP_R_64F || gemm.a.type == HIP_R_8I) Computation<double>(moved).write(part);
        else Computation<float>(moved).write(part);
    };
    return effect;
}
