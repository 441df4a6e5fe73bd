// An elementwise kernel is made of sections. Each has its own blocks, and makes the outputs of one shape and layout.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

template <class Section, class... Rest, class Arguments, class Index>
DEVICE void run_section(const Arguments& at, Index block) {
  if constexpr (sizeof...(Rest) > 0) {
    const Index blocks = Section::blocks(at);
    if (block >= blocks) return run_section<Rest...>(at, block - blocks);
  }
  Section::run(at, block);
}

// Section: its count of `blocks(at)`, and `run(at, block)`.
template <class Index, class... Sections, class Arguments>
DEVICE void elementwise(const Arguments& at) {
  await_earlier_kernels();
  run_section<Sections...>(at, Index(block_index()));
}

}  // namespace weft::device
