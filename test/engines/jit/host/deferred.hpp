// A thread's asynchronous operations, which run only when it waits for them.
#pragma once

#include "engines/jit/host/machine.hpp"

namespace weft::test {

template <class Operation>
class Deferred {
 public:
  static Deferred& of(const Machine& machine) {
    static Deferred queues[max_fibers];
    return queues[machine.block % machine.cluster * machine.threads + machine.thread];
  }

  void add(const Operation& operation) { entries_[added_++ % capacity] = {operation, commits_}; }
  void commit() { ++commits_; }

  /// Runs all but those of the last `pending` commits.
  void wait(int pending) {
    while (done_ < added_ && entries_[done_ % capacity].commit + pending < commits_)
      entries_[done_++ % capacity].operation.run();
  }

 private:
  static constexpr int capacity = 128;

  struct Entry {
    Operation operation;
    int commit;
  };

  Entry entries_[capacity];
  int added_;
  int done_;
  int commits_;
};

}  // namespace weft::test
