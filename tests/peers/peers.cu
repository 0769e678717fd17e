// Launches Dynamo's and SGLang's own block-copy kernels for the benchmark, in each way that could be
// their fastest. `cargo xtask gpu-bundle` fetches the kernels, which are not part of this project.

#include "prelude.cuh"

#include <dynamo.cu>
#include <sglang_registers.cuh>
#include <sglang_tma.cuh>

// `Blocks` in the benchmark's peers.rs.
struct Blocks {
    char *src, *dst;
    size_t bytes, count;
    const size_t (*pairs)[2];
    cudaStream_t stream;
    // Room for the tables, in pinned memory and on the device.
    void *pinned, *device;
};

// Its kernel takes a table of sources and one of destinations.
static cudaError_t dynamo(const Blocks &it, bool uploads) {
    void **table = static_cast<void **>(it.pinned);
    for (size_t entry = 0; entry < it.count; entry++) {
        table[entry] = it.src + it.pairs[entry][0] * it.bytes;
        table[it.count + entry] = it.dst + it.pairs[entry][1] * it.bytes;
    }
    if (uploads) {
        cudaMemcpyAsync(it.device, table, 2 * it.count * sizeof *table, cudaMemcpyHostToDevice, it.stream);
        table = static_cast<void **>(it.device);
    }
    return kvbm_kernels_launch_vectorized_copy(table, table + it.count, it.bytes, it.count, it.stream);
}

// SGLang's kernels take indices of rows, which have a largest size, so a block may be several.
struct Rows {
    uint32_t count;
    const int32_t *from, *to;

    Rows(const Blocks &it, size_t row_bytes) {
        const size_t each = it.bytes / row_bytes;
        int32_t *table = static_cast<int32_t *>(it.pinned);
        count = it.count * each;
        for (size_t entry = 0, row = 0; entry < it.count; entry++)
            for (size_t part = 0; part < each; part++, row++) {
                table[row] = it.pairs[entry][0] * each + part;
                table[count + row] = it.pairs[entry][1] * each + part;
            }
        cudaMemcpyAsync(it.device, table, 2 * count * sizeof *table, cudaMemcpyHostToDevice, it.stream);
        from = static_cast<int32_t *>(it.device);
        to = from + count;
    }
};

template <int64_t ROW_BYTES, uint32_t UNROLL, uint32_t WIDTH>
static cudaError_t sglang_rows(const Blocks &it) {
    const Rows rows(it, ROW_BYTES);
    const sglang::HicacheKernelParams parameters = {
        .k_cache_dst = it.dst, .indices_dst = rows.to, .k_cache_src = it.src, .indices_src = rows.from,
        .kv_cache_src_stride = ROW_BYTES, .kv_cache_dst_stride = ROW_BYTES, .length = rows.count};
    const uint32_t grid = std::min(WIDTH, (rows.count - 1) / (32 * UNROLL) + 1);
    sglang::hicache_transfer_per_layer<int32_t, ROW_BYTES, UNROLL, WIDTH, 1024, true>
        <<<grid, 1024, 0, it.stream>>>(parameters);
    return cudaGetLastError();
}

template <uint32_t WIDTH>
static cudaError_t sglang_registers(const Blocks &it) {
    return it.bytes < 4096 ? sglang_rows<256, 4, WIDTH>(it) : sglang_rows<4096, 1, WIDTH>(it);
}

static cudaError_t sglang_tma(const Blocks &it, uint32_t width) {
    constexpr uint32_t STAGE_BYTES = 32 << 10, STAGES = 6, STORE_WARPS = 4;
    constexpr int SHARED_BYTES = sizeof(sglang::HicacheTmaSmem<STAGE_BYTES, STAGES>);
    const auto kernel = sglang::hicache_tma_transfer_kernel<int32_t, STAGE_BYTES, STAGES, STORE_WARPS, false>;
    static const cudaError_t prepared =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);

    const uint32_t row_bytes = std::min<size_t>(it.bytes, STAGE_BYTES);
    const Rows rows(it, row_bytes);
    const sglang::HicacheTmaParams parameters = {
        .k_src = it.src, .k_dst = it.dst, .indices_src = rows.from, .indices_dst = rows.to,
        .src_stride = row_bytes, .dst_stride = row_bytes, .row_bytes = row_bytes, .length = rows.count,
        .num_layers = 1, .units_per_row_magic = UINT32_MAX / (row_bytes / 16) + 1ull};
    const uint32_t chunks = (rows.count - 1) / sglang::hicache_tma_rows_per_chunk(STAGE_BYTES, row_bytes) + 1;
    kernel<<<std::min(width, chunks), 32 * (STORE_WARPS + 1), SHARED_BYTES, it.stream>>>(parameters);
    return prepared ? prepared : cudaGetLastError();
}

// Ways 0 and 1 are Dynamo's, and the rest SGLang's.
extern "C" int copy_blocks(unsigned way, const Blocks *blocks) {
    switch (way) {
    case 0: case 1: return dynamo(*blocks, way);
    case 2: return sglang_registers<2>(*blocks);
    case 3: return sglang_registers<16>(*blocks);
    case 4: return sglang_registers<132>(*blocks);
    case 5: return sglang_tma(*blocks, 4);
    case 6: return sglang_tma(*blocks, 16);
    case 7: return sglang_tma(*blocks, 132);
    default: return cudaErrorInvalidValue;
    }
}
