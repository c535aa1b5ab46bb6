// A front for the rig's library that answers as hipBLASLt 0.12 does where that differs: it has no scale modes,
// and takes per-row scales through two attributes whose numbers later releases use for something else.
#include <dlfcn.h>

#include <cstddef>

enum { A_SCALE_POINTER = 5, A_SCALE_MODE = 31, B_SCALE_MODE = 32, A_POINTER_VEC = 102, B_POINTER_VEC = 103 };
constexpr int INVALID_VALUE = 3, OUTER_VEC_32F = 3;

extern "C" int hipblasLtGetVersion(void*, int* version) {
    *version = 1201;
    return 0;
}

extern "C" int hipblasLtMatmulDescSetAttribute(void* desc, int attribute, const void* value, size_t size) {
    auto set = reinterpret_cast<decltype(&hipblasLtMatmulDescSetAttribute)>(dlsym(RTLD_NEXT, __func__));
    if (attribute == A_SCALE_MODE || attribute == B_SCALE_MODE) return INVALID_VALUE;
    if (attribute != A_POINTER_VEC && attribute != B_POINTER_VEC) return set(desc, attribute, value, size);
    int side = attribute - A_POINTER_VEC;
    if (int status = set(desc, A_SCALE_MODE + side, &OUTER_VEC_32F, sizeof OUTER_VEC_32F)) return status;
    return set(desc, A_SCALE_POINTER + side, value, size);
}
