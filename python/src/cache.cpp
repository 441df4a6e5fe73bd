#include "weft/cache.hpp"

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "module.hpp"

namespace weft::python {

void bind_cache(nb::module_& module) {
  nb::class_<Cache>(module, "Cache")
      .def_static("shared", [] { return Cache(); })
      .def_static(
          "create",
          [](std::optional<std::string> directory, std::size_t disk_limit, std::size_t memory_limit) {
            return Cache({std::move(directory), disk_limit, memory_limit});
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def("directory", &Cache::directory)
      .def("clear", &Cache::clear)
      .def("entries",
           [](const Cache& cache) {
             nb::list entries;
             for (const auto& [path, bytes, subject] : cache.entries()) {
               entries.append(nb::make_tuple(path, bytes, subject));
             }
             return entries;
           })
      .def("statistics", [](const Cache& cache) {
        const auto [hits, misses, memory_bytes] = cache.statistics();
        return nb::make_tuple(hits, misses, memory_bytes);
      });
}

}  // namespace weft::python
