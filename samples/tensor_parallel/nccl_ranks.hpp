// Processes that are joined by an NCCL communicator. CUDA does not survive a fork, so their parent must never call it.
#pragma once

#ifdef WEFT_SAMPLE_NCCL

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <weft/nccl.hpp>

#include "../device.hpp"
#include "processes.hpp"

namespace sample {

inline void check_nccl(ncclResult_t status) {
  if (status == ncclSuccess) return;
  throw std::runtime_error(std::string("NCCL: ") + ncclGetErrorString(status) + ": " + ncclGetLastError(nullptr));
}

/// A child process counts them. Its exit status is the count, above that for a failure.
inline int count_gpus() {
  const pid_t child = start_process("counting GPUs", std::chrono::seconds(60), [] {
    int count = 0;
    if (weft::has_gpu()) check_cuda(cudaGetDeviceCount(&count));
    return EXIT_FAILURE + 1 + count;
  });
  int status = 0;
  check_posix(waitpid(child, &status, 0), "waitpid");
  if (!WIFEXITED(status) || WEXITSTATUS(status) == EXIT_FAILURE) throw std::runtime_error("cannot count the GPUs");
  return WEXITSTATUS(status) - EXIT_FAILURE - 1;
}

/// As `run_processes`. Each rank has a GPU of its own if there are enough, and else all share the first.
inline void run_nccl_ranks(int ranks, std::chrono::seconds timeout,
                           const std::function<int(int rank, const weft::Communicator&)>& work) {
  const bool shares_gpu = count_gpus() < ranks;
  int ends[2];  // of a pipe for the communicator's id, which is small enough to be read and written whole
  check_posix(pipe(ends), "pipe");
  const auto run_rank = [&](int rank) {
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    // NCCL refuses two ranks of one host on one GPU. Ranks of different hosts talk through sockets.
    if (shares_gpu) setenv("NCCL_HOSTID", ("rank" + std::to_string(rank)).c_str(), 1);
    check_cuda(cudaSetDevice(shares_gpu ? 0 : rank));

    ncclUniqueId id;
    if (rank == 0) {
      check_nccl(ncclGetUniqueId(&id));
      for (int other = 1; other < ranks; ++other) check_posix(write(ends[1], &id, sizeof id), "write");
    } else {
      check_posix(read(ends[0], &id, sizeof id), "read");
    }
    ncclComm_t comm = nullptr;
    check_nccl(ncclCommInitRank(&comm, ranks, id, rank));
    const int status = work(rank, weft::nccl::communicator(comm));
    check_nccl(ncclCommDestroy(comm));  // it waits until no CUDA graph holds a collective
    return status;
  };
  const auto close_both = [](const int* both) { close(both[0]), close(both[1]); };
  const std::unique_ptr<const int, decltype(close_both)> closer(ends, close_both);
  run_processes(ranks, timeout, run_rank);
}

/// Device memory for the inputs and outputs of a graph, and for its plan's workspace.
class DeviceData {
 public:
  DeviceData(const Data& data, const weft::Plan& plan) : workspace(plan.workspace_size()) {
    for (const Array& array : data.arrays) {
      pack.set(array.tensor().name(), buffers_.emplace_back(array.to_bytes()).data());
    }
  }

  void upload(const Data& data) const {
    for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].upload(data.arrays[i].to_bytes());
  }

  void download(Data& data) const {
    for (std::size_t i = 0; i < buffers_.size(); ++i) data.arrays[i].assign(buffers_[i].download());
  }

  weft::VariantPack pack;
  DeviceBuffer workspace;

 private:
  std::vector<DeviceBuffer> buffers_;
};

}  // namespace sample

#endif
