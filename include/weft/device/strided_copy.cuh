// A copy between any two layouts of a tensor, all of which it is told at run time. See runtime/copy_kernel.hpp.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

template <class T, class Arguments>
DEVICE void copy_element(const Arguments& at, i64 to, i64 from) {
  reinterpret_cast<T*>(at.target)[to] = reinterpret_cast<const T*>(at.source)[from];
}

// Its sizes are the bytes of an element, the count of elements and the count of loops. Then come three for each loop,
// the innermost first: its length, and its strides in the target and in the source.
template <int Threads, class Arguments>
DEVICE void strided_copy(const Arguments& at) {
  await_earlier_kernels();
  const auto& given = at.sizes;
  for (i64 index = i64(block_index()) * Threads + thread_index(); index < given[1];
       index += i64(block_count()) * Threads) {
    i64 rest = index, to = 0, from = 0;
    for (int word = 3; word < 3 + 3 * given[2]; word += 3) {
      const i64 position = rest % given[word];
      rest /= given[word];
      to += position * given[word + 1];
      from += position * given[word + 2];
    }
    if (given[0] == 1) copy_element<i8>(at, to, from);
    if (given[0] == 2) copy_element<short>(at, to, from);
    if (given[0] == 4) copy_element<i32>(at, to, from);
    if (given[0] == 8) copy_element<i64>(at, to, from);
  }
}

}  // namespace weft::device
