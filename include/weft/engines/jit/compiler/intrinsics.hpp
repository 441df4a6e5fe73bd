// All that generated kernels need from the GPU. Tests replace this text, and run the same kernels on the host.
// It includes no CUDA header, which would double NVRTC's time.
#pragma once

#include <string_view>

namespace weft::detail::jit {

inline constexpr std::string_view intrinsics_source = R"cuda(
#define DEVICE __device__ __forceinline__
#define SHARED __shared__
#define DYNAMIC_SHARED(name, bytes) extern __shared__ __attribute__((aligned(1024))) char name[]
#define KERNEL(name, ...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const Arguments at)
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

DEVICE unsigned thread_index() { return threadIdx.x; }
DEVICE unsigned block_index() { return blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }

template <class T>
DEVICE T shuffle_xor(T value, int mask) { return __shfl_xor_sync(0xffffffffu, value, mask); }

// A value that the whole warp has. The compiler then knows that, and branches on it without diverging.
DEVICE unsigned shuffle_uniform(unsigned value) { return __shfl_sync(0xffffffffu, value, 0); }

// Every thread calls this before it touches global memory. The next kernel's launch then overlaps this one's work.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Brings memory into L2, which all writes go through. So this alone is safe before the wait.
DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" :: "l"(address)); }

// Among the blocks of a cooperative launch. A block arrives after a barrier, and whoever counts it sees its writes.
DEVICE void arrive(unsigned long long* count) {
  if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u64 [%0], 1;" :: "l"(count) : "memory");
}
DEVICE void await_arrivals(const unsigned long long* count, unsigned long long wanted) {
  for (unsigned long long seen = 0; threadIdx.x == 0 && seen < wanted;) {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(count) : "memory");
  }
  __syncthreads();
}

DEVICE unsigned shared_address(const void* address) { return unsigned(__cvta_generic_to_shared(address)); }

// Starts to fill 16 bytes of shared memory with `bytes` from global memory, and zeros after them. It needs sm_80.
DEVICE void start_copy(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :: "r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
}

DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A gate in shared memory opens each time that `count` have arrived. It is PTX's mbarrier.
DEVICE void set_up_gate(unsigned long long* gate, unsigned count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(shared_address(gate)), "r"(count) : "memory");
}
DEVICE void arrive_after_copies(unsigned long long* gate) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(shared_address(gate)) : "memory");
}
DEVICE void arrive_as_warp(unsigned long long* gate) {
  __syncwarp();
  if (threadIdx.x % 32 != 0) return;
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" :: "r"(shared_address(gate)) : "memory");
}

// Waits for an opening of this parity, which is 0 for the first. Before that one, a wait for 1 returns at once.
DEVICE void await_gate(unsigned long long* gate, unsigned parity) {
#if __CUDA_ARCH__ >= 900
#define POLL "try_wait"
#else
#define POLL "test_wait"
#endif
  asm volatile("{ .reg .pred open; again: mbarrier." POLL ".parity.shared.b64 open, [%0], %1; @!open bra again; }"
               :: "r"(shared_address(gate)), "r"(parity) : "memory");
#undef POLL
}

// A warp adds a [16, 16] times [16, 8] product to `c`, in the fragments of PTX's mma.m16n8k16. It needs sm_80.
template <bool IsBf16>
DEVICE void add_tile_product(float* c, const unsigned* a, const unsigned* b) {
#define MMA(types) asm("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32 " \
                       "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                       : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
                       : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (IsBf16) MMA("bf16.bf16");
  else MMA("f16.f16");
#undef MMA
}

// a * b + c on two halves each. It needs sm_80.
template <bool IsBf16>
DEVICE unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
  if constexpr (IsBf16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// (a & mask) ^ flips, of which the compiler would make two instructions.
DEVICE unsigned mask_and_flip(unsigned a, unsigned mask, unsigned flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(a) : "r"(mask), "r"(flips));
  return a;
}

// The lower or the upper halves of two words, as one.
DEVICE unsigned same_halves(unsigned a, unsigned b, bool upper) { return __byte_perm(a, b, upper ? 0x7632 : 0x5410); }

// No access is marked read-only (ld.global.nc), since the compiler may move those above the wait.
enum Caching { normal, bypass_l1, evict_first, in_order };

template <int Count>
struct alignas(4 * Count) Words { unsigned word[Count]; };

template <Caching Hint, int Count>
DEVICE void read_words(unsigned* w, const void* from) {
  if constexpr (Count == 4 && Hint == bypass_l1) {
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
  } else if constexpr (Count == 4 && Hint == evict_first) {
    asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
  } else if constexpr (Count == 4 && Hint == in_order) {
    asm volatile("ld.relaxed.cta.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
  } else if constexpr (Count == 4) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
  } else {
    const Words<Count> words = *static_cast<const Words<Count>*>(from);
    EACH(k, Count) w[k] = words.word[k];
  }
}

template <Caching Hint, int Count>
DEVICE void write_words(void* to, const unsigned* w) {
  if constexpr (Count == 4 && Hint == evict_first) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  } else if constexpr (Count == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  } else {
    Words<Count> words;
    EACH(k, Count) words.word[k] = w[k];
    *static_cast<Words<Count>*>(to) = words;
  }
}

DEVICE float decode_f16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned encode_f16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE unsigned encode_bf16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

#if __CUDA_ARCH__ >= 890
#define HAS_FP8_CONVERSIONS
DEVICE float decode_e4m3(unsigned short bits) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bits));
  return decode_f16(pair);
}
DEVICE unsigned saturate_to_e4m3(float value) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(value));
  return pair;
}
DEVICE unsigned saturate_to_e5m2(float value) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(value));
  return pair;
}
#endif

// Each is within 2 ulp. The first two flush subnormals.
DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float approximate_quotient(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
)cuda";

}  // namespace weft::detail::jit
