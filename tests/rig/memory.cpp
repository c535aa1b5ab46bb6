// Device memory, which is host memory, and the effects that are still owed to it.
//
// A GEMM is computed only for the bytes that a copy reads, so the thousands of launches that a tuner merely
// times cost nothing. What a caller sees through HIP is what running everything at once would have given.
#include <sys/mman.h>

#include <cstring>
#include <list>
#include <map>
#include <mutex>

#include "rig.h"

using namespace rig;

namespace {
constexpr int HOST = -1;

// Effects keep a block's pages after hipFree, for as long as they may still read them.
struct Block {
    Range range;
    int device;
    ~Block() { munmap(range.begin, range.size()); }
};

// An input as it was at the launch: in place until something is about to overwrite it, then a copy.
struct Input {
    Range range;
    std::shared_ptr<Block> block;
    std::vector<char> copy;
};

struct Launch {
    std::shared_ptr<const Effect> effect;
    std::vector<std::shared_ptr<Input>> inputs;
};

// Launches into one output, oldest first, and the parts of it that have been neither read nor overwritten.
struct Debt {
    std::vector<Launch> launches;
    std::vector<Range> owed;

    const Effect& last() const { return *launches.back().effect; }

    bool touches(Range range) const {
        return std::any_of(owed.begin(), owed.end(), [&](Range part) { return !(part & range).empty(); });
    }

    void forgive(Range range) {
        std::vector<Range> rest;
        for (Range part : owed)
            for (Range side : {Range(part.begin, range.begin) & part, Range(range.end, part.end) & part})
                if (!side.empty()) rest.push_back(side);
        owed = rest;
    }
};

// Never destroyed: frees arrive while the process exits.
auto& lock = *new std::mutex;
auto& blocks = *new std::map<char*, std::shared_ptr<Block>>;
auto& debts = *new std::list<Debt>;
auto& inputs_in_place = *new std::map<std::pair<char*, char*>, std::weak_ptr<Input>>;

size_t free_bytes() {
    size_t used = size_t(atoll(setting("FAKEHIP_BUSY_MIB", "0"))) << 20;
    for (auto& [_, block] : blocks)
        if (block->device == current_device()) used += block->range.size();
    return total_memory_bytes() - std::min(used, total_memory_bytes());
}

// The device allocation in which a range starts, or null for host memory.
std::shared_ptr<Block> device_block(Range range) {
    auto after = blocks.upper_bound(range.begin);
    if (after == blocks.begin()) return nullptr;
    auto block = std::prev(after)->second;
    if (range.begin >= block->range.end || block->device == HOST) return nullptr;
    if (range.end > block->range.end) die("memory access fault: past the end of an allocation");
    return block;
}

void forgive(Range range) {
    for (Debt& debt : debts)
        if (debt.touches(range)) debt.forgive(range);
    debts.remove_if([](const Debt& debt) { return debt.owed.empty(); });
}

void before_read(Range range) {
    bool paid = false;
    for (Debt& debt : debts)
        for (Range owed : debt.owed) {
            if ((owed & range).empty()) continue;
            paid = true;
            for (Launch& launch : debt.launches) {
                std::vector<const char*> data;
                for (auto& input : launch.inputs)
                    data.push_back(input->copy.empty() ? input->range.begin : input->copy.data());
                launch.effect->apply(owed & range, data);
            }
        }
    if (paid) forgive(range);
}

void preserve_inputs(Range range) {
    for (auto entry = inputs_in_place.begin(); entry != inputs_in_place.end();) {
        bool is_hit = !(Range(entry->first.first, entry->first.second) & range).empty();
        if (auto input = is_hit ? entry->second.lock() : nullptr)
            input->copy.assign(input->range.begin, input->range.end);
        entry = is_hit || entry->second.expired() ? inputs_in_place.erase(entry) : std::next(entry);
    }
}

void before_overwrite(Range range) {
    device_block(range);
    forgive(range);
    preserve_inputs(range);
}

std::shared_ptr<Input> hold(Range range) {
    before_read(range);
    auto& shared = inputs_in_place[{range.begin, range.end}];
    auto input = shared.lock();
    if (!input) shared = input = std::make_shared<Input>(Input{range, device_block(range), {}});
    return input;
}

hipError_t allocate(void** pointer, size_t size, int device) {
    std::lock_guard guard(lock);
    *pointer = nullptr;
    if (is_barred_by_capture()) return fail(hipErrorStreamCaptureUnsupported);
    if (!size) return hipSuccess;
    if (device != HOST && size > free_bytes()) return fail(hipErrorOutOfMemory);
    // Pages cost nothing until they are written.
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return fail(hipErrorOutOfMemory);
    madvise(pages, size, MADV_HUGEPAGE);
    blocks[(char*)pages].reset(new Block{Range::of(pages, size), device});
    *pointer = pages;
    return hipSuccess;
}
}  // namespace

size_t rig::total_memory_bytes() { return size_t(atoll(setting("FAKEHIP_MEMORY_MIB", "65536"))) << 20; }

void rig::defer(std::shared_ptr<const Effect> effect) {
    static bool always_at_once = atoi(setting("FAKEHIP_COMPUTE", "0"));
    std::lock_guard guard(lock);
    Range output = effect->output;
    // The caller can touch host memory without telling us, so nothing that involves it can wait.
    bool at_once = !device_block(output) || always_at_once;
    Launch launch{effect, {}};
    for (Range range : effect->inputs) {
        launch.inputs.push_back(hold(range));
        at_once |= !range.empty() && !launch.inputs.back()->block;
    }
    if (effect->is_dense && !effect->reads_output) forgive(output);

    auto newest = std::find_if(debts.rbegin(), debts.rend(), [&](Debt& debt) { return debt.touches(output); });
    bool continues = newest != debts.rend() && newest->owed == std::vector{output}
                     && newest->last().output == output && newest->last().pattern == effect->pattern;
    Debt& debt = continues ? *newest : debts.emplace_back(Debt{{}, {output}});
    if (!effect->reads_output) debt.launches.clear();
    debt.launches.push_back(std::move(launch));
    preserve_inputs(output);
    if (at_once) before_read(output);
}

void rig::scribble(const void* allocation, Range range) {
    std::lock_guard guard(lock);
    auto block = device_block(Range::of(allocation, 0));
    if (!block || !((range & block->range) == range)) die("memory access fault: outside an allocation");
    before_overwrite(range);
    memset(range.begin, 0x3c, range.size());
}

extern "C" {
hipError_t hipMalloc(void** pointer, size_t size) { return allocate(pointer, size, current_device()); }
hipError_t hipHostMalloc(void** pointer, size_t size, unsigned) { return allocate(pointer, size, HOST); }
hipError_t hipMallocManaged(void** pointer, size_t size, unsigned) { return allocate(pointer, size, HOST); }
hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }

hipError_t hipFree(void* pointer) {
    if (is_barred_by_capture()) return fail(hipErrorStreamCaptureUnsupported);
    std::lock_guard guard(lock);
    auto block = blocks.find((char*)pointer);
    if (block == blocks.end()) return pointer ? fail(hipErrorInvalidValue) : hipSuccess;
    forgive(block->second->range);
    blocks.erase(block);
    return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
    std::lock_guard guard(lock);
    *attributes = {};
    attributes->type = device_block(Range::of(pointer, 0)) ? hipMemoryTypeDevice : hipMemoryTypeUnregistered;
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t* available, size_t* total) {
    std::lock_guard guard(lock);
    *available = free_bytes();
    *total = total_memory_bytes();
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind, hipStream_t stream) {
    submit(stream, [=] {
        std::lock_guard guard(lock);
        device_block(Range::of(from, size));
        before_read(Range::of(from, size));
        before_overwrite(Range::of(to, size));
        memmove(to, from, size);
    });
    return hipSuccess;
}

hipError_t hipMemsetAsync(void* to, int byte, size_t size, hipStream_t stream) {
    trace("fill", stream);
    submit(stream, [=] {
        std::lock_guard guard(lock);
        before_overwrite(Range::of(to, size));
        memset(to, byte, size);
    });
    return hipSuccess;
}

hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t lines,
                            hipMemcpyKind kind, hipStream_t stream) {
    if (width > to_pitch || width > from_pitch) return fail(hipErrorInvalidPitchValue);
    if (!lines) return hipSuccess;
    submit(stream, [=] {  // one GEMM for all lines is far quicker than one for each
        std::lock_guard guard(lock);
        before_read(Range::of(from, (lines - 1) * from_pitch + width));
    });
    for (size_t i = 0; i < lines; i++)
        (void)hipMemcpyAsync((char*)to + i * to_pitch, (const char*)from + i * from_pitch, width, kind, stream);
    return hipSuccess;
}

hipError_t hipMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t lines, hipStream_t stream) {
    if (width > pitch) return fail(hipErrorInvalidValue);
    for (size_t i = 0; i < lines; i++) (void)hipMemsetAsync((char*)to + i * pitch, byte, width, stream);
    return hipSuccess;
}

hipError_t hipMemcpy(void* to, const void* from, size_t size, hipMemcpyKind kind) {
    return hipMemcpyAsync(to, from, size, kind, nullptr);
}

hipError_t hipMemset(void* to, int byte, size_t size) { return hipMemsetAsync(to, byte, size, nullptr); }
}
