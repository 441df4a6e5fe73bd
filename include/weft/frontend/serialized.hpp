// What `serialize` writes: a line that names the format, a digest, and then this struct in Weft's binary form.
#pragma once

#include <string>
#include <string_view>

#include "weft/core/archive.hpp"
#include "weft/core/digest.hpp"
#include "weft/frontend/options.hpp"

namespace weft::frontend {

struct Serialized {
  static constexpr std::string_view format = "weft cudnn_frontend graph 1\n";

  Description description;
  Requirements required;
  std::int64_t engine = 0;
  std::string plan;  ///< As JSON.

  static void fields(auto& self, auto&& each) {
    auto& [modes, with_numerics, without_numerics, with_behaviors, without_behaviors, without_engines, workspace_limit,
           shared_memory_limit, multiprocessors, architecture, builds_often, gpu_name] = self.required;
    each("description", self.description), each("engine", self.engine), each("plan", self.plan), each("modes", modes);
    each("with_numerics", with_numerics), each("without_numerics", without_numerics);
    each("with_behaviors", with_behaviors), each("without_behaviors", without_behaviors);
    each("without_engines", without_engines), each("workspace_limit", workspace_limit);
    each("shared_memory_limit", shared_memory_limit), each("multiprocessors", multiprocessors);
    each("architecture", architecture), each("builds_often", builds_often), each("gpu_name", gpu_name);
  }

  std::string bytes() const {
    const std::string body = detail::archived(*this);
    return text(format, detail::digest_of(body), body);
  }

  static Serialized from(std::string_view bytes) {
    constexpr std::size_t head = format.size() + 16;
    require(bytes.starts_with(format), Code::UNSUPPORTED_GRAPH_FORMAT,
            "these bytes are not a graph that Weft serialized");
    detail::require_intact(bytes.size() > head &&
                           bytes.substr(format.size(), 16) == detail::digest_of(bytes.substr(head)));
    return detail::unarchived<Serialized>(bytes.substr(head));
  }
};

}  // namespace weft::frontend
