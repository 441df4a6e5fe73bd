// The kernels that tell whether borrowed weights have changed. See runtime/fingerprint_kernel.hpp.
//
// Their workspace is a flag, which is set from a change until the graph has been steered by it.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/ptx/conditional.cuh"

namespace weft::device {

struct Fingerprints {
  u64 latest;    // at the last comparison
  u64 recorded;  // when the results that depend on the chunk were last complete
};

// What one block reads.
struct BorrowedChunk {
  const u64* words;
  i64 vectors;  // of 16 bytes
  Fingerprints* fingerprints;
};

// SplitMix64's output function. It is a bijection, so a change to a single word always shows in a sum of these.
DEVICE u64 mixed_word(u64 word, u32 position) {
  word += (position + 1) * 0x9e3779b97f4a7c15ull;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ull;
  word = (word ^ word >> 27) * 0x94d049bb133111ebull;
  return word ^ word >> 31;
}

DEVICE u64 sum_of_words(u64 a, u64 b) { return a + b; }

// Each thread has all its loads in flight at once.
template <int Threads, int Vectors, class Arguments>
DEVICE void compare_fingerprints(const Arguments& at) {
  await_earlier_kernels();
  const BorrowedChunk chunk = at.chunks[block_index()];
  Packed<u64, 2, 16> vectors[Vectors] = {};
  EACH(k, Vectors) {
    const int index = k * Threads + int(thread_index());
    load<Caching::normal, false>(vectors[k], chunk.words + 2 * index, index < chunk.vectors ? 2 : 0);
  }
  Lanes<u64, 1> sum = {};
  EACH(k, Vectors) {
    EACH(lane, 2) sum[0] += mixed_word(vectors[k][lane], 2 * (k * Threads + thread_index()) + lane);
  }
  SHARED Lanes<u64, 1> partial[Threads / 32];
  all_reduce<Threads, 1, sum_of_words>(sum, partial);
  if (thread_index() != 0) return;
  chunk.fingerprints->latest = sum[0];
  if (sum[0] != chunk.fingerprints->recorded) *reinterpret_cast<u32*>(at.workspace) = 1;
}

// Its fourth size is the handle of the conditional node.
template <class Arguments>
DEVICE void steer_by_fingerprints(const Arguments& at) {
  await_earlier_kernels();
  if (thread_index() != 0) return;
  u32& has_changed = *reinterpret_cast<u32*>(at.workspace);
  set_conditional(at.sizes[3], has_changed);
  has_changed = 0;
}

template <class Arguments>
DEVICE void record_fingerprints(const Arguments& at) {
  await_earlier_kernels();
  if (thread_index() != 0) return;
  Fingerprints& fingerprints = *at.chunks[block_index()].fingerprints;
  fingerprints.recorded = fingerprints.latest;
}

}  // namespace weft::device
