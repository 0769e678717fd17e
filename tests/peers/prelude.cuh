// SGLang's kernels expect these from headers that depend on its Python bindings.

#include <cuda.h>

#include <cstdint>
#include <type_traits>

#define SGL_ARCH_HOPPER_OR_GREATER 1
#define SGL_DEVICE __forceinline__ __device__
#define SGL_DEVICE_HOST __forceinline__ __device__ __host__

namespace sglang::device {

inline constexpr uint32_t kWarpThreads = 32;

SGL_DEVICE constexpr auto div_ceil(auto total, auto part) { return (total + part - 1) / part; }

namespace warp {
inline constexpr uint32_t kFullMask = UINT32_MAX;
}

namespace pointer {
template <typename Unit = char, typename Pointee>
SGL_DEVICE Pointee *offset(Pointee *start, auto... distances) {
    using Step = std::conditional_t<std::is_const_v<Pointee>, const Unit, Unit>;
    return reinterpret_cast<Pointee *>(reinterpret_cast<Step *>(start) + (0 + ... + distances));
}
}

}
