// Vectors of elements, in registers and on their way to and from memory.
#pragma once

#include "weft/device/convert.cuh"
#include "weft/device/ptx/ld_st.cuh"

namespace weft::device {

// A thread's neighbouring elements, one to a register. A single one stands for all lanes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Lanes {
  T lane[Width];

  DEVICE T& operator[](int i) { return lane[Width == 1 ? 0 : i]; }
  DEVICE T operator[](int i) const { return lane[Width == 1 ? 0 : i]; }
};

// The same as they lie in memory, which is read or written `Bytes` at a time.
template <class T, int Width, int Bytes>
struct Packed {
  static constexpr int accesses = Width * sizeof(T) / Bytes;
  static constexpr int bits = 8 * sizeof(T);

  u32 words[accesses * Bytes / 4];

  DEVICE T operator[](int i) const {
    if constexpr (bits == 64)
      return bit_cast<T>(u64(words[2 * i + 1]) << 32 | words[2 * i]);
    else if constexpr (bits == 32)
      return bit_cast<T>(words[i]);
    else if constexpr (is_byte_integer<T>)
      return T(words[i / 4] >> i % 4 * 8);
    else
      return {static_cast<decltype(T::bits)>(words[i * bits / 32] >> i * bits % 32)};
  }

  // The lane must be zero.
  DEVICE void set(int i, T value) {
    if constexpr (bits == 64) {
      EACH(k, 2) words[2 * i + k] = u32(bit_cast<u64>(value) >> 32 * k);
    } else if constexpr (bits == 32) {
      words[i] = bit_cast<u32>(value);
    } else if constexpr (is_byte_integer<T>) {
      words[i / 4] |= u32(value & 0xff) << i % 4 * 8;
    } else {
      words[i * bits / 32] |= u32(value.bits) << i * bits % 32;
    }
  }
};

// Lane `i` of a vector of 8-bit integers. The GPU's own conversion runs at an eighth of the rate of its arithmetic. So
// a packed byte is added to the bits of a float whose last place is 1.
template <class Vector>
DEVICE f32 byte_as_float(const Vector& vector, int i) {
  return vector[i];
}
template <class T, int Width, int Bytes>
DEVICE f32 byte_as_float(const Packed<T, Width, Bytes>& vector, int i) {
  constexpr f32 base = 0x1.8p23f;
  return bit_cast<f32>(add_byte<same<T, i8>>(bit_cast<u32>(base), vector.words[i / 4], i % 4)) - base;
}

// How many lanes of the vector at `index` are below `Size`. No vector of the kernel ends after `Reach`.
template <u64 Size, int Width, u64 Reach, class Index>
DEVICE int lanes_at(Index index) {
  if (Reach <= Size) return Width;
  if (index >= Index(Size)) return 0;
  return Size % Width == 0 || index + Width <= Index(Size) ? Width : Size % Width;
}

// Unless `Ragged`, `lanes` is `Width` or 0.
template <Caching Hint, bool Ragged, class T, int Width, int Bytes>
DEVICE void load(Packed<T, Width, Bytes>& packed, const T* from, int lanes) {
  using P = Packed<T, Width, Bytes>;
  if (lanes == Width) {
    EACH(k, P::accesses) read_words<Hint, Bytes / 4>(packed.words + k * Bytes / 4, from + k * Bytes / sizeof(T));
  } else if (Ragged) {
    EACH(i, Width)
      if (i < lanes) packed.set(i, from[i]);
  }
}

template <Caching Hint, bool Ragged, int Bytes, class T, class Wide, int Width>
DEVICE void store(T* target, const Lanes<Wide, Width>& values, int lanes) {
  using P = Packed<T, Width, Bytes>;
  P packed = {};
  if constexpr (is_half<T> && same<Wide, f32>) {
    EACH(k, Width / 2) packed.words[k] = encode_pair<T>(values[2 * k], values[2 * k + 1]);
  } else {
    EACH(i, Width) packed.set(i, to<T>(values[i]));
  }
  if (lanes == Width) {
    EACH(k, P::accesses) write_words<Hint, Bytes / 4>(target + k * Bytes / sizeof(T), packed.words + k * Bytes / 4);
  } else if (Ragged) {
    EACH(i, Width)
      if (i < lanes) target[i] = packed[i];
  }
}

}  // namespace weft::device
