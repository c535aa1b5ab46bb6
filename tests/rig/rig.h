// What the parts of the rig share. docs/rig.md lists the settings.
#pragma once
#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace rig {

inline const char* setting(const char* name, const char* fallback) {
    const char* value = getenv(name);
    return value && *value ? value : fallback;
}

// Ends the process, as the real runtime does when a kernel faults.
[[noreturn]] inline void die(const char* why) {
    fprintf(stderr, "HIP stand-in: %s\n", why);
    _Exit(134);
}

struct Range {
    char* begin = nullptr;
    char* end = nullptr;

    Range() = default;
    Range(char* begin, char* end) : begin(begin), end(end) {}
    static Range of(const void* at, size_t size) { return {(char*)at, (char*)at + size}; }
    bool empty() const { return begin >= end; }
    size_t size() const { return end - begin; }
    Range operator&(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
    bool operator==(Range other) const { return begin == other.begin && end == other.end; }
};

// A kernel's effect on memory, which can wait until somebody looks.
struct Effect {
    Range output;
    std::vector<Range> inputs;
    // Effects with equal outputs and equal patterns write the same bytes.
    std::vector<int64_t> pattern;
    bool is_dense = false;      // it writes every byte of `output`
    bool reads_output = false;  // each element depends on what was there before
    // Writes the elements that start within `part`. The inputs may have been moved, so they are passed in.
    std::function<void(Range part, const std::vector<const char*>& inputs)> apply;
};

// How the runtime treats the kernels that the library launches for one GEMM.
struct LaunchRules {
    bool refuse = false;
    double time_factor = 1;
};

// Is told the name of each kernel that its thread launches, and says whether the launch may go ahead.
using LaunchWatcher = std::function<bool(const std::string& kernel_name)>;

// runtime.cpp
hipError_t fail(hipError_t error);  // remembers it for hipGetLastError
int current_device();
bool is_barred_by_capture();  // whether a capture on any thread forbids this one to allocate or free
void submit(hipStream_t stream, std::function<void()> work);  // runs at once, unless it is being captured
void set_launch_rules(LaunchRules rules);                     // on this thread
void watch_launches(LaunchWatcher watcher);                   // on this thread
void trace(const char* call, hipStream_t stream);             // adds a line to FAKEHIP_TRACE

// memory.cpp
size_t total_memory_bytes();
void defer(std::shared_ptr<const Effect> effect);
void scribble(const void* allocation, Range range);  // a stray write; outside that allocation it is fatal

}  // namespace rig
