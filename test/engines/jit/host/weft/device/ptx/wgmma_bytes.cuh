// The host's stand-in for weft/device/ptx/wgmma_bytes.cuh. Its sums of FP8 are as short as Hopper's.
#pragma once

#include "weft/device/convert.cuh"
#include "weft/device/ptx/wgmma.cuh"

namespace weft::device {

template <int N>
struct ByteWgmma {
  static_assert(N % 16 == 0 && N <= 256);

  template <class A, class B>
  static void shared(int* d, unsigned long long a, unsigned long long b, bool accumulates) {
    HostProduct pending = {reinterpret_cast<float*>(d), a, b, nullptr, N, false, false, accumulates, false, {}};
    pending.run_on_bytes = run<A, B>;
    pending_products().add(pending);
  }

  template <class A>
  static void registers(int* d, const unsigned* a, unsigned long long b, bool accumulates) {
    HostProduct pending = {reinterpret_cast<float*>(d), 0, b, nullptr, N, false, false, accumulates, true, {}};
    pending.run_on_bytes = run<A, i8>;
    EACH(mask, 4)
      EACH(word, 4) {
        const unsigned four = shuffle_xor(a[word], mask), k = word / 2 * 16 + (thread_index() ^ mask) % 4 * 4;
        EACH(i, 4) pending.rows[word % 2 * depth + k + i] = A(four >> 8 * i);
      }
    pending_products().add(pending);
  }

 private:
  static constexpr int depth = 32;

  // Returns whether any element is not zero.
  template <class T>
  static bool read_line(float* line, unsigned long long descriptor, unsigned i) {
    static float values[256];
    if (values[1] == 0)
      EACH(code, 256) values[code] = to<f32>(bit_cast<T>(u8(code)));
    const int bytes = swizzle_of(descriptor);
    const unsigned start = (descriptor & 0x3fff) * 16 + i / 8 * (descriptor >> 32 & 0x3fff) * 16 + i % 8 * bytes;
    unsigned bits = 0;
    EACH(chunk, depth / 16) {
      const u8* codes = reinterpret_cast<const u8*>(machine->dynamic_shared(0)) + swizzled(start + 16 * chunk, bytes);
      EACH(k, 16) line[16 * chunk + k] = values[codes[k]], bits |= codes[k];
    }
    return bits != 0;
  }

  static float add_short(float sum, const float* row, const float* column) {
    float terms[depth + 1], largest = 0, total = 0;
    EACH(k, depth + 1) {
      const float term = terms[k] = k < depth ? row[k] * column[k] : sum;
      largest = term > largest ? term : -term > largest ? -term : largest;
      total += term;
    }
    if (largest == 0 || !isfinite(total)) return total;
    const float units = ldexpf(1, 13 - ilogbf(largest));
    int count = 0;
    for (const float term : terms) count += int(term * units);
    return bit_cast<f32>(bit_cast<u32>(float(count) / units) & ~0x3ffu);
  }

  template <class A, class B>
  static void run(const HostProduct& product) {
    const unsigned thread = thread_index() % 128;
    float rows[2][depth], column[depth];
    bool has_terms[2] = {true, true};
    if (product.has_rows) {
      memcpy(rows, product.rows, sizeof rows);
    } else {
      EACH(lower, 2)
        has_terms[lower] = read_line<A>(rows[lower], product.a, thread / 32 * 16 + lower * 8 + thread % 32 / 4);
    }
    u32* const sums = reinterpret_cast<u32*>(product.d);
    if (!product.accumulates) memset(sums, 0, N / 2 * sizeof(u32));
    EACH(j, N / 4) {
      if (!has_terms[0] && !has_terms[1]) break;
      if (!read_line<B>(&column[0], product.b, j / 2 * 8 + thread % 4 * 2 + j % 2)) continue;
      EACH(lower, 2) {
        u32& sum = sums[j / 2 * 4 + lower * 2 + j % 2];
        if constexpr (is_fp8<A>) {
          sum = bit_cast<u32>(add_short(bit_cast<f32>(sum), rows[lower], &column[0]));
        } else {
          EACH(k, depth) sum += i32(rows[lower][k] * column[k]);
        }
      }
    }
  }
};

}  // namespace weft::device
