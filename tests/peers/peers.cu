// Launches Dynamo's and SGLang's own block-copy kernels for the benchmark, in each way that could be
// their fastest. `cargo xtask gpu-bundle` fetches the kernels, which are not part of this project.

#include "prelude.cuh"

#include <dynamo.cu>
#include <sglang_registers.cuh>
#include <sglang_relayout.cuh>
#include <sglang_tma.cuh>

#include <vector>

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
static cudaError_t dynamo(const Blocks &blocks, bool uploads) {
    void **table = static_cast<void **>(blocks.pinned);
    for (size_t entry = 0; entry < blocks.count; entry++) {
        table[entry] = blocks.src + blocks.pairs[entry][0] * blocks.bytes;
        table[blocks.count + entry] = blocks.dst + blocks.pairs[entry][1] * blocks.bytes;
    }
    if (uploads) {
        cudaMemcpyAsync(blocks.device, table, 2 * blocks.count * sizeof *table, cudaMemcpyHostToDevice, blocks.stream);
        table = static_cast<void **>(blocks.device);
    }
    return kvbm_kernels_launch_vectorized_copy(table, table + blocks.count, blocks.bytes, blocks.count, blocks.stream);
}

// SGLang's kernels take indices of rows, which have a largest size, so a block may be several.
struct Rows {
    uint32_t count;
    const int32_t *from, *to;

    Rows(const Blocks &blocks, size_t row_bytes) {
        const size_t each = blocks.bytes / row_bytes;
        int32_t *table = static_cast<int32_t *>(blocks.pinned);
        count = blocks.count * each;
        for (size_t entry = 0, row = 0; entry < blocks.count; entry++)
            for (size_t part = 0; part < each; part++, row++) {
                table[row] = blocks.pairs[entry][0] * each + part;
                table[count + row] = blocks.pairs[entry][1] * each + part;
            }
        cudaMemcpyAsync(blocks.device, table, 2 * count * sizeof *table, cudaMemcpyHostToDevice, blocks.stream);
        from = static_cast<int32_t *>(blocks.device);
        to = from + count;
    }
};

template <int64_t ROW_BYTES, uint32_t UNROLL, uint32_t WIDTH>
static cudaError_t sglang_rows(const Blocks &blocks) {
    const Rows rows(blocks, ROW_BYTES);
    const sglang::HicacheKernelParams parameters = {
        .k_cache_dst = blocks.dst, .indices_dst = rows.to, .k_cache_src = blocks.src, .indices_src = rows.from,
        .kv_cache_src_stride = ROW_BYTES, .kv_cache_dst_stride = ROW_BYTES, .length = rows.count};
    const uint32_t grid = std::min(WIDTH, (rows.count - 1) / (32 * UNROLL) + 1);
    sglang::hicache_transfer_per_layer<int32_t, ROW_BYTES, UNROLL, WIDTH, 1024, true>
        <<<grid, 1024, 0, blocks.stream>>>(parameters);
    return cudaGetLastError();
}

template <uint32_t WIDTH>
static cudaError_t sglang_registers(const Blocks &blocks) {
    return blocks.bytes < 4096 ? sglang_rows<256, 4, WIDTH>(blocks) : sglang_rows<4096, 1, WIDTH>(blocks);
}

static cudaError_t sglang_tma(const Blocks &blocks, uint32_t width) {
    constexpr uint32_t STAGE_BYTES = 32 << 10, STAGES = 6, STORE_WARPS = 4;
    constexpr int SHARED_BYTES = sizeof(sglang::HicacheTmaSmem<STAGE_BYTES, STAGES>);
    const auto kernel = sglang::hicache_tma_transfer_kernel<int32_t, STAGE_BYTES, STAGES, STORE_WARPS, false>;
    static const cudaError_t prepared =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);

    const uint32_t row_bytes = std::min<size_t>(blocks.bytes, STAGE_BYTES);
    const Rows rows(blocks, row_bytes);
    const sglang::HicacheTmaParams parameters = {
        .k_src = blocks.src, .k_dst = blocks.dst, .indices_src = rows.from, .indices_dst = rows.to,
        .src_stride = row_bytes, .dst_stride = row_bytes, .row_bytes = row_bytes, .length = rows.count,
        .num_layers = 1, .units_per_row_magic = UINT32_MAX / (row_bytes / 16) + 1ull};
    const uint32_t chunks = (rows.count - 1) / sglang::hicache_tma_rows_per_chunk(STAGE_BYTES, row_bytes) + 1;
    kernel<<<std::min(width, chunks), 32 * (STORE_WARPS + 1), SHARED_BYTES, blocks.stream>>>(parameters);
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

// `Layers` in the benchmark's peers.rs: blocks in many layers. Each side has an address for each layer.
struct Layers {
    char *const *bases[2];
    size_t strides[2], layers, bytes, count;
    const size_t (*pairs)[2];
    cudaStream_t stream;
    // Room on the device for the tables, and for all the blocks.
    char *tables, *staging;
};

constexpr size_t PART_BYTES = 4096;

// Where each table lies. The peers get them for free, before any timing.
struct Tables {
    void **rows[2], **bases[2];
    int32_t *parts[2], *sources;

    explicit Tables(const Layers &copy) {
        const size_t row_count = copy.count * copy.layers, part_count = copy.count * (copy.bytes / PART_BYTES);
        rows[0] = (void **)copy.tables, rows[1] = rows[0] + row_count;
        bases[0] = rows[1] + row_count, bases[1] = bases[0] + copy.layers;
        parts[0] = (int32_t *)(bases[1] + copy.layers), parts[1] = parts[0] + part_count;
        sources = parts[1] + part_count;
    }
};

template <typename T>
static void upload(T *to, const std::vector<T> &from) {
    cudaMemcpy(to, from.data(), from.size() * sizeof(T), cudaMemcpyHostToDevice);
}

extern "C" int prepare_layers(const Layers *copy) {
    const Tables tables(*copy);
    for (int side : {0, 1}) {
        std::vector<void *> rows, bases(copy->bases[side], copy->bases[side] + copy->layers);
        std::vector<int32_t> parts, blocks;
        for (size_t entry = 0; entry < copy->count; entry++) {
            const size_t offset = copy->pairs[entry][side] * copy->strides[side];
            for (void *base : bases) rows.push_back((char *)base + offset);
            for (size_t part = 0; part < copy->bytes; part += PART_BYTES) parts.push_back((offset + part) / PART_BYTES);
            blocks.push_back(copy->pairs[entry][side]);
        }
        upload(tables.rows[side], rows), upload(tables.bases[side], bases), upload(tables.parts[side], parts);
        if (side == 0) upload(tables.sources, blocks);
    }
    return cudaDeviceSynchronize();
}

template <uint32_t WIDTH>
static cudaError_t sglang_layers(const Layers &copy, const Tables &tables) {
    const sglang::HicacheKernelParams parameters = {
        .k_cache_dst = tables.bases[1], .indices_dst = tables.parts[1], .k_cache_src = tables.bases[0],
        .indices_src = tables.parts[0], .kv_cache_src_stride = PART_BYTES, .kv_cache_dst_stride = PART_BYTES,
        .length = uint32_t(copy.count * copy.bytes / PART_BYTES), .num_layers = uint32_t(copy.layers)};
    sglang::hicache_transfer_all_layer<int32_t, PART_BYTES, 1, WIDTH, 1024, true><<<WIDTH, 1024, 0, copy.stream>>>(parameters);
    return cudaGetLastError();
}

// The two steps of its staged write-back, whose own launcher needs its Python bindings: its kernel gathers
// the blocks on the device, and one batch on the same stream takes each to the host.
template <int64_t BYTES>
static cudaError_t sglang_staged(const Layers &copy, const Tables &tables) {
    const size_t block_bytes = copy.layers * BYTES;
    const sglang::HicacheRelayoutParams parameters = {
        .k_cache_dst = copy.staging, .indices_src = tables.sources, .k_ptr_src = tables.bases[0],
        .num_pages = uint32_t(copy.count), .num_layers = uint32_t(copy.layers), .page_size = 1};
    sglang::hicache_relayout_kernel<int32_t, BYTES, true><<<copy.count * block_bytes / 16 / 256, 256, 0, copy.stream>>>(parameters);
    std::vector<void *> sources, destinations;
    for (size_t entry = 0; entry < copy.count; entry++) {
        sources.push_back(copy.staging + entry * block_bytes);
        destinations.push_back(copy.bases[1][0] + copy.pairs[entry][1] * copy.strides[1]);
    }
    std::vector<size_t> sizes(copy.count, block_bytes);
    cudaMemcpyAttributes attributes = {.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
    size_t first = 0;
    return cudaMemcpyBatchAsync(destinations.data(), sources.data(), sizes.data(), copy.count, &attributes, &first, 1, copy.stream);
}

// The ways are those of `LAYER_PEERS` in peers.rs.
extern "C" int copy_layers(unsigned way, const Layers *copy) {
    const Tables tables(*copy);
    switch (way) {
    case 0: return kvbm_kernels_launch_vectorized_copy(tables.rows[0], tables.rows[1], copy->bytes, copy->count * copy->layers, copy->stream);
    case 1: return sglang_layers<2>(*copy, tables);
    case 2:
        if (copy->bytes == 4096) return sglang_staged<4096>(*copy, tables);
        if (copy->bytes == 16384) return sglang_staged<16384>(*copy, tables);
        if (copy->bytes == 65536) return sglang_staged<65536>(*copy, tables);
    }
    return cudaErrorInvalidValue;
}
