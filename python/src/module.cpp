#include "module.hpp"

#include <exception>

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

/// nanobind has already dealt with Python's own exceptions.
void raise_as(const std::exception_ptr& thrown, void* make_error) {
  const auto raise = [make = nb::handle(static_cast<PyObject*>(make_error))](const Error& error) {
    const nb::object raised = make(error.what(), name_of(error.code()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  };
  try {
    detail::within_memory([&] { std::rethrow_exception(thrown); }, "this call");
  } catch (const Error& error) {
    raise(error);
  } catch (const std::exception& error) {
    raise(Error(ErrorCode::backend, detail::text("the C++ runtime or a library failed: ", error.what())));
  }
}

}  // namespace
}  // namespace weft::python

NB_MODULE(_native, module) {
  using namespace weft::python;
  nb::set_leak_warnings(false);  // a graph that a program keeps until it exits is no leak
  nb::object make_error = nb::module_::import_("weft._error").attr("make_error");
  nb::register_exception_translator(raise_as, make_error.release().ptr());

  module.attr("VERSION") = WEFT_VERSION_STRING;
  module.def("has_gpu", weft::has_gpu);
  bind_cache(module);
  bind_checkpoints(module);
  bind_custom_ops(module);
  bind_graph(module);
  bind_views(module);
  bind_routes(module);
  bind_sizer(module);
#ifndef WEFT_NO_CUDA
  bind_plans(module);
  bind_weights(module);
  bind_gpu_routes(module);
#endif
#ifdef WEFT_BINDS_FRONTEND
  bind_frontend(module);
#endif
}
