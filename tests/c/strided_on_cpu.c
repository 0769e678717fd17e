#include "on_cpu.h"

#include "../../cuda-attr/src/engine/kernels/strided/kernel.cu"

RUNNER(run_rows_kernel, cuda_attr_strided_rows, StridedJob)
RUNNER(run_tiles_kernel, cuda_attr_strided_tiles, StridedJob)
RUNNER(run_patches_kernel, cuda_attr_strided_patches, PatchJob)
RUNNER(run_gather_kernel, cuda_attr_strided_gather, GatherJob)
RUNNER(run_many_axes_kernel, cuda_attr_strided_many_axes, ManyAxesJob)
