// A decoder layer on two ranks, with a kernel of our own and two all-reduces, checked against the unsharded layer.
// The ranks are first processes on GPUs, which NCCL joins, and then threads on the reference.
#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <iostream>
#include <vector>

#include <weft/collectives.hpp>
#include <weft/weft.hpp>

#include "tensor_parallel/layer.hpp"
#include "tensor_parallel/nccl_ranks.hpp"

namespace {

constexpr int ranks = 2;
constexpr sample::Layer layer;

#ifdef WEFT_SAMPLE_NCCL

int run_rank_on_gpu(int rank, const weft::Communicator& group) {
  const weft::Graph g = layer.describe(group, sample::swiglu_op(sample::SwigluKernel()));
  const sample::Handle handle = sample::create_handle();
  const weft::Plan plan = weft::compile(g, handle.get());
  if (rank == 0) std::cout << plan << '\n';

  // One CUDA graph holds all: Weft's kernels, ours, and NCCL's.
  const sample::DeviceData device(sample::Data(g), plan);
  const weft::BoundPlan bound = plan.bind(handle.get(), device.pack, device.workspace.data());
  sample::Check check;
  for (int request = 0; request < 3; ++request) {
    const sample::Data whole = layer.whole(request);
    sample::Data data = sample::shard_of(whole, g, rank);
    device.upload(data);
    bound.launch();
    device.download(data);
    sample::compare_outputs(data, whole, check);
  }
  std::cout << "Rank " << rank << ", through NCCL: ";
  return check.report();
}

#endif

void run_on_gpus() {
#ifdef WEFT_SAMPLE_NCCL
  if (sample::count_gpus() > 0) return sample::run_nccl_ranks(ranks, std::chrono::seconds(120), run_rank_on_gpu);
#endif
  std::cout << "Through NCCL: skipped, since that needs a GPU and a build with NCCL.\n";
}

int run_on_threads() {
  const sample::Data whole = layer.whole(0);
  const std::vector<weft::Communicator> group = weft::host_communicators(ranks);
  const auto run_rank = [&](int rank) {
    const weft::Graph g = layer.describe(group[rank], sample::swiglu_op());
    sample::Data data = sample::shard_of(whole, g, rank);
    sample::run_on_reference(g, data);
    return data;
  };
  std::vector<std::future<sample::Data>> results(ranks);
  for (int rank = 0; rank < ranks; ++rank) results[rank] = std::async(std::launch::async, run_rank, rank);

  sample::Check check;
  for (auto& result : results) sample::compare_outputs(result.get(), whole, check);
  std::cout << "On the reference: ";
  return check.report();
}

}  // namespace

int main() {
  try {
    run_on_gpus();
    return run_on_threads();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
