// Runs one bf16 linear layer with the hipBLASLt solution that a gemmtune service has for it. If there is none
// that this process can confirm, it says why and runs the library's default. See docs/other-languages.md.
//
// It needs ROCm, libcurl and nlohmann/json (on Debian and Ubuntu: libcurl4-openssl-dev nlohmann-json3-dev).
//
//   g++ -std=c++17 -D__HIP_PLATFORM_AMD__ -I/opt/rocm/include client.cpp -o client -L/opt/rocm/lib -Wl,-rpath,/opt/rocm/lib -lhipblaslt -lamdhip64 -lcurl
//   GEMMTUNE_SERVER=http://127.0.0.1:8000 ./client M N K [TARGET_ID]
//
// GEMMTUNE_TOKEN is sent if it is set. GEMMTUNE_TIMEOUT_S limits each request; the default is 2 seconds.
#include <curl/curl.h>
#include <hip/hip_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <hipblaslt/hipblaslt-ext.hpp>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using nlohmann::json;
using std::to_string;

constexpr size_t WORKSPACE_BYTES = 76 << 20;  // what gemmtune tunes for, unless it is told otherwise
constexpr size_t MAX_ANSWER_BYTES = 1 << 20;
constexpr long DEFAULT_TIMEOUT_MS = 2000;

// Both hipError_t and hipblasStatus_t are 0 for success.
void check(int status, const std::string& call) {
    if (status) throw std::runtime_error(call + " failed with status " + to_string(status));
}
#define CHECK(function, ...) check(function(__VA_ARGS__), #function)

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

// ---- The GEMM ----

// D = transpose(A) * B, column-major. A layer has m outputs, n tokens and k inputs, and its weight is A.
struct Gemm {
    const int m, n, k;
    const float alpha = 1, beta = 0;
    hipblasLtMatmulDesc_t operation;
    hipblasLtMatrixLayout_t a, b, d;

    Gemm(int m, int n, int k) : m(m), n(n), k(k) {
        const int32_t transposed = HIPBLAS_OP_T;
        CHECK(hipblasLtMatmulDescCreate, &operation, HIPBLAS_COMPUTE_32F, HIP_R_32F);
        CHECK(hipblasLtMatmulDescSetAttribute, operation, HIPBLASLT_MATMUL_DESC_TRANSA, &transposed,
              sizeof transposed);
        CHECK(hipblasLtMatrixLayoutCreate, &a, HIP_R_16BF, k, m, k);
        CHECK(hipblasLtMatrixLayoutCreate, &b, HIP_R_16BF, k, n, k);
        CHECK(hipblasLtMatrixLayoutCreate, &d, HIP_R_16BF, m, n, m);
    }
    Gemm(const Gemm&) = delete;
    ~Gemm() {
        for (auto layout : {a, b, d}) hipblasLtMatrixLayoutDestroy(layout);
        hipblasLtMatmulDescDestroy(operation);
    }

    // The same GEMM in the service's terms. Whatever you change above, change here too.
    json problem() const { return {{"m", m}, {"n", n}, {"k", k}, {"dtype", "bf16"}, {"trans_a", "T"}}; }
};

struct Buffers {
    void *a, *b, *d, *workspace;
};

// Find one for each problem, and keep it for all of that problem's launches.
struct Kernel {
    hipblasLtMatmulAlgo_t algo;
    size_t workspace_bytes;
};

Kernel default_kernel(hipblasLtHandle_t handle, const Gemm& gemm) {
    hipblasLtMatmulPreference_t preference;
    const uint64_t limit = WORKSPACE_BYTES;
    CHECK(hipblasLtMatmulPreferenceCreate, &preference);
    CHECK(hipblasLtMatmulPreferenceSetAttribute, preference, HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
          &limit, sizeof limit);
    hipblasLtMatmulHeuristicResult_t pick{};
    int count = 0;  // with an override file, the library reads this before it sets it
    auto status = hipblasLtMatmulAlgoGetHeuristic(handle, gemm.operation, gemm.a, gemm.b, gemm.d, gemm.d,
                                                  preference, 1, &pick, &count);
    hipblasLtMatmulPreferenceDestroy(preference);
    check(status, "hipblasLtMatmulAlgoGetHeuristic");
    if (count == 0) throw std::runtime_error("hipBLASLt has no kernel for this problem");
    return {pick.algo, WORKSPACE_BYTES};
}

void launch(hipblasLtHandle_t handle, const Gemm& gemm, const Kernel& kernel, const Buffers& buffers,
            hipStream_t stream) {
    CHECK(hipblasLtMatmul, handle, gemm.operation, &gemm.alpha, buffers.a, gemm.a, buffers.b, gemm.b,
          &gemm.beta, buffers.d, gemm.d, buffers.d, gemm.d, &kernel.algo, buffers.workspace,
          kernel.workspace_bytes, stream);
}

// ---- Asking the service ----

// Ask the library that is loaded, not its headers: the program may run with another build than it was
// compiled with.
json describe_target(hipblasLtHandle_t handle) {
    int version, device;
    char revision[256] = {};
    hipDeviceProp_t properties;
    CHECK(hipblasLtGetVersion, handle, &version);
    CHECK(hipblasLtGetGitRevision, handle, revision);
    CHECK(hipGetDevice, &device);
    CHECK(hipGetDeviceProperties, &properties, device);
    return {{"backend", "hipblaslt"},
            {"version", to_string(version)},
            {"revision", std::string(revision)},
            {"arch", std::string(properties.gcnArchName)},
            {"device_name", std::string(properties.name)},
            {"compute_units", properties.multiProcessorCount}};
}

size_t collect(char* data, size_t, size_t bytes, void* destination) {
    auto& text = *static_cast<std::string*>(destination);
    if (text.size() + bytes > MAX_ANSWER_BYTES) return 0;  // ends the transfer with an error
    text.append(data, bytes);
    return bytes;
}

// The body of a 200 answer. Anything else throws, with the service's own explanation if it gave one.
json post(const std::string& route, const json& body) {
    std::string url = variable("GEMMTUNE_SERVER");
    if (url.empty()) throw std::runtime_error("GEMMTUNE_SERVER is not set");
    if (url.back() == '/') url.pop_back();
    const std::string token = variable("GEMMTUNE_TOKEN"), request = body.dump();
    const long timeout_ms = 1000 * std::atof(variable("GEMMTUNE_TIMEOUT_S").c_str());

    std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
    if (!curl || !headers) throw std::runtime_error("libcurl did not start");
    if (!token.empty()) curl_slist_append(headers.get(), ("Authorization: Bearer " + token).c_str());

    std::string text;
    curl_easy_setopt(curl.get(), CURLOPT_URL, (url + route).c_str());
    curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, request.c_str());
    curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, timeout_ms > 0 ? timeout_ms : DEFAULT_TIMEOUT_MS);
    curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);  // signals are not safe in a program with threads
    curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &text);
    const CURLcode error = curl_easy_perform(curl.get());
    if (error == CURLE_WRITE_ERROR) throw std::runtime_error("the answer from " + route + " is too long");
    if (error) throw std::runtime_error("no answer from " + route + ": " + curl_easy_strerror(error));

    long status = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
    json answer = json::parse(text, nullptr, /*allow_exceptions=*/false);
    const std::string summary = route + " answered " + to_string(status);
    if (!answer.is_object()) throw std::runtime_error(summary + ", but not with a JSON object");
    if (status != 200) throw std::runtime_error(summary + ": " + answer.value("detail", "no reason given"));
    return answer;
}

// A miss is queued for tuning, so a later run finds it.
json fetch_result(const json& target, std::string target_id, const Gemm& gemm) {
    // Find the id first. Given a description that it does not know, /v1/solve would queue the problem for a
    // new target, which no worker has.
    if (target_id.empty()) target_id = post("/v1/targets/match", target).at("id").get<std::string>();
    json request = {{"target", target_id}, {"problem", gemm.problem()}, {"workspace_bytes", WORKSPACE_BYTES}};
    return post("/v1/solve", request).at("result");
}

// ---- Confirming the answer ----

// hipblasLtMatmul launches any index and reports success, even if the kernel is for other types or another
// GPU. So nothing runs before it has passed every check here.
Kernel confirm(hipblasLtHandle_t handle, const Gemm& gemm, const json& target, const json& result) {
    for (const auto& [field, ours] : target.items()) {
        const json& theirs = result.at("target").at(field);
        if (theirs == ours) continue;
        throw std::runtime_error("it was tuned with " + field + " " + theirs.dump() + ", not " + ours.dump());
    }
    if (!result.at("verified").get<bool>()) throw std::runtime_error("its output was never checked");

    const json& solution = result.at("solution");
    const auto index = solution.at("index").get<int>();
    const auto workspace_bytes = solution.at("workspace_bytes").get<size_t>();
    const std::string subject = "index " + to_string(index);
    const std::string workspace = to_string(workspace_bytes) + " bytes of workspace";
    if (workspace_bytes > WORKSPACE_BYTES)
        throw std::runtime_error(subject + " needs " + workspace + ", which is too much");

    // An algo must come from the library. One that is filled in by hand crashes it.
    std::vector<int> indices{index};
    std::vector<hipblasLtMatmulHeuristicResult_t> found;
    if (hipblaslt_ext::getAlgosFromIndex(handle, indices, found) || found.empty())
        throw std::runtime_error(subject + " does not exist in this build of hipBLASLt");
    hipblasLtMatmulAlgo_t algo = found.front().algo;

    // Each build numbers its solutions anew, and two builds can report the same version and revision.
    if (hipblaslt_ext::getSolutionNameFromAlgo(handle, algo) != solution.at("name").get<std::string>())
        throw std::runtime_error(subject + " is another solution in this build of hipBLASLt");

    // Offer the workspace that it was timed and checked with, and no more: a Stream-K kernel divides its work
    // in another way when it gets more.
    algo.max_workspace_bytes = workspace_bytes;
    size_t needed_bytes = 0;
    auto refused = hipblaslt_ext::matmulIsAlgoSupported(handle, gemm.operation, &gemm.alpha, gemm.a, gemm.b,
                                                        &gemm.beta, gemm.d, gemm.d, algo, needed_bytes);
    if (refused || needed_bytes > workspace_bytes)
        throw std::runtime_error(subject + " does not support this problem with " + workspace);
    return {algo, workspace_bytes};
}

// ---- Putting it together ----

void run_tuned_or_default(hipblasLtHandle_t handle, const Gemm& gemm, const Buffers& buffers,
                          hipStream_t stream, const std::string& target_id) {
    try {
        const json target = describe_target(handle);
        Kernel tuned = confirm(handle, gemm, target, fetch_result(target, target_id, gemm));
        launch(handle, gemm, tuned, buffers, stream);
        std::cout << "ran the tuned solution: index " << hipblaslt_ext::getIndexFromAlgo(tuned.algo) << "\n";
    } catch (const std::exception& why) {  // also nlohmann's, for an answer with a missing or mistyped field
        (void)hipGetLastError();           // or the application would find a failed launch's error later
        launch(handle, gemm, default_kernel(handle, gemm), buffers, stream);
        std::cout << "ran the default: " << why.what() << "\n";
    }
}

// Stands in for your data: the whole numbers from -limit to limit, over and over.
void* make_input(size_t count, int limit) {
    std::vector<uint16_t> values(count);
    for (size_t i = 0; i < count; i++) {
        const float value = int(i % (2 * limit + 1)) - limit;
        uint32_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        values[i] = bits >> 16;  // a bf16 is the upper half of a float
    }
    void* memory;
    CHECK(hipMalloc, &memory, count * sizeof(uint16_t));
    CHECK(hipMemcpy, memory, values.data(), count * sizeof(uint16_t), hipMemcpyHostToDevice);
    return memory;
}

// The sum of each element times its position, counted from 1.
double checksum(const void* output, size_t count) {
    std::vector<uint16_t> values(count);
    CHECK(hipMemcpy, values.data(), output, count * sizeof(uint16_t), hipMemcpyDeviceToHost);
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = uint32_t(values[i]) << 16;
        float value;
        std::memcpy(&value, &bits, sizeof value);
        sum += double(value) * (i + 1);
    }
    return sum;
}

int parse_size(const std::string& text) {
    const bool is_number = text.size() <= 9 && text.find_first_not_of("0123456789") == text.npos;
    const int size = is_number ? std::atoi(text.c_str()) : 0;
    if (size == 0) throw std::runtime_error("a size must be from 1 to 999999999, not '" + text + "'");
    return size;
}

int main(int argc, char** argv) try {
    if (argc != 4 && argc != 5) throw std::runtime_error("usage: client M N K [TARGET_ID]");
    const size_t m = parse_size(argv[1]), n = parse_size(argv[2]), k = parse_size(argv[3]);
    curl_global_init(CURL_GLOBAL_DEFAULT);

    hipblasLtHandle_t handle;
    CHECK(hipblasLtCreate, &handle);
    // That clears its Stream-K flags on the null stream, for which a non-blocking stream would not wait.
    CHECK(hipStreamSynchronize, nullptr);
    hipStream_t stream;
    CHECK(hipStreamCreate, &stream);

    Buffers buffers{make_input(k * m, 3), make_input(k * n, 5), nullptr, nullptr};
    CHECK(hipMalloc, &buffers.d, m * n * sizeof(uint16_t));
    CHECK(hipMalloc, &buffers.workspace, WORKSPACE_BYTES);

    const Gemm gemm(m, n, k);
    run_tuned_or_default(handle, gemm, buffers, stream, argc == 5 ? argv[4] : "");
    CHECK(hipStreamSynchronize, stream);
    std::cout << "checksum: " << to_string(checksum(buffers.d, m * n)) << "\n";

    for (void* memory : {buffers.a, buffers.b, buffers.d, buffers.workspace}) CHECK(hipFree, memory);
    CHECK(hipStreamDestroy, stream);
    CHECK(hipblasLtDestroy, handle);
    curl_global_cleanup();
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
