// Errors inside the layer are exceptions. Each entry point turns them into the frontend's codes.
#pragma once

#include <exception>
#include <string>

#include "cudnn_frontend/error.h"
#include "weft/core/error.hpp"
#include "weft/core/log.hpp"

namespace weft::frontend {

namespace fe = ::cudnn_frontend;

using Code = fe::error_code_t;
using detail::text;

class Failure : public Error {
 public:
  Failure(Code cause, const std::string& message)
      : Error(cause == Code::GRAPH_NOT_SUPPORTED ? ErrorCode::unsupported : ErrorCode::invalid_graph, message),
        cause_(cause) {}

  Code cause() const { return cause_; }

 private:
  Code cause_;
};

[[noreturn]] inline void refuse_with(Code cause, std::initializer_list<detail::Part> parts) {
  throw Failure(cause, detail::text_of(parts));
}

template <class... Parts>
void require(bool holds, Code cause, const Parts&... parts) {
  if (!holds) refuse_with(cause, {parts...});
}

template <class... Parts>
void require_support(bool holds, const Parts&... parts) {
  if (!holds) refuse_with(Code::GRAPH_NOT_SUPPORTED, {parts...});
}

/// `stage` is the code for a failure that has no more exact one.
inline Code code_of(const Error& error, Code stage) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return failure->cause();
  if (error.code() == ErrorCode::unsupported) return Code::GRAPH_NOT_SUPPORTED;
  if (error.code() == ErrorCode::format) return Code::UNSUPPORTED_GRAPH_FORMAT;
  if (error.code() == ErrorCode::invalid_graph) return Code::INVALID_VALUE;
  const bool is_run = stage == Code::GRAPH_EXECUTION_FAILED;
  return is_run && error.code() == ErrorCode::invalid_argument ? Code::INVALID_VARIANT_PACK : stage;
}

/// The log gets the error too, since many programs only test its code.
template <class Work>
fe::error_t status_of(Code stage, const Work& work) {
  try {
    work();
    return {};
  } catch (const std::exception& error) {
    detail::log_listing("cudnn_frontend: ", error.what());
    const auto* own = dynamic_cast<const Error*>(&error);
    return {own != nullptr ? code_of(*own, stage) : stage, error.what()};
  }
}

}  // namespace weft::frontend
