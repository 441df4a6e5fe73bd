// The parts of weft._native. It is private: the package's signatures, defaults and docs are in python/weft.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace weft::python {

namespace nb = nanobind;

void bind_cache(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_custom_ops(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_routes(nb::module_& module);
void bind_sizer(nb::module_& module);
void bind_views(nb::module_& module);

// Only with CUDA.
void bind_frontend(nb::module_& parent);
void bind_gpu_routes(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_weights(nb::module_& module);

}  // namespace weft::python
