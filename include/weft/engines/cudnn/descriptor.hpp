// cuDNN's backend descriptors. The C++ type of a value picks cuDNN's type tag and count.
#pragma once

#include <cudnn_graph.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "weft/engines/cuda.hpp"

namespace weft::detail::cudnn {

/// Whether the same call would fail again, whatever memory is free and whichever of cuDNN's files are installed.
inline bool is_refusal(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
      status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE) {
    return false;
  }
  const int category = CUDNN_STATUS_CATEGORY(status);
  return category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
}

inline void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof detail);
  fail(is_refusal(status) ? ErrorCode::unsupported : ErrorCode::backend, "cuDNN failed to ", action, ": ",
       cudnnGetErrorString(status), *detail != '\0' ? ": " : "", detail);
}

constexpr auto tag_of(bool) { return CUDNN_TYPE_BOOLEAN; }
constexpr auto tag_of(char) { return CUDNN_TYPE_CHAR; }
constexpr auto tag_of(std::int32_t) { return CUDNN_TYPE_INT32; }
constexpr auto tag_of(std::int64_t) { return CUDNN_TYPE_INT64; }
constexpr auto tag_of(float) { return CUDNN_TYPE_FLOAT; }
constexpr auto tag_of(double) { return CUDNN_TYPE_DOUBLE; }
constexpr auto tag_of(void*) { return CUDNN_TYPE_VOID_PTR; }
constexpr auto tag_of(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
constexpr auto tag_of(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
constexpr auto tag_of(cudnnConvolutionMode_t) { return CUDNN_TYPE_CONVOLUTION_MODE; }
constexpr auto tag_of(cudnnPointwiseMode_t) { return CUDNN_TYPE_POINTWISE_MODE; }
constexpr auto tag_of(cudnnReduceTensorOp_t) { return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE; }
constexpr auto tag_of(cudnnRngDistribution_t) { return CUDNN_TYPE_RNG_DISTRIBUTION; }
constexpr auto tag_of(cudnnBackendNormMode_t) { return CUDNN_TYPE_NORM_MODE; }
constexpr auto tag_of(cudnnBackendNormFwdPhase_t) { return CUDNN_TYPE_NORM_FWD_PHASE; }
constexpr auto tag_of(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
constexpr auto tag_of(cudnnBackendKnobType_t) { return CUDNN_TYPE_KNOB_TYPE; }
constexpr auto tag_of(cudnnBackendNumericalNote_t) { return CUDNN_TYPE_NUMERICAL_NOTE; }
constexpr auto tag_of(cudnnBackendBehaviorNote_t) { return CUDNN_TYPE_BEHAVIOR_NOTE; }

/// A shared reference to a descriptor. It keeps alive those that it refers to, since cuDNN may hold pointers to them.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    cudnnBackendDescriptor_t created = nullptr;
    check(cudnnBackendCreateDescriptor(type, &created), "create a descriptor");
    state_->handle.reset(created);
  }

  cudnnBackendDescriptor_t handle() const { return state_->handle.get(); }

  /// `value` is one item or a contiguous list of them.
  template <class T>
  Descriptor& set(Attribute name, const T& value) {
    if constexpr (std::is_base_of_v<Descriptor, T>) {
      return set(name, std::vector<Descriptor>{value});
    } else if constexpr (requires { value.data(); }) {
      return set(name, tag_of(typename T::value_type{}), value.size(), value.data());
    } else {
      return set(name, tag_of(value), 1, &value);
    }
  }

  Descriptor& set(Attribute name, const std::vector<Descriptor>& children) {
    for (const Descriptor& child : children) state_->kept.push_back(child);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, children.size(), handles(children).data());
  }

  Descriptor finalize(std::string_view action = "accept a descriptor") {
    check(cudnnBackendFinalize(handle()), action);
    return *this;
  }

  template <class T>
  T get(Attribute name) const {
    T value{};
    get(name, tag_of(value), 1, &value);
    return value;
  }

  template <class T>
  std::vector<T> get_list(Attribute name, std::size_t most) const {
    std::vector<T> values(most);
    values.resize(get(name, tag_of(T{}), most, values.data()));
    return values;
  }

  std::string get_text(Attribute name) const {
    std::string letters(get(name, CUDNN_TYPE_CHAR, 0, nullptr), '\0');
    letters.resize(get(name, CUDNN_TYPE_CHAR, letters.size(), letters.data()));
    return letters.substr(0, letters.find('\0'));
  }

  /// How many descriptors `get_descriptors` can give at most.
  std::size_t count(Attribute name) const { return get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr); }

  std::vector<Descriptor> get_descriptors(Attribute name, cudnnBackendDescriptorType_t type, std::size_t most) const {
    std::vector<Descriptor> found;
    while (found.size() < most) found.emplace_back(type).state_->kept.push_back(*this);
    const std::size_t filled = get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles(found).data());
    while (found.size() > filled) found.pop_back();
    return found;
  }

 private:
  struct State {
    std::vector<Descriptor> kept;  // first, so that they outlive the handle
    Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
  };

  static std::vector<cudnnBackendDescriptor_t> handles(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> result;
    result.reserve(descriptors.size());
    for (const Descriptor& each : descriptors) result.push_back(each.handle());
    return result;
  }

  Descriptor& set(Attribute name, cudnnBackendAttributeType_t tag, std::size_t size, const void* data) {
    check(cudnnBackendSetAttribute(handle(), name, tag, static_cast<std::int64_t>(size), data), "set an attribute");
    return *this;
  }

  std::size_t get(Attribute name, cudnnBackendAttributeType_t tag, std::size_t most, void* data) const {
    std::int64_t size = 0;
    check(cudnnBackendGetAttribute(handle(), name, tag, static_cast<std::int64_t>(most), &size, data),
          "read an attribute");
    return static_cast<std::size_t>(size);
  }

  std::shared_ptr<State> state_;
};

}  // namespace weft::detail::cudnn
