// The host's stand-in for weft/engines/jit/compiler/intrinsics.hpp.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft::test {

/// What a kernel on the host sees of its simulator. The source below declares the same struct.
struct Machine {
  unsigned thread;
  unsigned block;
  unsigned arrivals;  ///< At all gates. While it grows, warps that wait at one may hope.
  void (*barrier)();
  void (*yield)();  ///< Lets the block's other warps run.
  void (*stall)();  ///< Lets the other blocks run.
  std::uint64_t (*exchange)(std::uint64_t value, int mask);
  void (*fault)(const char* what);
  std::uint16_t (*encode_f16)(double);
  std::uint16_t (*encode_bf16)(double);
  double (*decode_f16)(std::uint16_t);
};

inline constexpr std::string_view host_intrinsics_source = R"cpp(
#include <math.h>
#include <stdint.h>
#include <string.h>

  struct Machine {
    unsigned thread;
    unsigned block;
    unsigned arrivals;
    void (*barrier)();
    void (*yield)();
    void (*stall)();
    uint64_t (*exchange)(uint64_t value, int mask);
    void (*fault)(const char* what);
    uint16_t (*encode_f16)(double);
    uint16_t (*encode_bf16)(double);
    double (*decode_f16)(uint16_t);
  };
  extern "C" {
  Machine* machine;
  }

#define DEVICE inline
#define SHARED static
#define DYNAMIC_SHARED(name, bytes) alignas(1024) static char name[bytes]
#define KERNEL(name, ...) void name(const Arguments at)
#define EACH(index, count) for (int index = 0; index < (count); ++index)

  DEVICE unsigned thread_index() { return machine->thread; }
  DEVICE unsigned block_index() { return machine->block; }
  DEVICE void barrier() { machine->barrier(); }
  DEVICE void await_earlier_kernels() {}
  DEVICE void prefetch(const void*) {}

  template <class T>
  DEVICE T shuffle_xor(T value, int mask) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = machine->exchange(bits, mask);
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  DEVICE unsigned shuffle_uniform(unsigned value) { return value; }

  DEVICE void start_copy(void* to, const void* from, int bytes) {
    if (bytes > 0 && reinterpret_cast<uintptr_t>(from) % 16 != 0) machine->fault("a vector access is misaligned");
    memcpy(memset(to, 0, 16), from, bytes);
  }
  DEVICE void await_copies() {}

  // A gate holds the count that opens it in its upper half, and the arrivals so far in its lower.
  DEVICE void set_up_gate(unsigned long long* gate, unsigned count) { *gate = uint64_t(count) << 32; }
  DEVICE void arrive_after_copies(unsigned long long* gate) { ++*gate, ++machine->arrivals; }
  DEVICE void arrive_as_warp(unsigned long long* gate) {
    if (thread_index() % 32 == 0) arrive_after_copies(gate);
  }
  DEVICE void await_gate(unsigned long long* gate, unsigned parity) {
    while (uint32_t(*gate) / (*gate >> 32) % 2 == parity) machine->yield();
  }

  DEVICE void arrive(unsigned long long* count) { *count += machine->thread == 0; }
  DEVICE void await_arrivals(const unsigned long long* count, unsigned long long wanted) {
    while (*count < wanted) machine->stall();
    barrier();
  }

  template <bool IsBf16>
  DEVICE float half_of(unsigned pair, int index) {
    const unsigned bits = pair >> 16 * index << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return IsBf16 ? value : machine->decode_f16(bits >> 16);
  }

  // The lanes spread their fragments out as matrices, by the tables of PTX's manual. A shuffle makes them wait.
  template <bool IsBf16>
  DEVICE void add_tile_product(float* c, const unsigned* a, const unsigned* b) {
    static float left[16][16], right[16][8];
    const int group = thread_index() % 32 / 4, pair = thread_index() % 4 * 2;
    EACH(i, 8) left[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = half_of<IsBf16>(a[i / 2], i % 2);
    EACH(i, 4) right[pair + i % 2 + i / 2 * 8][group] = half_of<IsBf16>(b[i / 2], i % 2);
    shuffle_xor(0, 0);
    EACH(i, 4) EACH(k, 16) c[i] += left[group + i / 2 * 8][k] * right[k][pair + i % 2];
    shuffle_xor(0, 0);
  }

  enum Caching { normal, bypass_l1, evict_first, in_order };

  DEVICE void copy_words(void* to, const void* from, const void* global, int count) {
    if (reinterpret_cast<uintptr_t>(global) % (4 * count) != 0) machine->fault("a vector access is misaligned");
    memcpy(to, from, 4 * count);
  }
  template <Caching, int Count>
  DEVICE void read_words(unsigned* w, const void* from) {
    copy_words(w, from, from, Count);
  }
  template <Caching, int Count>
  DEVICE void write_words(void* to, const unsigned* w) {
    copy_words(to, w, to, Count);
  }

  DEVICE float decode_f16(unsigned short bits) { return machine->decode_f16(bits); }
  DEVICE unsigned encode_f16_pair(float a, float b) {
    return machine->encode_f16(a) | unsigned(machine->encode_f16(b)) << 16;
  }
  DEVICE unsigned encode_bf16_pair(float a, float b) {
    return machine->encode_bf16(a) | unsigned(machine->encode_bf16(b)) << 16;
  }

  template <bool IsBf16>
  DEVICE unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
    const auto lane = [&](int i) -> unsigned {
      const double sum = double(half_of<IsBf16>(a, i)) * half_of<IsBf16>(b, i) + half_of<IsBf16>(c, i);
      return IsBf16 ? machine->encode_bf16(sum) : machine->encode_f16(sum);
    };
    return lane(0) | lane(1) << 16;
  }
  DEVICE unsigned mask_and_flip(unsigned a, unsigned mask, unsigned flips) { return a & mask ^ flips; }
  DEVICE unsigned same_halves(unsigned a, unsigned b, bool upper) {
    return upper ? a >> 16 | b & 0xffff0000 : a & 0xffff | b << 16;
  }

  DEVICE float flushed(float x) { return fabs(x) < 0x1p-126f ? x * 0 : x; }
  DEVICE float approximate_exp2(float x) { return flushed(exp2(x)); }
  DEVICE float approximate_reciprocal(float x) { return flushed(1 / flushed(x)); }
  DEVICE float approximate_quotient(float a, float b) { return a / b; }
  template <class T>
  DEVICE T rsqrt(T x) {
    return 1 / sqrt(x);
  }
)cpp";

}  // namespace weft::test
