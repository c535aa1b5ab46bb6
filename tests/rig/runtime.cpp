// A stand-in for the HIP runtime (libamdhip64): devices, streams, events, graphs and launches.
// No GPU code runs. A launch is logged and moves a virtual clock.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <utility>

#include "rig.h"

using namespace rig;
using Work = std::function<void()>;
using WallClock = std::chrono::steady_clock;
struct ihipGraph { std::vector<Work> nodes; };
struct hipGraphExec { std::vector<Work> nodes; };
struct ihipStream_t { bool is_blocking; ihipGraph* capture = nullptr; bool captures_globally = false; };
struct ihipEvent_t { uint64_t ns = 0; bool recorded = false; WallClock::time_point reached_at; };
struct ihipModuleSymbol_t { std::string name; };

namespace {
std::atomic<uint64_t> clock_ns;
std::atomic<double> slowdown{1};
std::atomic<WallClock::time_point> busy_until;  // stays in the past without FAKEHIP_PACE
std::atomic<int> blocking_captures, global_captures;
thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;
thread_local int selected_device;
thread_local hipError_t last_error;
thread_local LaunchRules launch_rules;
thread_local LaunchWatcher launch_watcher;

// The physical numbers of the devices that the variables leave. As in HIP, a bad entry ends a list.
std::vector<int> visible_devices() {
    std::vector<int> devices;
    for (int i = 0; i < atoi(setting("FAKEHIP_DEVICES", "1")); i++) devices.push_back(i);
    for (const char* name : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
        if (!getenv(name)) continue;
        std::istringstream list(getenv(name));
        std::vector<int> chosen;
        for (int i; list >> i && i >= 0 && i < int(devices.size()); list.ignore()) chosen.push_back(devices[i]);
        devices = chosen;
    }
    return devices;
}

const std::vector<int>& devices() {
    static auto& found = *new std::vector<int>(visible_devices());
    return found;
}

bool exists(int device) { return device >= 0 && device < int(devices().size()); }

// Another user of the GPU slows a whole measurement, so noise is drawn for each event, not for each launch.
void draw_noise() {
    static double noise = atof(setting("FAKEHIP_NOISE", "0"));
    static std::mt19937 random;
    static std::mutex lock;
    std::lock_guard guard(lock);
    slowdown = 1 + noise * std::uniform_real_distribution<>()(random);
}

int open_log(const char* variable) {
    return open(setting(variable, ""), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

// As on a GPU, a launch returns at once, and it is the next wait that takes the time.
void occupy_device(uint64_t ns) {
    busy_until = std::max(busy_until.load(), WallClock::now()) + std::chrono::nanoseconds(ns);
}

hipError_t wait_until(WallClock::time_point done) {
    std::this_thread::sleep_until(done);
    return hipSuccess;
}

// The time is a hash of name and grid: repeatable, different for each kernel, otherwise meaningless.
Work kernel(const std::string& name, uint64_t groups) {
    uint64_t hash = 0xcbf29ce484222325;
    for (unsigned char c : name + std::to_string(groups)) hash = (hash ^ c) * 0x100000001b3;
    static double pace = atof(setting("FAKEHIP_PACE", "0"));
    uint64_t ns = (10000 + hash % 90000) * launch_rules.time_factor * (pace ? pace : 1);
    return [&name, groups, ns] {
        static int log = open_log("FAKEHIP_LOG");
        uint64_t noisy_ns = ns * slowdown;
        clock_ns += noisy_ns;
        if (pace) occupy_device(noisy_ns);
        if (log >= 0) dprintf(log, "%s\t%lu\t%lu\t%d\n", name.c_str(), groups, ns, devices()[selected_device]);
    };
}

bool capturing(hipStream_t stream) { return stream && stream->capture; }
}  // namespace

hipError_t rig::fail(hipError_t error) { return last_error = error; }
int rig::current_device() { return selected_device; }
bool rig::is_barred_by_capture() { return global_captures && capture_mode == hipStreamCaptureModeGlobal; }
void rig::set_launch_rules(LaunchRules rules) { launch_rules = rules; }
void rig::watch_launches(LaunchWatcher watcher) { launch_watcher = std::move(watcher); }
void rig::submit(hipStream_t stream, Work work) {
    if (capturing(stream)) stream->capture->nodes.push_back(std::move(work));
    else work();
}

void rig::trace(const char* call, hipStream_t stream) {
    static int log = open_log("FAKEHIP_TRACE");
    if (log >= 0) dprintf(log, "%s\t%lu\n", call, uintptr_t(stream));
}

extern "C" {
// Devices
hipError_t hipInit(unsigned) { return hipSuccess; }
hipError_t hipRuntimeGetVersion(int* version) { *version = HIP_VERSION; return hipSuccess; }
hipError_t hipGetDevice(int* device) { *device = selected_device; return hipSuccess; }
hipError_t hipPeekAtLastError() { return last_error; }
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
const char* hipGetErrorName(hipError_t error) { return error ? "hipErrorStandIn" : "hipSuccess"; }
const char* hipGetErrorString(hipError_t error) { return hipGetErrorName(error); }

hipError_t hipDeviceSynchronize() {
    if (global_captures) return fail(hipErrorStreamCaptureUnsupported);
    trace("synchronize_device", nullptr);
    return wait_until(busy_until);
}

hipError_t hipGetDeviceCount(int* count) {
    *count = devices().size();
    return *count ? hipSuccess : fail(hipErrorNoDevice);
}

hipError_t hipSetDevice(int device) {
    if (!exists(device)) return fail(hipErrorInvalidDevice);
    selected_device = device;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* p, int device) {  // the header renames it ...R0600
    if (!exists(device)) return fail(hipErrorInvalidDevice);
    *p = {};
    const char* name = getenv("FAKEHIP_NAME");  // it may be empty, as it is in some of AMD's images
    snprintf(p->name, sizeof p->name, "%s", name ? name : "HIP stand-in (no GPU)");
    p->pciBusID = devices()[device] + 1;
    snprintf(p->gcnArchName, sizeof p->gcnArchName, "%s", setting("FAKEHIP_ARCH", "gfx90a:sramecc+:xnack-"));
    p->multiProcessorCount = atoi(setting("FAKEHIP_CUS", "104"));
    p->warpSize = strncmp(p->gcnArchName, "gfx9", 4) ? 32 : 64;
    p->totalGlobalMem = total_memory_bytes();
    p->sharedMemPerBlock = p->maxSharedMemoryPerMultiProcessor = 64 << 10;
    p->l2CacheSize = 8 << 20;
    p->maxThreadsPerBlock = 1024;
    p->maxThreadsPerMultiProcessor = 2048;
    p->clockRate = 1700000;
    p->memoryClockRate = 1600000;
    p->memoryBusWidth = 4096;
    for (int& size : p->maxGridSize) size = INT32_MAX;
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
    hipDeviceProp_t p;
    if (hipError_t error = hipGetDeviceProperties(&p, device)) return error;
    switch (attribute) {
        case hipDeviceAttributeMultiprocessorCount:
        case hipDeviceAttributePhysicalMultiProcessorCount: *value = p.multiProcessorCount; break;
        case hipDeviceAttributeWarpSize: *value = p.warpSize; break;
        case hipDeviceAttributeL2CacheSize: *value = p.l2CacheSize; break;
        case hipDeviceAttributePciDomainID: *value = p.pciDomainID; break;
        case hipDeviceAttributePciBusId: *value = p.pciBusID; break;
        case hipDeviceAttributePciDeviceId: *value = p.pciDeviceID; break;
        default: return hipErrorInvalidValue;
    }
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* text, int size, int device) {
    hipDeviceProp_t p;
    if (hipError_t error = hipGetDeviceProperties(&p, device)) return error;
    int length = snprintf(text, size, "%04x:%02x:%02x.0", p.pciDomainID, p.pciBusID, p.pciDeviceID);
    return length < size ? hipSuccess : fail(hipErrorInvalidValue);
}

// Streams and events
hipError_t hipStreamCreate(hipStream_t* stream) { return hipStreamCreateWithFlags(stream, hipStreamDefault); }
hipError_t hipStreamDestroy(hipStream_t stream) { delete stream; return hipSuccess; }
hipError_t hipEventCreate(hipEvent_t* event) { *event = new ihipEvent_t; return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { delete event; return hipSuccess; }

hipError_t hipEventSynchronize(hipEvent_t event) {
    return event ? wait_until(event->reached_at) : fail(hipErrorInvalidHandle);
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
    *stream = new ihipStream_t{flags != hipStreamNonBlocking};
    return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    if (capturing(stream)) return fail(hipErrorStreamCaptureUnsupported);
    trace("synchronize", stream);
    return wait_until(busy_until);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    if (!event) return fail(hipErrorInvalidHandle);
    *event = {clock_ns, !capturing(stream), busy_until};  // a captured event cannot be timed
    draw_noise();
    return hipSuccess;
}

hipError_t hipEventElapsedTime(float* ms, hipEvent_t start, hipEvent_t stop) {
    if (!start || !stop || !start->recorded || !stop->recorded) return fail(hipErrorInvalidHandle);
    *ms = int64_t(stop->ns - start->ns) / 1e6;
    return hipSuccess;
}

// Graphs
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    if (!stream) return fail(hipErrorStreamCaptureUnsupported);
    if (stream->capture) return fail(hipErrorIllegalState);
    stream->capture = new ihipGraph;
    blocking_captures += stream->is_blocking;
    stream->captures_globally = mode == hipStreamCaptureModeGlobal;
    global_captures += stream->captures_globally;
    return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
    if (!capturing(stream)) return fail(hipErrorIllegalState);
    *graph = std::exchange(stream->capture, nullptr);
    blocking_captures -= stream->is_blocking;
    global_captures -= stream->captures_globally;
    return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
    std::swap(*mode, capture_mode);
    return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    // The null stream waits for blocking streams, so HIP will not say anything about it while one is captured.
    if (!stream && blocking_captures) return fail(hipErrorStreamCaptureImplicit);
    *status = capturing(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    return hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* exec, hipGraph_t graph, unsigned long long) {
    *exec = new hipGraphExec{graph->nodes};
    return hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) {
    for (auto& node : exec->nodes) submit(stream, node);
    return hipSuccess;
}

hipError_t hipGraphUpload(hipGraphExec_t exec, hipStream_t) { return exec ? hipSuccess : fail(hipErrorInvalidValue); }
hipError_t hipGraphDestroy(hipGraph_t graph) { delete graph; return hipSuccess; }
hipError_t hipGraphExecDestroy(hipGraphExec_t exec) { delete exec; return hipSuccess; }

// Code objects are never parsed, so every kernel name is found.
hipError_t hipModuleLoadData(hipModule_t* module, const void*) { *module = hipModule_t(&clock_ns); return hipSuccess; }
hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }

// The library loads a file when it first launches one of its kernels.
hipError_t hipModuleLoad(hipModule_t* module, const char* path) {
    if (access(path, R_OK)) return hipErrorFileNotFound;
    trace("load", nullptr);
    std::this_thread::sleep_for(std::chrono::milliseconds(atoi(setting("FAKEHIP_LOAD_MS", "0"))));
    return hipModuleLoadData(module, nullptr);
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t, const char* name) {
    *function = new ihipModuleSymbol_t{name};
    return hipSuccess;
}

hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t x, uint32_t y, uint32_t z, uint32_t local_x,
                                    uint32_t local_y, uint32_t local_z, size_t, hipStream_t stream, void**, void**,
                                    hipEvent_t start, hipEvent_t stop, uint32_t) {
    if (!local_x || !local_y || !local_z) return fail(hipErrorInvalidValue);
    if (launch_rules.refuse || (launch_watcher && !launch_watcher(function->name)))
        return fail(hipErrorLaunchOutOfResources);
    trace("launch", stream);
    if (start) (void)hipEventRecord(start, stream);
    submit(stream, kernel(function->name, uint64_t(x / local_x) * (y / local_y) * (z / local_z)));
    return stop ? hipEventRecord(stop, stream) : hipSuccess;
}

// A generated kernel. It computes nothing. FAKEHIP_ARGUMENTS=N@FILE writes down how it was launched, with the
// first 8 bytes of each of its N arguments.
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned, unsigned, unsigned shared_bytes, hipStream_t stream, void** arguments, void**) {
    char* path;
    if (long count = strtol(setting("FAKEHIP_ARGUMENTS", "0"), &path, 10)) {
        FILE* file = fopen(path + 1, "a");
        fprintf(file, "%s %u %u %u %u %u", function->name.c_str(), x, y, z, threads, shared_bytes);
        for (long at = 0; at < count; ++at) fprintf(file, " %llu", *static_cast<unsigned long long*>(arguments[at]));
        fputc('\n', file);
        fclose(file);
    }
    return hipExtModuleLaunchKernel(function, x, y, z, 1, 1, 1, 0, stream, nullptr, nullptr, nullptr, nullptr, 0);
}

// A kernel that is compiled into its library, such as rocBLAS's gemv. Unwatched, it is hipblaslt-bench's buffer
// fill or cache flush, which does nothing and is not logged.
hipError_t hipLaunchKernel(const void*, dim3, dim3, void**, size_t, hipStream_t stream) {
    static ihipModuleSymbol_t built_in{"built_in"};
    if (!launch_watcher) return hipSuccess;
    return hipExtModuleLaunchKernel(&built_in, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr, nullptr, nullptr, 0);
}

// MIGraphX declares the same function with C++ linkage.
[[gnu::alias("hipExtModuleLaunchKernel")]] decltype(hipExtModuleLaunchKernel)
    _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j;
}
