// Collectives on the caller's NCCL communicator. Only a program that includes this header needs NCCL.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <string>

#include "weft/collectives.hpp"

namespace weft {
namespace detail {

class NcclTransport {
 public:
  explicit NcclTransport(ncclComm_t comm) : comm_(comm) {
    if (comm == nullptr) fail(ErrorCode::invalid_argument, "the NCCL communicator is null");
    check(ncclCommCount(comm, &size_));
  }

  int size() const { return size_; }

  void operator()(Collective collective, const CustomCall& call) const {
    const CustomTensor& input = call.inputs.front();
    const CustomTensor& result = call.results.front();
    const std::size_t sums = result.elements();
    const std::size_t bytes = input.elements() * element_bytes(input.data_type);
    if (bytes == 0) return;
    switch (collective) {
      case Collective::all_reduce:
        return check(ncclAllReduce(input.data, result.data, sums, summed_type(input), ncclSum, comm_, call.stream));
      case Collective::reduce_scatter:
        return check(ncclReduceScatter(input.data, result.data, sums, summed_type(input), ncclSum, comm_, call.stream));
      case Collective::all_gather:
        return check(ncclAllGather(input.data, result.data, bytes, ncclUint8, comm_, call.stream));
      case Collective::all_to_all:
        return check(ncclAlltoAll(input.data, result.data, bytes / size_, ncclUint8, comm_, call.stream));
    }
  }

 private:
  static ncclDataType_t summed_type(const CustomTensor& tensor) {
    switch (tensor.data_type) {
      case f16:
        return ncclFloat16;
      case bf16:
        return ncclBfloat16;
      case f32:
        return ncclFloat32;
      case f64:
        return ncclFloat64;
      case i32:
        return ncclInt32;
      default:
        return ncclInt64;
    }
  }

  /// A communicator that does not block may still be enqueueing, and the next kernel would then overtake it.
  void check(ncclResult_t status) const {
    while (status == ncclInProgress) {
      if (const ncclResult_t asking = ncclCommGetAsyncError(comm_, &status); asking != ncclSuccess) status = asking;
    }
    if (status != ncclSuccess) {
      fail(ErrorCode::backend, "NCCL: ", ncclGetErrorString(status), ": ", ncclGetLastError(comm_));
    }
  }

  ncclComm_t comm_;
  int size_ = 0;
};

}  // namespace detail

namespace nccl {

/// `comm` stays the caller's, and must outlive the runs of every plan that uses it. The communicators of one graph need
/// different names.
inline Communicator communicator(ncclComm_t comm, const std::string& name = "nccl") {
  const detail::NcclTransport transport(comm);
  return {name, transport.size(), transport, nullptr};
}

using weft::all_gather;
using weft::all_reduce;
using weft::all_to_all;
using weft::reduce_scatter;

}  // namespace nccl
}  // namespace weft
