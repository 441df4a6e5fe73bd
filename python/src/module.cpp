#include "module.hpp"

#include <exception>
#include <string_view>

#include "weft/core/error.hpp"
#include "weft/has_gpu.hpp"
#include "weft/version.hpp"

namespace weft::python {
namespace {

const char* name_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_graph:
      return "invalid_graph";
    case ErrorCode::invalid_argument:
      return "invalid_argument";
    case ErrorCode::unsupported:
      return "unsupported";
    case ErrorCode::backend:
      return "backend";
    case ErrorCode::format:
      return "format";
    case ErrorCode::io:
      return "io";
    case ErrorCode::mismatch:
      return "mismatch";
    case ErrorCode::out_of_memory:
      return "out_of_memory";
  }
  return "backend";
}

void raise_as(const std::exception_ptr& thrown, void* python_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::handle type = static_cast<PyObject*>(python_type);
    PyErr_SetObject(type.ptr(), type(error.what(), name_of(error.code())).ptr());
  }
}

}  // namespace
}  // namespace weft::python

NB_MODULE(_native, module) {
  using namespace weft::python;
  nb::set_leak_warnings(false);  // a graph that a program keeps until it exits is no leak
  nb::object error_type = nb::module_::import_("weft._error").attr("Error");
  nb::register_exception_translator(raise_as, error_type.release().ptr());

  module.attr("VERSION") = WEFT_VERSION_STRING;
  module.def("has_gpu", weft::has_gpu);
  bind_cache(module);
  bind_graph(module);
  bind_views(module);
  bind_routes(module);
#ifndef WEFT_NO_CUDA
  bind_plans(module);
  bind_gpu_routes(module);
#endif
}
