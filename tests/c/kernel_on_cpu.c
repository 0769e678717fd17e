#include "on_cpu.h"

#include "../../cuda-attr/src/engine/kernels/kernel.cu"

RUNNER(run_mover_kernel, cuda_attr_move, Job)
RUNNER(run_small_kernel, cuda_attr_move_small, SmallBlocks)
RUNNER(run_thin_kernel, cuda_attr_move_thin, Job)
