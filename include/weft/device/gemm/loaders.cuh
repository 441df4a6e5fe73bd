// The two ways in which a factor's tiles reach shared memory, in the layout of warpgroup.cuh.
//
// A Factor has `in_k`, and `sets` tensors of which a tile takes `size` rows or columns each. A loader is made for one
// tile, and `load` starts to fill one stage.
#pragma once

#include "weft/device/gemm/warpgroup.cuh"
#include "weft/device/kernel.cuh"
#include "weft/device/ptx/cluster.cuh"
#include "weft/device/ptx/cp_async.cuh"
#include "weft/device/ptx/tma.cuh"

namespace weft::device {

// A tile's rows of the left factor, or its columns of the right.
template <class Index>
struct Strip {
  Index batch, first, end, end_k;
};

// Factor: the `sharers` blocks whose ranks lie `sharer_stride` apart want the same tile. Each loads a part of every
// box, and multicasts it.
template <class Factor>
struct Sharers {
  static DEVICE u32 own() {
    if constexpr (Factor::sharers == 1) {
      return 0;
    } else {
      return cluster_rank() / Factor::sharer_stride % Factor::sharers;
    }
  }

  static DEVICE u32 ranks() {
    u32 bits = 0;
    EACH(each, Factor::sharers) bits |= 1 << each * Factor::sharer_stride;
    return bits << (cluster_rank() - own() * Factor::sharer_stride);
  }
};

// Factor: also `map(at, set)`, with the contiguous axis first and the batch last, and `is_batched`.
template <class Factor>
class TmaLoader {
 public:
  using Index = typename Factor::Index;

  static constexpr bool uses_tma = true, in_k = Factor::in_k;

  template <class Arguments>
  DEVICE TmaLoader(const Arguments&, const Strip<Index>& strip)
      : batch_(Factor::is_batched ? strip.batch : 0), first_(strip.first) {}

  template <class Arguments>
  static DEVICE void prepare(const Arguments& at) {
    if (elect_one())
      EACH(set, Factor::sets) prefetch_tensor_map(&Factor::map(at, set));
  }

  // One thread calls these.
  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index k, u64* full) const {
    for_each_box(k, [&](int set, u32 line, int x, int y) {
      if constexpr (Factor::sharers == 1) {
        tma_load(tile + line * line_bytes, &Factor::map(at, set), x, y, batch_, full);
      } else {
        tma_load_multicast(tile + line * line_bytes, &Factor::map(at, set), x, y, batch_, full,
                           Sharers<Factor>::ranks());
      }
    });
  }

  template <class Arguments>
  DEVICE void prefetch(const Arguments& at, Index k) const {
    for_each_box(k, [&](int set, u32, int x, int y) { tma_prefetch(&Factor::map(at, set), x, y, batch_); });
  }

 private:
  template <class Visit>
  DEVICE void for_each_box(Index k, const Visit& visit) const {
    constexpr int lines = in_k ? Factor::size : tile_depth;
    const u32 own = Sharers<Factor>::own() * (lines / Factor::sharers);
    EACH(set, Factor::sets)
      EACH(box, Factor::size / lines) {
        visit(set, set * Factor::size + box * lines + own, in_k ? k : first_ + box * lines, (in_k ? first_ : k) + own);
      }
  }

  Index batch_, first_;
};

// A warpgroup copies 16 bytes for each thread at a time. So rows can be gathered, each group can have its own address,
// and a sum can end anywhere.
//
// Factor: `tensor(at, batch, set)`, `offset(at, batch, i, k)`, and `source(at, i)`, the row that row i of the result
// takes. It is negative for zeros.
template <class Factor>
class AsyncLoader {
 public:
  using Index = typename Factor::Index;

  static constexpr bool uses_tma = false, in_k = Factor::in_k;

  template <class Arguments>
  DEVICE AsyncLoader(const Arguments& at, const Strip<Index>& strip) : strip_(strip) {
    EACH(set, Factor::sets) tensors_[set] = Factor::tensor(at, strip.batch, set);
    EACH(pass, passes) {
      const Index i = strip.first + (in_k ? line(pass) : line(pass) / 64 * 64 + chunk() * 8);
      sources_[pass] = i < strip.end ? Index(Factor::source(at, i)) : absent;
    }
  }

  template <class Arguments>
  static DEVICE void prepare(const Arguments&) {}

  template <class Arguments>
  DEVICE void load(const Arguments& at, char* tile, Index k, u64*) const {
    for_each_chunk(at, k, [&](u32 offset, const void* from, int bytes) { cp_async_16(tile + offset, from, bytes); });
  }

  template <class Arguments>
  DEVICE void prefetch(const Arguments& at, Index k) const {
    for_each_chunk(at, k, [&](u32, const void* from, int bytes) {
      if (bytes > 0 && chunk() % 4 == 0) device::prefetch(from);
    });
  }

 private:
  static constexpr int pass_lines = 16, passes = Factor::size / pass_lines;
  static constexpr int element_bytes = sizeof(typename Factor::T), chunk_size = 16 / element_bytes;
  static constexpr Index absent = ~Index(0);

  static DEVICE u32 chunk() { return thread_index() % 8; }
  static DEVICE u32 line(int pass) { return pass * pass_lines + thread_index() / 8 % pass_lines; }

  template <class Arguments, class Visit>
  DEVICE void for_each_chunk(const Arguments& at, Index first_k, const Visit& visit) const {
    EACH(set, Factor::sets)
      EACH(pass, passes) {
        const Index i = sources_[pass], k = first_k + (in_k ? chunk() * chunk_size : line(pass) % 64);
        const Index rest = in_k ? strip_.end_k - k : strip_.end - i;
        const int lanes = i == absent || k >= strip_.end_k ? 0 : int(minimum<Index>(rest, chunk_size));
        visit(set * Factor::size * line_bytes + chunk_offset(line(pass), chunk()),
              tensors_[set] + Factor::offset(at, strip_.batch, i, k), element_bytes * lanes);
      }
  }

  Strip<Index> strip_;
  const typename Factor::T* tensors_[Factor::sets];
  Index sources_[passes];
};

}  // namespace weft::device
