// A model for the benchmark to copy beside: 16 layers of Llama-3-8B's shapes with random weights, replayed
// as a graph. It loads the memory and the multiprocessors as the real one does, and computes nothing useful.

#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <chrono>
#include <map>

using Number = __nv_bfloat16;

constexpr int LAYERS = 16, WIDTH = 4096, QKV = 6144, HIDDEN = 14336;
constexpr int DECODE_TOKENS = 64, MOST_TOKENS = 8192;
// A step uploads this much before it computes, and reads as much back afterwards.
constexpr size_t SMALL_COPY_BYTES = 256 << 10;
// The keys and the values of one token.
constexpr size_t TOKEN_WORDS = 2 * 8 * 128 * sizeof(Number) / sizeof(uint4);

__global__ void randomize(Number *numbers, size_t count) {
    for (size_t index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x) {
        unsigned hash = index * 2654435761u;
        hash = (hash ^ hash >> 15) * 2246822519u;
        numbers[index] = (int)(hash ^ hash >> 13) / 2147483648.f * 0.03f;
    }
}

// Stands for a norm, an activation or a sum: one pass over some activations.
__global__ void pass(uint4 *out, const uint4 *in) {
    size_t index = blockIdx.x * blockDim.x + threadIdx.x;
    out[index] = in[index];
}

// Stands for attention: each thread block reads its share of the cache.
__global__ void attend(unsigned *out, const uint4 *cache, size_t words_each) {
    unsigned sum = 0;
#pragma unroll 8
    for (size_t index = threadIdx.x; index < words_each; index += blockDim.x) {
        uint4 word = cache[blockIdx.x * words_each + index];
        sum ^= word.x ^ word.y ^ word.z ^ word.w;
    }
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

static Number *random_numbers(size_t count) {
    Number *numbers = nullptr;
    if (cudaMalloc(&numbers, count * sizeof(Number)) == cudaSuccess) randomize<<<1024, 256>>>(numbers, count);
    return numbers;
}

struct Model {
    cudaStream_t stream;
    cublasHandle_t blas;
    Number *weights, *cache, *input, *output, *scratch;
    char *on_host, *on_device;
    // By the number of tokens, and of the SMs that cuBLAS leaves free.
    std::map<std::pair<int, int>, cudaGraphExec_t> steps;
    bool has_failed = false;

    Model() {
        weights = random_numbers((size_t)LAYERS * WIDTH * (QKV + WIDTH + 3 * HIDDEN));
        cache = random_numbers(64 * 1024 * TOKEN_WORDS * 8);
        for (Number **activations : {&input, &output, &scratch}) *activations = random_numbers(MOST_TOKENS * 2 * HIDDEN);
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        has_failed = cublasCreate(&blas) || cublasSetStream(blas, stream) ||
                     cublasSetWorkspace(blas, random_numbers(16 << 20), 32 << 20) ||
                     cudaMallocHost(&on_host, SMALL_COPY_BYTES) || cudaMalloc(&on_device, SMALL_COPY_BYTES) ||
                     cudaDeviceSynchronize();
    }

    void enqueue(int tokens, size_t cached_tokens) {
        const Number *next = weights;
        const auto multiply = [&](int outputs, int inputs) {
            const float one = 1, zero = 0;
            has_failed |= cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, outputs, tokens, inputs, &one, next, CUDA_R_16BF,
                                       inputs, input, CUDA_R_16BF, inputs, &zero, output, CUDA_R_16BF, outputs,
                                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) != CUBLAS_STATUS_SUCCESS;
            next += (size_t)outputs * inputs;
        };
        const auto pass_over = [&](int width) {
            pass<<<tokens * width / 8 / 256, 256, 0, stream>>>((uint4 *)scratch, (uint4 *)output);
        };
        for (int layer = 0; layer < LAYERS; layer++) {
            pass_over(WIDTH), multiply(QKV, WIDTH);
            attend<<<512, 256, 0, stream>>>((unsigned *)scratch, (uint4 *)cache, cached_tokens * TOKEN_WORDS / 512);
            multiply(WIDTH, WIDTH), pass_over(WIDTH);
            pass_over(WIDTH), multiply(2 * HIDDEN, WIDTH);
            pass_over(HIDDEN), pass_over(HIDDEN), multiply(WIDTH, HIDDEN), pass_over(WIDTH);
        }
    }

    // A decode step has a token for each of 64 requests of 1,024. Any other step is a prefill.
    cudaGraphExec_t graph_of(int tokens, int free_sms) {
        cudaGraphExec_t &step = steps[{tokens, free_sms}];
        if (step) return step;
        const size_t cached_tokens = tokens == DECODE_TOKENS ? DECODE_TOKENS * 1024 : tokens;
        int sms = 0;
        has_failed |= cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0) ||
                      cublasSetSmCountTarget(blas, free_sms ? sms - free_sms : 0);
        cudaGraph_t graph = nullptr;
        enqueue(tokens, cached_tokens);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
        enqueue(tokens, cached_tokens);
        has_failed |= cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&step, graph, 0);
        return step;
    }
};

// Runs a whole step, and returns its seconds, or -1 if anything has failed. A step of 0 tokens only copies.
extern "C" double model_step(int tokens, int free_sms) {
    static Model model;
    const cudaGraphExec_t graph = tokens && !model.has_failed ? model.graph_of(tokens, free_sms) : nullptr;
    const auto start = std::chrono::steady_clock::now();
    if (model.has_failed ||
        cudaMemcpyAsync(model.on_device, model.on_host, SMALL_COPY_BYTES, cudaMemcpyDefault, model.stream) ||
        (graph && cudaGraphLaunch(graph, model.stream)) ||
        cudaMemcpyAsync(model.on_host, model.on_device, SMALL_COPY_BYTES, cudaMemcpyDefault, model.stream) ||
        cudaStreamSynchronize(model.stream))
        return -1;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
