#include "on_cpu.h"

#define BITS_AS(name, To, From)                     \
    static To name(From value) {                    \
        union { From from; To to; } both = {value}; \
        return both.to;                             \
    }

BITS_AS(__uint_as_float, float, unsigned)
BITS_AS(__float_as_uint, unsigned, float)
BITS_AS(__longlong_as_double, double, unsigned long long)

// A GPU has instructions for these two, and the tests lend them from Rust.
float from_f16(unsigned short bits);
unsigned short to_f16(float value);

#include "../../cuda-attr/src/engine/convert/kernel.cu"

RUNNER(run_convert_rows, cuda_attr_convert_rows, ConvertJob)
RUNNER(run_convert_tiles, cuda_attr_convert_tiles, ConvertJob)
