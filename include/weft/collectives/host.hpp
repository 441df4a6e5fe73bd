// Ranks that are threads of one process, for the reference. The last to reach a collective does it for all.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "weft/collectives/communicator.hpp"
#include "weft/core/element.hpp"

namespace weft {

struct HostCommunicatorOptions {
  std::string name = "nccl";
  /// How long a rank waits for the others before it throws.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
};

namespace detail {

class Rendezvous {
 public:
  Rendezvous(int size, std::chrono::duration<double> timeout) : arrivals_(size), timeout_(timeout) {}

  void join(int rank, Collective collective, const CustomCall& call) {
    std::unique_lock lock(mutex_);
    if (arrivals_[rank].input != nullptr) fail(ErrorCode::invalid_argument, "rank ", rank, " is in use by two threads");
    arrivals_[rank] = {collective, &call.inputs.front(), &call.results.front()};
    if (++arrived_ == size()) {
      disagreement_ = disagreement();
      if (disagreement_.empty()) exchange(collective);
      arrivals_.assign(size(), {});
      arrived_ = 0;
      ++round_;
      has_ended_.notify_all();
    } else if (!has_ended_.wait_for(lock, timeout_, [this, round = round_] { return round_ != round; })) {
      arrivals_[rank] = {};
      fail(ErrorCode::backend, "only ", arrived_--, " of ", size(), " ranks came in ", timeout_.count(), " seconds");
    }
    if (!disagreement_.empty()) fail(ErrorCode::mismatch, disagreement_);
  }

 private:
  struct Arrival {
    Collective collective = {};
    const CustomTensor* input = nullptr;
    const CustomTensor* result = nullptr;

    std::string describe() const { return text(collective, " of ", input->data_type, input->dims); }
  };

  int size() const { return static_cast<int>(arrivals_.size()); }

  std::string disagreement() const {
    for (int rank = 1; rank < size(); ++rank) {
      if (arrivals_[rank].describe() == arrivals_[0].describe()) continue;
      return text("rank 0 calls ", arrivals_[0].describe(), ", but rank ", rank, ' ', arrivals_[rank].describe());
    }
    return {};
  }

  void exchange(Collective collective) const {
    const std::int64_t whole = arrivals_[0].input->elements();
    const std::int64_t part = whole / size();
    for (int to = 0; to < size() && whole > 0; ++to) {
      if (collective == Collective::all_reduce) sum(to, 0);
      if (collective == Collective::reduce_scatter) sum(to, to * part);
      if (collective == Collective::all_gather) gather(to, 0, whole);
      if (collective == Collective::all_to_all) gather(to, to * part, part);
    }
  }

  /// Gives rank `to` the `count` elements from `first` on, of each rank in turn.
  void gather(int to, std::int64_t first, std::int64_t count) const {
    const std::int64_t width = element_bytes(arrivals_[to].result->data_type);
    for (int from = 0; from < size(); ++from) {
      std::memcpy(static_cast<std::byte*>(arrivals_[to].result->data) + from * count * width,
                  static_cast<const std::byte*>(arrivals_[from].input->data) + first * width, count * width);
    }
  }

  /// Gives rank `to` the sums of the elements from `first` on. Floats are rounded once, and integers wrap.
  void sum(int to, std::int64_t first) const {
    const CustomTensor& result = *arrivals_[to].result;
    const DataType type = result.data_type;
    for (std::int64_t index = 0, count = result.elements(); index < count; ++index) {
      if (is_float(type)) {
        double total = 0;
        for (const Arrival& from : arrivals_) total += load<double>(type, from.input->data, first + index);
        store(type, result.data, index, total);
      } else {
        std::uint64_t total = 0;
        for (const Arrival& from : arrivals_) total += load<std::int64_t>(type, from.input->data, first + index);
        store<std::int64_t>(type, result.data, index,
                            type == i32 ? static_cast<std::int32_t>(total) : static_cast<std::int64_t>(total));
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable has_ended_;
  std::vector<Arrival> arrivals_;  // by rank
  std::chrono::duration<double> timeout_;
  int arrived_ = 0;
  std::uint64_t round_ = 0;
  std::string disagreement_;  // of the last round, which each rank has read before the next can end
};

}  // namespace detail

/// One communicator for each of `size` threads, which each run their rank's graph with `reference::execute`.
inline std::vector<Communicator> host_communicators(int size, const HostCommunicatorOptions& options = {}) {
  if (size < 1) detail::fail(ErrorCode::invalid_argument, "a group needs a rank, and has ", size);
  const auto group = std::make_shared<detail::Rendezvous>(size, options.timeout);
  std::vector<Communicator> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    const auto host = [=](Collective collective, const CustomCall& call) { group->join(rank, collective, call); };
    ranks.emplace_back(options.name, size, nullptr, host);
  }
  return ranks;
}

}  // namespace weft
