// The host's stand-in for weft/device/ptx/wgmma.cuh.
// A product runs only when it is awaited, so that reading its sums or freeing its factors too early shows.
#pragma once

#include "weft/device/ptx/cvt.cuh"

#include "engines/jit/host/deferred.hpp"

namespace weft::device {

DEVICE int swizzle_of(unsigned long long descriptor) {
  if (descriptor >> 62 != 1 && descriptor >> 62 != 2) machine->fault("a descriptor has another swizzle");
  return descriptor >> 62 == 2 ? 64 : 128;
}

// One thread's share of a product, with the layouts of PTX's manual.
struct HostProduct {
  float* d;
  unsigned long long a, b;
  float (*decode)(unsigned pair, int index);
  int n;
  bool transposes_a, transposes_b, accumulates;
  bool has_rows;   // the left factor came in registers
  float rows[64];  // the thread's two
  void (*run_on_bytes)(const HostProduct&) = nullptr;

  void read_line(float* line, const char* shared, unsigned long long descriptor, bool is_transposed, unsigned i) const {
    const unsigned start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16,
                   stride = (descriptor >> 32 & 0x3fff) * 16;
    const int bytes = swizzle_of(descriptor);
    EACH(k, 16) {
      const unsigned offset = is_transposed ? i / 64 * leading + i % 64 * 2 + k / 8 * stride + k % 8 * 128
                                            : i / 8 * stride + i % 8 * bytes + k * 2;
      line[k] = decode(*reinterpret_cast<const uint16_t*>(shared + swizzled(start + offset, bytes)), 0);
    }
  }

  void run() {
    if (run_on_bytes != nullptr) return run_on_bytes(*this);
    const char* shared = machine->dynamic_shared(0);
    const unsigned thread = thread_index() % 128;
    float column[16];
    if (!has_rows)
      EACH(lower, 2)
        read_line(rows + 16 * lower, shared, a, transposes_a, thread / 32 * 16 + lower * 8 + thread % 32 / 4);
    EACH(j, n / 4) {
      read_line(column, shared, b, transposes_b, j / 2 * 8 + thread % 4 * 2 + j % 2);
      EACH(lower, 2) {
        float& sum = d[j / 2 * 4 + lower * 2 + j % 2];
        if (!accumulates) sum = 0;
        EACH(k, 16) sum += rows[16 * lower + k] * column[k];
      }
    }
  }
};

DEVICE auto& pending_products() { return test::Deferred<HostProduct>::of(*machine); }

DEVICE void wgmma_fence() {}
DEVICE void wgmma_commit() { pending_products().commit(); }
template <int Pending>
DEVICE void wgmma_wait() {
  pending_products().wait(Pending);
  warp_barrier();
}
template <class T>
DEVICE void wgmma_pin(T&) {}

template <int N>
struct Wgmma {
  static_assert(N % 16 == 0 && N <= 256);

  template <bool IsBf16, bool TransposesA, bool TransposesB>
  static void shared(float* d, unsigned long long a, unsigned long long b, bool accumulates) {
    pending_products().add({d, a, b, half_of<IsBf16>, N, TransposesA, TransposesB, accumulates, false, {}});
  }

  template <bool IsBf16, bool TransposesB>
  static void registers(float* d, const unsigned* a, unsigned long long b, bool accumulates) {
    HostProduct pending = {d, 0, b, half_of<IsBf16>, N, false, TransposesB, accumulates, true, {}};
    EACH(mask, 4)
      EACH(word, 4) {
        const unsigned pair = shuffle_xor(a[word], mask), k = word / 2 * 8 + (thread_index() ^ mask) % 4 * 2;
        EACH(i, 2) pending.rows[word % 2 * 16 + k + i] = half_of<IsBf16>(pair, i);
      }
    pending_products().add(pending);
  }
};

}  // namespace weft::device
