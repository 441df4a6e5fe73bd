// Other frameworks' arrays, as DLPack tensors.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <optional>

#include "module.hpp"
#include "weft/core/dims.hpp"

namespace weft::python {

/// An array's memory and layout, which hold for as long as the Python object that they came from.
struct Borrowed {
  DLTensor tensor = {};  ///< With strides, and with no offset.
  bool is_read_only = false;
};

/// The same, for Python to hold. It keeps the array alive.
class View {
 public:
  View(const DLTensor& tensor, bool is_read_only, nb::object owner);

  Borrowed borrowed() const;
  const Dims& dims() const { return dims_; }
  const Dims& strides() const { return strides_; }

 private:
  Borrowed borrowed_;
  Dims dims_;
  Dims strides_;
  nb::object owner_;
};

/// Takes a `View`, or an array whose type has DLPack's C exchange API. Neither runs any Python code.
std::optional<Borrowed> borrow(nb::handle object);
Borrowed must_borrow(nb::handle array);

/// Of a borrowed tensor.
inline Dims dims_of(const DLTensor& tensor) { return {tensor.shape, tensor.shape + tensor.ndim}; }
inline Dims strides_of(const DLTensor& tensor) { return {tensor.strides, tensor.strides + tensor.ndim}; }

}  // namespace weft::python
