// One convolution written directly on cuDNN's backend API: the baseline for the host time of `Plan::execute`.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>
#include <weft/graph.hpp>

#include "gpu.hpp"

namespace benchmark {

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) { check(cudnnBackendCreateDescriptor(type, &descriptor_)); }
  ~Descriptor() { cudnnBackendDestroyDescriptor(descriptor_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  cudnnBackendDescriptor_t get() const { return descriptor_; }
  void finalize() { check(cudnnBackendFinalize(descriptor_)); }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::int64_t count,
                  const void* values) {
    check(cudnnBackendSetAttribute(descriptor_, name, type, count, values));
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const auto& value) {
    return set(name, type, 1, &value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const weft::Dims& values) {
    return set(name, CUDNN_TYPE_INT64, static_cast<std::int64_t>(values.size()), values.data());
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& child) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, child.descriptor_);
  }

  /// Reads the first value of an attribute, and returns whether it has one.
  bool read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* value) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(descriptor_, name, type, 1, &count, value));
    return count > 0;
  }

 private:
  cudnnBackendDescriptor_t descriptor_ = nullptr;
};

/// A 2-D f16 convolution with stride 1, on the first plan that the heuristics give.
class BackendConvolution {
 public:
  BackendConvolution(cudnnHandle_t handle, const weft::Tensor& x, const weft::Tensor& w, const weft::Tensor& y,
                     const weft::Dims& padding)
      : handle_(handle) {
    describe(x_, x, uids[0]);
    describe(w_, w, uids[1]);
    describe(y_, y, uids[2]);
    describe_operation(padding);
    graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation_)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .finalize();
    build_plan();
  }

  /// Engines differ in their host time.
  std::int64_t engine() const {
    const Descriptor chosen(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t target = chosen.get();
    config_.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &target);
    std::int64_t index = -1;
    chosen.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, &index);
    return index;
  }

  /// The least that cuDNN asks of a caller whose pointers may change.
  void execute(void* x, void* w, void* y) const {
    void* const pointers[] = {x, w, y};
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, uids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace_.get())
        .finalize();
    check(cudnnBackendExecute(handle_, plan_.get(), pack.get()));
  }

 private:
  static constexpr std::int64_t uids[] = {1, 2, 3};

  static void describe(Descriptor& descriptor, const weft::Tensor& tensor, std::int64_t uid) {
    descriptor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_HALF)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.dims())
        .set(CUDNN_ATTR_TENSOR_STRIDES, tensor.strides())
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, uid)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{tensor.alignment()})
        .finalize();
  }

  void describe_operation(const weft::Dims& padding) {
    const weft::Dims ones = {1, 1};
    convolution_.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{2})
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, ones)
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, ones)
        .finalize();
    operation_.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x_)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w_)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y_)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution_)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
        .finalize();
  }

  void build_plan() {
    heuristics_.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
        .finalize();
    cudnnBackendDescriptor_t first = config_.get();
    if (!heuristics_.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, &first)) {
      throw std::runtime_error("cuDNN has no engine for the convolution");
    }
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config_).finalize();
    std::int64_t workspace_size = 0;
    plan_.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &workspace_size);
    workspace_ = allocate(workspace_size);
  }

  cudnnHandle_t handle_;
  Descriptor x_{CUDNN_BACKEND_TENSOR_DESCRIPTOR};
  Descriptor w_{CUDNN_BACKEND_TENSOR_DESCRIPTOR};
  Descriptor y_{CUDNN_BACKEND_TENSOR_DESCRIPTOR};
  Descriptor convolution_{CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR};
  Descriptor operation_{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR};
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  Descriptor heuristics_{CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR};
  Descriptor config_{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR};
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  DeviceMemory workspace_;
};

}  // namespace benchmark
