// FAKEHIP_FAULTS is `KIND[=AMOUNT]@TEXT;...`, or the absolute path of a file that holds such a list.
// A fault applies to each launch whose kernel name or solution name contains TEXT.
#include <unistd.h>

#include <fstream>
#include <mutex>
#include <sstream>

#include "gemm.h"

using namespace rig;

namespace {
const std::map<std::string, double> USUAL_AMOUNTS = {
    {"wrong", 0.25},         // every value is too large by this share
    {"one_wrong", 1000},     // this is added to the middle element
    {"unwritten", -8},       // D is written only up to this byte; negative counts from the end
    {"k_tail", 1},           // this many terms of each sum are dropped
    {"ignores_alpha", 0},    // when beta is not 0
    {"low_precision", 256},  // K is split into this many parts, which are summed in bf16
    {"overrun", 16},         // this many bytes are written after D; negative is before it
    {"workspace", 4096},     // this many more bytes are used than the library reports
    {"launch_fails", 0},
    {"crash", 0},
    {"hang", 0},
};

struct Rule {
    std::string kind, text;
    double amount;
};
std::mutex lock;
std::vector<Rule> rules;

Rule parse(const std::string& entry) {
    size_t at = entry.find('@'), equals = entry.find('=');
    auto usual = USUAL_AMOUNTS.find(entry.substr(0, std::min(at, equals)));
    if (at == entry.npos || usual == USUAL_AMOUNTS.end()) die(("not a fault: " + entry).c_str());
    return {usual->first, entry.substr(at + 1), equals < at ? atof(entry.c_str() + equals + 1) : usual->second};
}
}  // namespace

void rig::read_faults() {
    std::string text = setting("FAKEHIP_FAULTS", "");
    if (text[0] == '/') {
        std::ifstream file(text);
        text.clear();
        std::getline(file, text);
    }
    std::lock_guard guard(lock);
    rules.clear();
    std::istringstream list(text);
    for (std::string entry; std::getline(list, entry, ';');) rules.push_back(parse(entry));
}

Faults rig::faults_of(const std::function<std::string()>& kernel_names) {
    std::lock_guard guard(lock);
    Faults faults;
    std::string names = rules.empty() ? "" : kernel_names();
    for (const Rule& rule : rules)
        if (names.find(rule.text) != names.npos) faults.amounts[rule.kind] = rule.amount;
    return faults;
}

void rig::misbehave(const Faults& faults, Range d, char* spare_workspace, const void* workspace) {
    if (faults["crash"]) die("memory access fault: injected");
    while (faults["hang"]) pause();
    if (auto bytes = faults["overrun"])
        scribble(d.begin, *bytes < 0 ? Range(d.begin + int64_t(*bytes), d.begin) : Range::of(d.end, *bytes));
    if (auto bytes = faults["workspace"]) scribble(workspace, Range::of(spare_workspace, *bytes));
}
