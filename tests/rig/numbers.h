// Reading and writing elements of each of hipBLASLt's types.
#pragma once
#include <hip/library_types.h>

#include <cmath>
#include <cstring>

#include "rig.h"

namespace rig {

inline size_t item_bytes(hipDataType type) {
    switch (type) {
        case HIP_R_64F: return 8;
        case HIP_R_32F: case HIP_R_32I: return 4;
        case HIP_R_16F: case HIP_R_16BF: return 2;
        case HIP_R_8I: case HIP_R_8F_E4M3: case HIP_R_8F_E5M2: return 1;
        case HIP_R_8F_E4M3_FNUZ: case HIP_R_8F_E5M2_FNUZ: return 1;
        default: die("cannot compute with this data type");
    }
}

// The value of each code of an 8-bit float. Codes 0 to `largest` are finite and ascending.
// In the FNUZ types that is all of them, and the code of -0 is the only NaN.
struct Float8 {
    float values[256];
    int largest;

    Float8(int mantissa_bits, int bias, int largest) : largest(largest) {
        for (int code = 0; code < 128; code++) {
            int exponent = code >> mantissa_bits, mantissa = code & ((1 << mantissa_bits) - 1);
            if (exponent) mantissa += 1 << mantissa_bits;
            float value = std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
            values[code] = code <= largest ? value : NAN;
            values[code + 128] = -values[code];
        }
        if (is_fnuz()) values[0x80] = NAN;
    }

    bool is_fnuz() const { return largest == 0x7f; }

    uint8_t nearest(float value) const {  // saturating, ties to even
        if (std::isnan(value)) return is_fnuz() ? 0x80 : 0x7f;
        float size = std::abs(value);
        int code = std::lower_bound(values, values + largest, size) - values;
        if (code) {
            float up = values[code] - size, down = size - values[code - 1];
            code -= down < up || (down == up && code % 2);
        }
        return !code && is_fnuz() ? 0 : code | std::signbit(value) << 7;
    }
};
inline const Float8 E4M3(3, 7, 0x7e), E5M2(2, 15, 0x7b), E4M3_FNUZ(3, 8, 0x7f), E5M2_FNUZ(2, 16, 0x7f);

inline const Float8& float8(hipDataType type) {
    if (type == HIP_R_8F_E4M3_FNUZ) return E4M3_FNUZ;
    if (type == HIP_R_8F_E5M2_FNUZ) return E5M2_FNUZ;
    return type == HIP_R_8F_E4M3 ? E4M3 : E5M2;
}

template <class Stored, class T, class Convert>
void gather(const char* from, int64_t count, T* to, int64_t to_step, Convert convert) {
    for (int64_t i = 0; i < count; i++) to[i * to_step] = convert(reinterpret_cast<const Stored*>(from)[i]);
}

// Converts `count` consecutive elements.
template <class T> void load(hipDataType type, const char* from, int64_t count, T* to, int64_t to_step = 1) {
    auto same = [](auto value) { return T(value); };
    auto widen = [](uint16_t bits) { return __builtin_bit_cast(float, uint32_t{bits} << 16); };
    auto look_up = [table = float8(type).values](uint8_t code) { return table[code]; };
    switch (type) {
        case HIP_R_64F: return gather<double>(from, count, to, to_step, same);
        case HIP_R_32F: return gather<float>(from, count, to, to_step, same);
        case HIP_R_16F: return gather<_Float16>(from, count, to, to_step, [](float value) { return value; });
        case HIP_R_16BF: return gather<uint16_t>(from, count, to, to_step, widen);
        case HIP_R_32I: return gather<int32_t>(from, count, to, to_step, same);
        case HIP_R_8I: return gather<int8_t>(from, count, to, to_step, same);
        default: return gather<uint8_t>(from, count, to, to_step, look_up);
    }
}

inline double load_one(hipDataType type, const void* from) {
    double value;
    load(type, static_cast<const char*>(from), 1, &value);
    return value;
}

template <class T> void store(hipDataType type, char* to, T value) {
    auto put = [to](auto stored) { memcpy(to, &stored, sizeof stored); };
    auto whole = [value](double limit) { return std::clamp<double>(std::nearbyint(value), -limit - 1, limit); };
    auto bits = __builtin_bit_cast(uint32_t, float(value));
    switch (type) {
        case HIP_R_64F: return put(double(value));
        case HIP_R_32F: return put(float(value));
        case HIP_R_16F: return put(_Float16(float(value)));
        case HIP_R_16BF: return put(uint16_t(std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16));
        case HIP_R_32I: return put(int32_t(whole(INT32_MAX)));
        case HIP_R_8I: return put(int8_t(whole(INT8_MAX)));
        default: return put(float8(type).nearest(value));
    }
}

}  // namespace rig
