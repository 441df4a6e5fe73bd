// CUDA's keywords, special registers, barriers and shuffles.
//
// The files in ptx/ are all that kernels need from the GPU. Tests replace each with a file of the same name, and run
// the same kernels on the host. None includes a CUDA header, which would double NVRTC's time.
#pragma once

#define DEVICE __device__ __forceinline__
#define SHARED __shared__
#define DYNAMIC_SHARED(name, bytes) extern __shared__ __attribute__((aligned(1024))) char name[]
#define KERNEL(name, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Parameter parameter)
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

namespace weft::device {

DEVICE unsigned thread_index() { return threadIdx.x; }
DEVICE unsigned block_index() { return blockIdx.x; }
DEVICE unsigned block_count() { return gridDim.x; }

DEVICE void barrier() { __syncthreads(); }
DEVICE void warp_barrier() { __syncwarp(); }

template <class T>
DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

template <class T>
DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(0xffffffffu, value, lane);
}

// A bit for each lane of the warp.
DEVICE unsigned ballot(bool holds) { return __ballot_sync(0xffffffffu, holds); }

DEVICE unsigned popcount(unsigned bits) { return __popc(bits); }

// A value that the whole warp has. The compiler then knows that, and branches on it without diverging.
DEVICE unsigned shuffle_uniform(unsigned value) { return __shfl_sync(0xffffffffu, value, 0); }

DEVICE unsigned shared_address(const void* address) { return unsigned(__cvta_generic_to_shared(address)); }

// True in one thread of the warp, always the same. The whole warp calls it.
DEVICE bool elect_one() {
#if __CUDA_ARCH__ >= 900
  unsigned is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected;
#else
  return threadIdx.x % 32 == 0;
#endif
}

}  // namespace weft::device
