// A product in which each thread makes one element, for those too thin to fill a tile.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// Config:   threads, unroll, the extents `elements` and `k`, and `locate(at, element)`, which gives {batch, m, n}.
// Factors:  the type T, `left(at, batch, m, k)`, `right(at, batch, n, k)` and `multiply_add(a, b, sum)`.
// Epilogue: a functor of {batch, m, n} that is given the sum.
template <class Config, class Factors, class Epilogue, class Arguments>
DEVICE void direct_gemm(const Arguments& at) {
  using Index = typename Config::Index;
  await_earlier_kernels();
  const Index element = Index(block_index()) * Config::threads + thread_index();
  if (element >= Config::elements(at)) return;
  const Point<Index, 3> point = Config::locate(at, element);
  const Index batch = point[0], m = point[1], n = point[2];

  Lanes<typename Factors::T, 1> sum = {};
#pragma unroll(Config::unroll)
  for (Index k = 0; k < Config::k(at); ++k) {
    sum[0] = Factors::multiply_add(Factors::left(at, batch, m, k), Factors::right(at, batch, n, k), sum[0]);
  }
  Epilogue::apply(at, point, 1, Epilogue::load(at, point, 1), tuple_of(sum));
}

}  // namespace weft::device
