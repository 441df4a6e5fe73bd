#pragma once

#include <cudnn.h>

#include <ostream>
#include <stdexcept>
#include <string>
#include <utility>

namespace cudnn_frontend {

enum class error_code_t {
  OK,
  ATTRIBUTE_NOT_SET,
  SHAPE_DEDUCTION_FAILED,
  INVALID_TENSOR_NAME,
  INVALID_VARIANT_PACK,
  GRAPH_NOT_SUPPORTED,
  GRAPH_EXECUTION_PLAN_CREATION_FAILED,
  GRAPH_EXECUTION_FAILED,
  HEURISTIC_QUERY_FAILED,
  UNSUPPORTED_GRAPH_FORMAT,
  CUDA_API_FAILED,
  CUDNN_BACKEND_API_FAILED,
  INVALID_CUDA_DEVICE,
  HANDLE_ERROR,
  INVALID_VALUE,
  NVRTC_COMPILATION_FAILED,
};

struct [[nodiscard]] error_object {
  error_code_t code = error_code_t::OK;
  std::string err_msg;

  error_object() = default;
  error_object(error_code_t cause, std::string message) : code(cause), err_msg(std::move(message)) {}

  error_code_t get_code() const { return code; }
  std::string get_message() const { return err_msg; }
  bool is_good() const { return code == error_code_t::OK; }
  bool is_bad() const { return !is_good(); }
  bool operator==(error_code_t other) const { return code == other; }
  bool operator!=(error_code_t other) const { return code != other; }

  friend std::ostream& operator<<(std::ostream& stream, const error_object& status) {
    return stream << (status.is_good() ? "OK" : status.err_msg);
  }
};

using error_t = error_object;

inline std::ostream& operator<<(std::ostream& stream, error_code_t code) { return stream << static_cast<int>(code); }

/// Programs catch this. The graph API returns its errors, and never throws one.
class cudnnException : public std::runtime_error {
 public:
  cudnnException(const char* message, cudnnStatus_t status) : std::runtime_error(message), status_(status) {}

  cudnnStatus_t getCudnnStatus() const { return status_; }

 private:
  cudnnStatus_t status_;
};

}  // namespace cudnn_frontend

// For a program's own functions that return an `error_t`.
#define CHECK_CUDNN_FRONTEND_ERROR(call)                                                          \
  do {                                                                                            \
    if (::cudnn_frontend::error_t weft_status = (call); weft_status.is_bad()) return weft_status; \
  } while (false)

#define RETURN_CUDNN_FRONTEND_ERROR_IF(condition, code, message) \
  do {                                                           \
    if (condition) return {code, message};                       \
  } while (false)
