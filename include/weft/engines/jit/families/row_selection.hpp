// What sampling and the top k of long rows share: a block or a cluster for each row, which it keeps in shared memory as
// far as that goes. The device's side is in device/select.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/ladder.hpp"

namespace weft::detail::jit {

class RowSelection {
 public:
  static constexpr int width = 4;
  static constexpr int most_threads = 1024;

  /// The rows of `data` are read through `space` as `compute`. A gather must hold `k` of a row's elements.
  RowSelection(const Dataflow& flow, ValueId data, Space space, DataType compute, const Gpu& gpu, std::int64_t k = 1)
      : data_(data),
        space_(std::move(space)),
        compute_(compute),
        stored_(element_bytes(flow.register_type(data)) < element_bytes(compute) ? flow.register_type(data) : compute),
        rows_(flow.symbols()(space_.size(space_.groups.front().axes))),
        columns_(flow.symbols()(space_.length())),
        threads_(std::clamp<std::int64_t>(power_of_two_from(std::max(columns_.most() / 16, k)), 256, most_threads)),
        capacity_(std::clamp(power_of_two_from(2 * k), threads_ / 8, threads_)),
        slots_(ceil_div(columns_.most(), threads_ * width)),
        gpu_(gpu) {
    space_.width = width;
  }

  const Space& space() const { return space_; }

  /// Defines the functor "Elements", and returns the shape of a `CachedRow`, to which a kernel may add.
  Struct start(Program& program, const Dataflow& flow, int cluster) const {
    int bytes = 0;
    for (const ValueId id : flow.inputs({data_})) bytes += element_bytes(flow[id].type);
    program.shared_bytes = static_cast<int>(scratch_bytes() + cached(cluster) * slot_bytes());
    program.define(functor_struct("Elements", flow,
                                  {.space = space_, .returned = {{data_, stored_}}, .caching = Caching::in_order}));
    Struct shape("Shape");
    return shape.type("T", compute_)
        .type("Stored", stored_)
        .extent("columns", columns_)
        .constant("threads", threads_)
        .constant("cluster", cluster)
        .constant("capacity", capacity_)
        .constant("cached", cached(cluster))
        // The loads in flight take up to half of a thread's 64 registers.
        .constant("batch", std::clamp<std::int64_t>(32 / std::max(bytes, 4), 1, ceil_div(slots_, cluster)));
  }

  Stage stage(const std::string& name, int cluster) const {
    const int threads = static_cast<int>(threads_);
    return {
        .name = name, .blocks = rows_ * cluster, .threads = threads, .resident_threads = threads, .cluster = cluster};
  }

  /// Every size of cluster gives the same results. Ranged rows get a kernel for each that suits some of their sizes.
  using Write = std::function<Program(const Dataflow&, const RowSelection&, int cluster)>;
  void add_variants(Variants& variants, std::string_view name, const Write& write) const {
    constexpr double roofline_factor = 2;
    if (!rows_.is_constant()) {
      variants.add_built(
          text(name, ", ", threads_, " threads"), roofline_factor,
          [*this, write](const Dataflow& flow, const Target::Load& load) { return ranged_kernel(flow, load, write); });
      return;
    }
    for (const int cluster : {best_cluster(rows_.most()), 1, 2, 4, 8}) {
      if (cluster > largest_cluster(1)) continue;
      variants.add(text(name, ", ", cluster, " x ", threads_, " threads"), roofline_factor,
                   [*this, write, cluster](const Dataflow& flow) { return write(flow, *this, cluster); });
    }
  }

 private:
  /// For the histogram, the ranked list, two outboxes, a list of candidates, and a few words.
  std::int64_t scratch_bytes() const { return 32 * threads_ + 2 * threads_ + 24 * capacity_ + 64; }

  /// A slot is a vector for each thread.
  std::int64_t slot_bytes() const { return threads_ * width * element_bytes(stored_); }

  std::int64_t cached(int cluster) const {
    const std::int64_t room = static_cast<std::int64_t>(gpu_.shared_memory_per_block) - scratch_bytes();
    return std::clamp<std::int64_t>(room / slot_bytes(), 1, ceil_div(slots_, cluster));
  }

  /// That leaves each block so many slots.
  int largest_cluster(int slots) const {
    if (gpu_.architecture < 90) return 1;
    return static_cast<int>(std::bit_floor(std::clamp<std::uint64_t>(slots_ / slots, 1, 8)));
  }

  /// It grows until half of a row is on the chip, and then for as long as all clusters run at once. Clusters cannot
  /// span the GPU's processing clusters, so the larger they are, the more multiprocessors stay idle.
  int best_cluster(std::int64_t rows) const {
    const auto runs_at_once = [&](int cluster) {
      return rows * cluster <= gpu_.multiprocessors * (18 - std::max(cluster, 2)) / 16;
    };
    int cluster = 1;
    while (cluster < largest_cluster(4) && (2 * cluster * cached(cluster) < slots_ || runs_at_once(2 * cluster))) {
      cluster *= 2;
    }
    return cluster;
  }

  std::unique_ptr<Kernel> ranged_kernel(const Dataflow& flow, const Target::Load& load, const Write& write) const {
    std::vector<Alternatives::Member> members;
    int last = 0;
    for (const Dims& sizes : ladder_of(flow.symbols(), {space_.size(space_.groups.front().axes)}, 2)) {
      const int cluster = best_cluster(rows_(sizes));
      if (cluster == std::exchange(last, cluster)) continue;
      const auto cost = [*this, cluster](SymbolValues values) {
        return std::abs(std::log2(1.0 * cluster / best_cluster(rows_(values))));
      };
      members.push_back({load(write(flow, *this, cluster)), cost, sizes});
    }
    return std::make_unique<Alternatives>(std::move(members));
  }

  ValueId data_;
  Space space_;
  DataType compute_;
  DataType stored_;  // in shared memory
  SymInt rows_;
  SymInt columns_;
  std::int64_t threads_;
  std::int64_t capacity_;
  std::int64_t slots_;  // in a row
  Gpu gpu_;
};

}  // namespace weft::detail::jit
