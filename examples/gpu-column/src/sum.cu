// Each thread sums its share of the values, and adds that to the total with one atomic.
//
// The atomic has system scope, since the total may be in host memory.
template <typename T>
__device__ void sum(const T *values, size_t len, T *total) {
    size_t threads = (size_t)gridDim.x * blockDim.x;
    size_t first = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (first >= len) return;

    T share = 0;
    for (size_t index = first; index < len; index += threads) share += values[index];
    atomicAdd_system(total, share);
}

extern "C" __global__ void sum_u64(const unsigned long long *values, size_t len, unsigned long long *total) {
    sum(values, len, total);
}

extern "C" __global__ void sum_f32(const float *values, size_t len, float *total) {
    sum(values, len, total);
}
