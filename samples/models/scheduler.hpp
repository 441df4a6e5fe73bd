// Continuous batching: which tokens go into each batch, and which pages of the cache hold them. It touches no device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "request.hpp"

namespace models {

/// A request under way.
struct Sequence {
  Request request;
  Listener listener;
  /// The prompt, and then the new tokens. Until the host has read one, -1 - d stands for draw d of its batch.
  Tokens tokens = request.prompt;
  std::int64_t cached = 0;  ///< How many of them have been in a batch, and so have keys and values in `pages`.
  std::vector<std::int32_t> pages = {};
  bool has_ended = false;

  std::int64_t drawn() const { return std::ssize(tokens) - std::ssize(request.prompt); }
};

/// A token to be sampled.
struct Draw {
  std::shared_ptr<Sequence> sequence;
  std::int32_t row;    ///< The batch's token that it follows.
  std::int32_t index;  ///< Among the request's new tokens.
};

/// One pass through the model: runs of tokens from several sequences, end to end.
struct Batch {
  /// For each token. A slot is a row of the cache, counted through all pages.
  std::vector<std::int32_t> tokens, positions, slots;
  /// For each sequence: where its run ends in the batch, its length with that run, and a row of the page table.
  std::vector<std::int32_t> offsets = {0}, lengths, page_table;
  /// For each sequence whose run reaches its latest token.
  std::vector<Draw> draws;
};

/// Sequences are served in the order of arrival. So those that hold pages are the first in the queue, and only the last
/// of those can be in the middle of its prompt: a long prompt never holds up another sequence's decoding.
class Scheduler {
 public:
  explicit Scheduler(const Limits& limits) : limits_(limits) {
    for (std::int32_t page = 0; page < limits.pages; ++page) free_.insert(page);
  }

  void add(Request request, Listener listener) {
    queue_.push_back(std::make_shared<Sequence>(Sequence{std::move(request), std::move(listener)}));
  }

  /// It needs no result of the batch before, but those of all earlier ones. It is empty only if the queue is.
  Batch next() {
    Batch batch;
    for (std::int64_t rank = 0; rank < std::min(limits_.sequences, std::ssize(queue_)); ++rank) {
      const std::int64_t room = limits_.chunk - std::ssize(batch.tokens);
      if (room == 0 || !reserve_pages(rank)) break;
      append(batch, queue_[rank], room);
    }
    // Batches run in order, so the next one may already write these pages.
    for (const Draw& draw : batch.draws) {
      if (draw.sequence->drawn() == draw.sequence->request.max_tokens) remove(draw.sequence);
    }
    return batch;
  }

  /// Does nothing if it has left already.
  void remove(const std::shared_ptr<Sequence>& sequence) {
    release_pages(*sequence);
    std::erase(queue_, sequence);
  }

  std::int64_t size() const { return std::ssize(queue_); }
  std::int64_t preemptions() const { return preemptions_; }

 private:
  /// Gives a sequence the pages for all its tokens so far, the lowest first. If too few are free, the youngest
  /// sequences lose theirs, and will compute them again. If it is the youngest that has any, or has none, it waits.
  bool reserve_pages(std::int64_t rank) {
    Sequence& sequence = *queue_[rank];
    const std::int64_t lacking = limits_.pages_for(std::ssize(sequence.tokens)) - std::ssize(sequence.pages);
    for (std::int64_t last = std::min(limits_.sequences, size()) - 1; std::ssize(free_) < lacking; --last) {
      if (last == rank) return false;
      if (!queue_[last]->pages.empty()) ++preemptions_;
      release_pages(*queue_[last]);
    }
    for (std::int64_t count = 0; count < lacking; ++count)
      sequence.pages.push_back(free_.extract(free_.begin()).value());
    return true;
  }

  void release_pages(Sequence& sequence) {
    free_.insert(sequence.pages.begin(), sequence.pages.end());
    sequence.pages.clear();
    sequence.cached = 0;
  }

  /// A prompt's chunk and a decoded token are alike: the tokens that the cache lacks, as far as there is `room`.
  void append(Batch& batch, const std::shared_ptr<Sequence>& owner, std::int64_t room) const {
    Sequence& sequence = *owner;
    const std::int64_t end = std::min(std::ssize(sequence.tokens), sequence.cached + room);
    for (std::int64_t position = sequence.cached; position < end; ++position) {
      batch.tokens.push_back(sequence.tokens[position]);
      batch.positions.push_back(position);
      batch.slots.push_back(sequence.pages[position / limits_.page_size] * limits_.page_size +
                            position % limits_.page_size);
    }
    sequence.cached = end;
    batch.offsets.push_back(batch.tokens.size());
    batch.lengths.push_back(end);
    batch.page_table.insert(batch.page_table.end(), sequence.pages.begin(), sequence.pages.end());
    batch.page_table.resize(batch.lengths.size() * limits_.table_width(), -1);
    if (end < std::ssize(sequence.tokens)) return;
    batch.draws.push_back({owner, batch.offsets.back() - 1, static_cast<std::int32_t>(sequence.drawn())});
    sequence.tokens.push_back(-std::ssize(batch.draws));
  }

  Limits limits_;
  std::deque<std::shared_ptr<Sequence>> queue_;
  std::set<std::int32_t> free_;
  std::int64_t preemptions_ = 0;
};

}  // namespace models
