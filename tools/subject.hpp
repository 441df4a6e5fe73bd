// A saved graph or plan at one size, with data for its tensors on the host.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>
#include <weft/core/element.hpp>
#include <weft/core/file.hpp>
#include <weft/graph/specialize.hpp>
#include <weft/weft.hpp>

#include "saved_file.hpp"

namespace tool {

/// An input or an output, with the gaps between its strides.
struct Buffer {
  weft::Tensor tensor;
  std::vector<char> bytes;
  bool is_constant = false;

  std::int64_t span() const { return tensor.size_in_bytes() / detail::element_bytes(tensor.data_type()); }

  /// As in "y f16[8,10]: min -1.5, mean 0.01, max 2".
  std::string summary() const {
    const weft::Dims dims = tensor.dims();
    const weft::Dims strides = tensor.strides();
    const std::int64_t count = detail::element_count(dims);
    std::vector<double> finite;
    for (std::int64_t index = 0; index < count; ++index) {
      std::int64_t offset = 0;
      std::int64_t rest = index;
      for (int axis = tensor.rank() - 1; axis >= 0; rest /= dims[axis--]) offset += rest % dims[axis] * strides[axis];
      const auto element = detail::load<double>(tensor.data_type(), bytes.data(), offset);
      if (std::isfinite(element)) finite.push_back(element);
    }
    std::string out = detail::text(detail::printable(tensor.name()), ' ', tensor.data_type(), dims);
    if (!finite.empty()) {
      const auto [least, most] = std::minmax_element(finite.begin(), finite.end());
      const double mean = std::accumulate(finite.begin(), finite.end(), 0.0) / static_cast<double>(finite.size());
      out += detail::text(": min ", detail::fixed(*least, 4), ", mean ", detail::fixed(mean, 4), ", max ",
                          detail::fixed(*most, 4));
    }
    return std::ssize(finite) == count ? out : detail::text(out, ", ", count - std::ssize(finite), " not finite");
  }
};

class Subject : public SavedFile {
 public:
  explicit Subject(const Arguments& arguments) : SavedFile(arguments), sizes(arguments.sizes) {
    for (const weft::Range& range : graph.ranges()) sizes.emplace(range.name, range.max);
    *detail::Access::state(fixed_) = specialized(*detail::Access::state(graph), sizes);
  }

  /// Makes the buffers.
  void fill(const Arguments& arguments) {
    for (const weft::Tensor& input : fixed_.inputs()) randomize(add(input));
    for (const weft::Tensor& output : fixed_.outputs()) add(output);
    for (const std::string& name : arguments.constants) (*this)[name].is_constant = true;
    for (const std::string& name : constants) (*this)[name].is_constant = true;
    for (const auto& [name, value] : arguments.fills) {
      Buffer& buffer = (*this)[name];
      for (std::int64_t at = 0; at < buffer.span(); ++at)
        detail::store(buffer.tensor.data_type(), buffer.bytes.data(), at, value);
    }
    for (const auto& [name, path] : arguments.inputs) {
      Buffer& buffer = (*this)[name];
      const std::size_t size = buffer.tensor.size_in_bytes();
      const std::string bytes = detail::read_file(path, size);
      if (bytes.size() != size) {
        detail::fail(weft::ErrorCode::invalid_argument, path, " has ", bytes.size(), " bytes, but \"", name,
                     "\" takes ", size);
      }
      std::copy(bytes.begin(), bytes.end(), buffer.bytes.begin());
    }
    for (const auto& [name, path] : arguments.outputs) (*this)[name];
  }

  void run_on_reference() {
    weft::VariantPack pack;
    for (Buffer& buffer : buffers) pack.set(buffer.tensor, buffer.bytes.data());
    weft::reference::execute(fixed_, pack);
  }

  Buffer& operator[](const std::string& name) {
    for (Buffer& buffer : buffers) {
      if (buffer.tensor.name() == name) return buffer;
    }
    detail::fail(weft::ErrorCode::invalid_argument, "the graph has no input or output named \"", name, '"');
  }

  weft::Sizes sizes;
  std::vector<Buffer> buffers;

 private:
  Buffer& add(const weft::Tensor& tensor) {
    tensor.set_alignment(std::min(tensor.alignment(), detail::default_alignment));  // all that a vector promises
    const std::size_t bytes = tensor.size_in_bytes();
    const auto zeros = [&] { return Buffer{tensor, std::vector<char>(bytes)}; };
    return buffers.emplace_back(detail::within_memory(zeros, "the ", bytes, " bytes of \"", tensor.name(), '"'));
  }

  /// Vectors are near 1, as scales and variances must be. Others are small enough for their products not to grow.
  /// Integers stay 0, which is a valid index, length and offset.
  void randomize(Buffer& buffer) {
    const weft::Tensor& tensor = buffer.tensor;
    if (!detail::is_float(tensor.data_type()) || buffer.span() == 0) return;
    const double bound =
        tensor.rank() < 2 ? 0.5 : std::sqrt(3.0 * tensor.dim(0) / detail::element_count(tensor.dims()));
    std::uniform_real_distribution<double> offset(-bound, bound);
    for (std::int64_t at = 0; at < buffer.span(); ++at) {
      detail::store(tensor.data_type(), buffer.bytes.data(), at, (tensor.rank() < 2 ? 1 : 0) + offset(random_));
    }
  }

  weft::Graph fixed_;
  std::mt19937 random_{1};
};

}  // namespace tool
