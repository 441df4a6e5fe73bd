// Several values of different types, as a functor takes and returns them.
#pragma once

#include "weft/device/types.cuh"

namespace weft::device {

template <class... Items>
struct Tuple {
  static constexpr int size = 0;
};

template <class First, class... Rest>
struct Tuple<First, Rest...> {
  static constexpr int size = 1 + sizeof...(Rest);

  First first;
  Tuple<Rest...> rest;
};

DEVICE Tuple<> tuple_of() { return {}; }

template <class First, class... Rest>
DEVICE Tuple<First, Rest...> tuple_of(const First& first, const Rest&... rest) {
  return {first, tuple_of(rest...)};
}

template <int Position, class Items>
DEVICE auto& get(Items& items) {
  if constexpr (Position == 0) {
    return items.first;
  } else {
    return get<Position - 1>(items.rest);
  }
}

template <int Value>
struct Constant {
  static constexpr int value = Value;
};

// Calls `body(Constant<i>())` for each i below `Count`, where the index must be a template argument.
template <int Count, class Body>
DEVICE void static_for(const Body& body) {
  if constexpr (Count > 0) {
    static_for<Count - 1>(body);
    body(Constant<Count - 1>());
  }
}

}  // namespace weft::device
