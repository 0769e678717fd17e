#include "on_cpu.h"

// The compiler cannot see that thread 0 sets a variable before the others read it.
#undef SHARED
#define SHARED static _Thread_local

#include "../../cuda-attr/src/engine/packing/kernel.cu"

RUNNER(run_pack, cuda_attr_pack, PackJob)
RUNNER(run_unpack, cuda_attr_unpack, PackJob)
