// What weft/nccl.hpp asks of NCCL. These stand-ins only take down the calls.
#include "weft/nccl.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <vector>

#include "support/host_plan.hpp"

struct ncclComm {
  struct Call {
    std::string name;
    std::size_t count;
    ncclDataType_t type;

    bool operator==(const Call&) const = default;
  };

  std::vector<Call> calls;
  std::vector<const void*> addresses;  ///< The input's and the result's, of each call.
  std::vector<ncclResult_t> statuses;  ///< Those that it gives before it succeeds, from the back.

  ncclResult_t next_status() {
    if (statuses.empty()) return ncclSuccess;
    const ncclResult_t status = statuses.back();
    statuses.pop_back();
    return status;
  }

  ncclResult_t take(const Call& call, const void* input, const void* result) {
    calls.push_back(call);
    addresses.insert(addresses.end(), {input, result});
    return next_status();
  }
};

ncclResult_t ncclCommCount(ncclComm_t /*comm*/, int* count) {
  *count = 4;
  return ncclSuccess;
}

// NOLINTNEXTLINE(readability-identifier-naming): the header names the parameter.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->next_status();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "remote error"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "rank 3 has left"; }

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, std::size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/) {
  CHECK(op == ncclSum);
  return comm->take({"all_reduce", count, datatype}, sendbuff, recvbuff);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, std::size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/) {
  CHECK(op == ncclSum);
  return comm->take({"reduce_scatter", recvcount, datatype}, sendbuff, recvbuff);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, std::size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  return comm->take({"all_gather", sendcount, datatype}, sendbuff, recvbuff);
}

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, std::size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, cudaStream_t /*stream*/) {
  return comm->take({"all_to_all", count, datatype}, sendbuff, recvbuff);
}

namespace weft::test {
namespace {

TEST_CASE("a plan passes NCCL its counts and types, waits for it, and reports its errors", "[nccl]") {
  ncclComm comm;
  const Communicator group = nccl::communicator(&comm);
  Graph g({bf16});
  const Tensor part = nccl::reduce_scatter(g, nccl::all_reduce(g, g.tensor("x", {8, 3}), group), group);
  nccl::all_to_all(g, nccl::all_gather(g, part, group), group).set_output().set_name("y");
  const std::vector<short> x(24);
  std::vector<short> y(24);
  const ReferenceEngine engine;
  const auto run = [&] { run_planned(g, {{"x", x.data()}, {"y", y.data()}}, {&engine}); };

  comm.statuses = {ncclInProgress, ncclInProgress};
  run();
  CHECK(comm.calls == std::vector<ncclComm::Call>{{"all_reduce", 24, ncclBfloat16},
                                                  {"reduce_scatter", 6, ncclBfloat16},
                                                  {"all_gather", 12, ncclUint8},
                                                  {"all_to_all", 12, ncclUint8}});
  CHECK(comm.addresses.front() == x.data());
  CHECK(comm.addresses.back() == y.data());

  comm.statuses = {ncclRemoteError, ncclInProgress};
  CHECK_THROWS_WITH(run(), "custom op \"nccl.all_reduce\": NCCL: remote error: rank 3 has left");
  CHECK(comm.calls.size() == 5);
  CHECK_THROWS_WITH(nccl::communicator(nullptr), "the NCCL communicator is null");
}

}  // namespace
}  // namespace weft::test
