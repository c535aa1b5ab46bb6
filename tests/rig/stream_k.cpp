// FAKEHIP_STREAM_K is `BYTES@TEXT`. Debian's builds have no Stream-K kernel, so this gives the kernels whose
// name contains TEXT the one trait that matters to a caller: their need depends on the limit that is offered.
// Tensile asks for its ideal workspace if that fits, and otherwise for none, and then runs a slower schedule.
#include "gemm.h"

using namespace rig;

StreamK rig::stream_k_of(const std::function<std::string()>& kernel_names, size_t limit_bytes) {
    const char* rule = setting("FAKEHIP_STREAM_K", nullptr);
    if (!rule) return {};
    char* at;
    size_t ideal_bytes = strtoull(rule, &at, 10);
    if (at == rule || *at != '@') die("FAKEHIP_STREAM_K must be BYTES@TEXT");
    const char* text = at + 1;
    if (*text && kernel_names().find(text) == std::string::npos) return {};
    return ideal_bytes <= limit_bytes ? StreamK{ideal_bytes, 1} : StreamK{0, 1.4};
}

std::shared_ptr<const Effect> rig::partial_sums_in(Range workspace) {
    auto effect = std::make_shared<Effect>();
    effect->output = workspace;
    effect->is_dense = true;
    effect->apply = [](Range part, auto&) { memset(part.begin, 0x3c, part.size()); };
    return effect;
}
