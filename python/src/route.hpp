// A route serves the calls whose arrays have one signature. All is decided when Python makes it, so a call only
// borrows the inputs, allocates the outputs, and runs.
#pragma once

#include <vector>

#include "view.hpp"
#include "weft/graph.hpp"
#include "weft/pack/variant_pack.hpp"

namespace weft::python {

/// The memory of one call.
struct CallMemory {
  std::vector<Borrowed> tensors;  ///< The caller's arrays, and then the new outputs.
  nb::tuple outputs;
  std::vector<nb::object> views;  ///< That keep some of those valid.
};

/// Which tensor of a graph each array of a call is.
class Wiring {
 public:
  /// `ids` has the tensors that the caller gives, and then one for each of `allocators`, which return new arrays.
  /// `view_of` makes a `View` of a new array that cannot be borrowed.
  Wiring(const Graph& graph, const std::vector<int>& ids, std::vector<nb::object> allocators, nb::object view_of);

  const std::vector<Tensor>& keys() const { return keys_; }

  CallMemory gather(const nb::tuple& arrays) const;

  /// Borrows an array that was made for this call, and so may be written whatever its framework says.
  Borrowed borrow_new(nb::handle array, CallMemory& memory) const;

  /// It needs no GIL.
  VariantPack pack(const std::vector<Borrowed>& tensors) const;

 private:
  std::vector<Tensor> keys_;
  std::vector<nb::object> allocators_;
  nb::object view_of_;
};

inline VariantPack::Data data_of(const Borrowed& borrowed) {
  DLManagedTensorVersioned tensor{};
  tensor.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  tensor.flags = borrowed.is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  tensor.dl_tensor = borrowed.tensor;
  return tensor;
}

}  // namespace weft::python
