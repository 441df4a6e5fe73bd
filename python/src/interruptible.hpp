#pragma once

#include <exception>

#include "module.hpp"
#include "weft/core/interruption.hpp"

namespace weft::python {

/// Does slow work without the GIL. Python's signal handlers run meanwhile, and an exception from one ends the work.
template <class Work>
auto interruptibly(const Work& work) {
  std::exception_ptr raised;
  detail::Interruption interruption([&raised] {
    const nb::gil_scoped_acquire acquired;
    const detail::InterruptionScope in_handler(nullptr);
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nb::python_error());
    return raised != nullptr;
  });
  try {
    const nb::gil_scoped_release released;
    const detail::InterruptionScope scope(&interruption);
    return work();
  } catch (...) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
}

}  // namespace weft::python
