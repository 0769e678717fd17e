#include "on_cpu.h"

#include "../../cuda-attr/src/mover/strided/kernel.cu"

_Static_assert(sizeof(Job) == 1072, "StridedJob in mover_kernel.rs has this size");

RUNNER(run_rows_kernel, cuda_attr_strided_rows, Job)
RUNNER(run_tiles_kernel, cuda_attr_strided_tiles, Job)
