// Just enough of a rocBLAS 5.2 to run the provider in CI, where the real one takes too long to unpack: plain f32
// GEMMs. Unlike Debian's builds, it also lists a solution of hipBLASLt's.
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <vector>

namespace {
constexpr int PLAIN = -20, WITH_WORKSPACE = -21, WITH_ATOMICS = -22, DELEGATED = 7;
constexpr int INVALID_VALUE = 11, SIZE_UNCHANGED = 10, MEMORY_ERROR = 5, NO_TRANSPOSE = 111;

struct Handle {
    void* own_memory = nullptr;
    size_t workspace_bytes = 0;
    bool allows_atomics = false, is_query = false;
    hipStream_t stream = nullptr;

    std::vector<int> solutions() const {
        std::vector<int> indices{PLAIN, DELEGATED};
        if (workspace_bytes >= 3000) indices.push_back(WITH_WORKSPACE);
        if (allows_atomics) indices.push_back(WITH_ATOMICS);
        return indices;
    }
};

std::vector<float> fetch(const void* matrix, int rows, int cols, int ld) {
    std::vector<float> copy(size_t(cols - 1) * ld + rows);
    (void)hipMemcpy(copy.data(), matrix, copy.size() * sizeof(float), hipMemcpyDefault);
    return copy;
}
}  // namespace

#define GEMM_ARGUMENTS                                                                                             \
    Handle *h, int op_a, int op_b, int m, int n, int k, const float *alpha, const void *A, int, int lda,           \
        const void *B, int, int ldb, const float *beta, const void *C, int, int ldc, void *D, int, int ldd, int, int

extern "C" {
int rocblas_get_version_string(char* text, size_t size) { return snprintf(text, size, "5.2.0.abc123") < 0; }
const char* rocblas_status_to_string(int) { return "an imitated error"; }
void rocblas_device_malloc_set_default_memory_size(size_t) {}
int rocblas_create_handle(Handle** h) { *h = new Handle; return hipMalloc(&(*h)->own_memory, 256) ? MEMORY_ERROR : 0; }
int rocblas_set_stream(Handle* h, hipStream_t stream) { h->stream = stream; return 0; }
int rocblas_set_atomics_mode(Handle* h, int mode) { h->allows_atomics = mode; return 0; }
int rocblas_start_device_memory_size_query(Handle* h) { h->is_query = true; return 0; }
int rocblas_stop_device_memory_size_query(Handle* h, size_t* size) { h->is_query = false; *size = 0; return 0; }
int rocblas_gemm_strided_batched_ex() { return INVALID_VALUE; }
int rocblas_gemm_strided_batched_ex_get_solutions() { return INVALID_VALUE; }

int rocblas_set_workspace(Handle* h, void*, size_t size) {
    if (h->own_memory && hipFree(h->own_memory)) return MEMORY_ERROR;
    h->own_memory = nullptr, h->workspace_bytes = size;
    return 0;
}

int rocblas_gemm_ex_get_solutions(GEMM_ARGUMENTS, unsigned, int* list, int* count) {
    *count = 0;
    for (int index : h->solutions()) {
        if (list) list[*count] = index;
        ++*count;
    }
    return 0;
}

int rocblas_gemm_ex(GEMM_ARGUMENTS, int index, unsigned) {
    if (h->is_query) return SIZE_UNCHANGED;
    bool is_listed = !index;
    for (int listed : h->solutions()) is_listed |= index == listed;
    if (!is_listed) return INVALID_VALUE;

    bool a_is_plain = op_a == NO_TRANSPOSE, b_is_plain = op_b == NO_TRANSPOSE;
    auto a = a_is_plain ? fetch(A, m, k, lda) : fetch(A, k, m, lda);
    auto b = b_is_plain ? fetch(B, k, n, ldb) : fetch(B, n, k, ldb);
    auto c = fetch(C, m, n, ldc), d = fetch(D, m, n, ldd);
    for (int j = 0; j < n; j++)
        for (int i = 0; i < m; i++) {
            double sum = 0;
            for (int p = 0; p < k; p++)
                sum += double(a[a_is_plain ? i + p * lda : p + i * lda]) * b[b_is_plain ? p + j * ldb : j + p * ldb];
            d[i + j * ldd] = *alpha * sum + (*beta ? *beta * c[i + j * ldc] : 0);
        }
    return hipMemcpy(D, d.data(), d.size() * sizeof(float), hipMemcpyDefault) ? MEMORY_ERROR : 0;
}
}
