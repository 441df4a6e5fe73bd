// Graphs in cudnn-frontend's API. The same source builds on that library and on Weft, and frontend.py compares the two.
//
// It builds every graph, and prints a line for each: its group, its name, and why it was refused if it was. Then it
// reads numbers of graphs. For each it prints the microseconds of a call, in the order of `Times` in frontend.py, and a
// sample of each output.
#include <cuda_fp8.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <iostream>
#include <numeric>
#include <thread>
#include <unordered_map>

#include "frontend_graphs.hpp"
#include "gpu.hpp"

namespace benchmark {
namespace {

using G = FrontendGraph;
using Mode = G::Mode;
using Type = G::Type;
using Tensor = G::Tensor;
using namespace fe::graph;

void add_data_gradient(G& g, const G::Sizes& image, const G::Sizes& filter, std::int64_t stride) {
  const Tensor dy = g.image({image[0], filter[0], image[2] / stride, image[3] / stride});
  g.output(g.conv_dgrad(dy, g.image(filter), G::window<Conv_dgrad_attributes>(filter[2], stride))).set_dim(image);
}

Tensor linear(G& g, std::int64_t rows, std::int64_t in, std::int64_t out, Type type = Type::NOT_SET) {
  const Tensor x = g.input({1, rows, in}, {}, type);
  return g.times(x, g.weight(in, out, type));
}

Tensor with(G& g, Mode mode, const Tensor& x, const G::Sizes& dims) {
  return g.apply(mode, x, dims.size() == 4 ? g.image(dims) : g.input(dims));
}

std::vector<float> multiples(int count, int step) {
  std::vector<float> numbers(count);
  for (int index = 0; index < count; ++index) numbers[index] = static_cast<float>(index * step);
  return numbers;
}

std::vector<NamedGraph> supported_graphs() {
  return {
      {"conv 3x3, 64 channels",
       [](G& g) {
         g.output(g.convolved(g.image({32, 64, 56, 56}), {64, 64, 3, 3}));
       }},
      {"conv 3x3, 256 channels",
       [](G& g) {
         g.output(g.convolved(g.image({64, 256, 14, 14}), {256, 256, 3, 3}));
       }},
      {"conv 1x1",
       [](G& g) {
         g.output(g.convolved(g.image({32, 256, 56, 56}), {64, 256, 1, 1}));
       }},
      {"conv 7x7 on 3 channels",
       [](G& g) {
         g.output(g.convolved(g.image({32, 3, 224, 224}), {64, 3, 7, 7}, 2));
       }},
      {"conv depthwise",
       [](G& g) {
         g.output(g.convolved(g.image({32, 192, 28, 28}), {192, 1, 3, 3}));
       }},
      {"conv 3x3x3",
       [](G& g) {
         g.output(g.convolved(g.image({2, 64, 16, 56, 56}), {64, 64, 3, 3, 3}));
       }},
      {"conv, bias, relu",
       [](G& g) {
         g.output(g.apply(Mode::RELU_FWD, with(g, Mode::ADD, g.convolved(g.image({32, 128, 28, 28}), {128, 128, 3, 3}),
                                               {1, 128, 1, 1})));
       }},
      {"conv, scale, bias, residual, relu",
       [](G& g) {
         const Tensor scaled =
             with(g, Mode::MUL, g.convolved(g.image({32, 128, 28, 28}), {512, 128, 1, 1}), {1, 512, 1, 1});
         g.output(g.apply(Mode::RELU_FWD,
                          with(g, Mode::ADD, with(g, Mode::ADD, scaled, {1, 512, 1, 1}), {32, 512, 28, 28})));
       }},
      {"conv in f32, NCHW",
       [](G& g) {
         g.set_io_data_type(Type::FLOAT);
         const Tensor x = g.input({16, 128, 28, 28});
         g.output_like(g.conv_fprop(x, g.input({128, 128, 3, 3}), G::window(3)), x);
       }},
      {"dgrad 3x3",
       [](G& g) {
         add_data_gradient(g, {32, 128, 28, 28}, {128, 128, 3, 3}, 1);
       }},
      {"dgrad 3x3, stride 2",
       [](G& g) {
         add_data_gradient(g, {32, 128, 56, 56}, {128, 128, 3, 3}, 2);
       }},
      {"wgrad 3x3",
       [](G& g) {
         const Tensor dy = g.image({32, 128, 28, 28});
         g.output(g.conv_wgrad(dy, g.image({32, 128, 28, 28}), G::window<Conv_wgrad_attributes>(3)))
             .set_dim({128, 128, 3, 3});
       }},
      {"matmul 4096", [](G& g) { g.set_io_data_type(Type::BFLOAT16), g.output(linear(g, 4096, 4096, 4096)); }},
      {"matmul, 16 rows", [](G& g) { g.output(linear(g, 16, 4096, 14336)); }},
      {"matmul, bias, gelu",
       [](G& g) {
         g.output(g.apply(Mode::GELU_APPROX_TANH_FWD, with(g, Mode::ADD, linear(g, 8192, 768, 3072), {1, 1, 3072})));
       }},
      {"matmul, batched",
       [](G& g) {
         const Tensor a = g.input({96, 512, 64});
         g.output(g.times(a, g.input({96, 64, 512})));
       }},
      {"matmul in FP8, scaled",
       [](G& g) {
         const Tensor sums = linear(g, 4096, 4096, 4096, Type::FP8_E4M3);
         g.output(g.apply(Mode::MUL, sums, g.filled({1, 1, 1}, Type::FLOAT, {0.25})), Type::BFLOAT16);
       }},
      {"matmul in TF32", [](G& g) { g.set_io_data_type(Type::FLOAT), g.output(linear(g, 2048, 2048, 2048)); }},
      {"layer norm, training",
       [](G& g) {
         const Tensor x = g.image({16384, 1024, 1, 1}), scale = g.image({1, 1024, 1, 1}),
                      bias = g.image({1, 1024, 1, 1});
         const auto [y, mean, inv_variance] =
             g.layernorm(x, scale, bias, g.norm<Layernorm_attributes>(fe::NormFwdPhase_t::TRAINING));
         g.output(y), g.output(mean, Type::FLOAT), g.output(inv_variance, Type::FLOAT);
       }},
      {"layer norm, backward",
       [](G& g) {
         const Tensor dy = g.image({16384, 1024, 1, 1}), x = g.image({16384, 1024, 1, 1}),
                      scale = g.image({1, 1024, 1, 1});
         const Tensor mean = g.image({16384, 1, 1, 1}, Type::FLOAT),
                      inv_variance = g.image({16384, 1, 1, 1}, Type::FLOAT);
         for (const Tensor& y : g.layernorm_backward(
                  dy, x, scale, Layernorm_backward_attributes().set_saved_mean_and_inv_variance(mean, inv_variance)))
           g.output(y);
       }},
      {"RMS norm",
       [](G& g) {
         const Tensor x = g.image({4096, 4096, 1, 1});
         g.output(g.rmsnorm(x, g.image({1, 4096, 1, 1}), g.norm<Rmsnorm_attributes>())[0]);
       }},
      {"batch norm, training",
       [](G& g) {
         const Tensor x = g.image({32, 256, 28, 28}), scale = g.image({1, 256, 1, 1}, Type::FLOAT),
                      bias = g.image({1, 256, 1, 1}, Type::FLOAT);
         Tensor epsilon = g.tensor(1e-5F);
         const auto results = g.batchnorm(x, scale, bias, Batchnorm_attributes().set_epsilon(epsilon));
         g.output(results[0]), g.output(results[1], Type::FLOAT), g.output(results[2], Type::FLOAT);
       }},
      {"add, relu",
       [](G& g) {
         g.output(g.apply(Mode::RELU_FWD, with(g, Mode::ADD, g.image({32, 256, 56, 56}), {32, 256, 56, 56})));
       }},
      {"sum over images",
       [](G& g) {
         g.output(g.reduced(fe::ReductionMode_t::ADD, g.image({32, 256, 56, 56}), {1, 256, 1, 1}), Type::FLOAT);
       }},
      {"max pool",
       [](G& g) {
         g.output(g.max_pooled(g.image({32, 64, 112, 112})));
       }},
      {"attention, causal, heads of 64",
       [](G& g) {
         g.set_io_data_type(Type::BFLOAT16);
         g.attention({16, 12, 1024, 64}, {16, 12, 1024, 64}, SDPA_attributes().set_causal_mask(true), true);
       }},
      {"attention, heads of 128",
       [](G& g) {
         g.attention({2, 16, 4096, 128}, {2, 16, 4096, 128}, {});
       }},
      {"attention backward, deterministic",
       [](G& g) {
         g.set_io_data_type(Type::BFLOAT16);
         g.attention_backward({16, 12, 1024, 64}, {16, 12, 1024, 64},
                              SDPA_backward_attributes().set_causal_mask(true).set_deterministic_algorithm(true));
       }},
      {"attention backward, grouped",
       [](G& g) {
         g.attention_backward({2, 32, 2048, 128}, {2, 8, 2048, 128}, SDPA_backward_attributes().set_causal_mask(true));
       }},
      {"attention, paged decoding",
       [](G& g) {
         const Tensor k_table = g.filled({32, 1, 64, 1}, Type::INT32, multiples(2048, 1)),
                      v_table = g.filled({32, 1, 64, 1}, Type::INT32, multiples(2048, 1));
         g.attention({32, 32, 1, 128}, {2048, 8, 32, 128},
                     g.padded(32, {1}, {2048, 700, 1500})
                         .set_paged_attention_k_table(k_table)
                         .set_paged_attention_v_table(v_table)
                         .set_paged_attention_max_seq_len_kv(2048));
       }},
  };
}

/// The layer takes more launches for these than cuDNN does, or for FP8 more passes.
std::vector<NamedGraph> composed_graphs() {
  return {
      {"attention with lengths",
       [](G& g) {
         g.attention({8, 16, 1024, 128}, {8, 16, 1024, 128}, g.padded(8, {1024}, {1024, 300, 700}));
       }},
      {"attention, ragged",
       [](G& g) {
         const Tensor offsets = g.filled({9, 1, 1, 1}, Type::INT32, multiples(9, 1024 * 16 * 128));
         for (const Tensor& x :
              g.attention({8, 16, 1024, 128}, {8, 16, 1024, 128}, g.padded(8, {1024}, {1024}).set_causal_mask(true)))
           x->set_ragged_offset(offsets);
       }},
      {"attention in FP8",
       [](G& g) {
         g.set_io_data_type(Type::FP8_E4M3);
         const G::Sizes dims = {2, 16, 4096, 128};
         const Tensor q = g.by_token(dims), k = g.by_token(dims), v = g.by_token(dims);
         std::vector<Tensor> s;
         for (const float scale : {1.0F, 1.0F, 1.0F, 1.0F / 256, 256.0F, 64.0F})
           s.push_back(g.filled({1, 1, 1, 1}, Type::FLOAT, {scale}));
         const auto results = g.sdpa_fp8(q, k, v, s[0], s[1], s[2], s[3], s[4], s[5],
                                         SDPA_fp8_attributes().set_generate_stats(false).set_attn_scale(0.088F));
         g.output_like(results[0], q);
         for (const Tensor& amax : {results[2], results[3]})
           g.output(amax, Type::FLOAT).set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1});
       }},
  };
}

/// Calls `use` with a value of the C++ type for `type`.
void with_type(Type type, const auto& use) {
  if (type == Type::HALF) return use(half());
  if (type == Type::BFLOAT16) return use(nv_bfloat16());
  if (type == Type::FP8_E4M3) return use(__nv_fp8_e4m3());
  if (type == Type::INT32) return use(std::int32_t());
  use(float());
}

std::size_t bytes_of(const Tensor& x) {
  return x->get_volume() * fe::detail::get_element_size_in_bits(x->get_data_type()) / 8;
}

/// Fills a dense tensor by repeating `values`.
DeviceMemory filled(const Tensor& x, const std::vector<float>& values) {
  DeviceMemory memory = allocate(bytes_of(x));
  char* const start = static_cast<char*>(memory.get());
  with_type(x->get_data_type(), [&]<class T>(T) {
    std::vector<T> period;
    for (std::size_t index = 0; index < std::min<std::size_t>(values.size(), x->get_volume()); ++index)
      period.push_back(static_cast<T>(values[index]));
    std::size_t done = period.size() * sizeof(T);
    check(cudaMemcpy(start, period.data(), done, cudaMemcpyHostToDevice));
    for (; done < bytes_of(x); done *= 2)
      check(cudaMemcpy(start + done, start, std::min(done, bytes_of(x) - done), cudaMemcpyDeviceToDevice));
  });
  return memory;
}

void print_sample(const Tensor& y, const void* memory) {
  constexpr std::int64_t wanted = 509;
  const std::int64_t count = std::min(wanted, y->get_volume());
  with_type(y->get_data_type(), [&]<class T>(T) {
    std::vector<T> sample(count);
    check(cudaMemcpy2D(sample.data(), sizeof(T), memory, y->get_volume() / count * sizeof(T), sizeof(T), count,
                       cudaMemcpyDeviceToHost));
    std::cout << " |";
    for (const T element : sample) std::cout << ' ' << static_cast<float>(element);
  });
}

class Subject {
 public:
  Subject(const char* group, const NamedGraph& named) : group_(group), named_(named) {}

  void build(cudnnHandle_t handle) {
    named_.describe(*graph_);
    status_ = graph_->build(handle, {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  }

  void announce() {
    std::string reason = status_.is_good() ? "" : "refused: " + status_.get_message();
    std::replace(reason.begin(), reason.end(), '\n', ' ');
    std::cout << group_ << '\t' << named_.name << '\t' << reason << '\n';
  }

  void prepare(const Queue& queue) {
    constexpr std::size_t period = 100'003;
    std::mt19937 random(1);
    for (const Tensor& x : graph_->inputs) {
      std::vector<float>& values = graph_->contents[x];
      if (values.empty())
        std::generate_n(std::back_inserter(values), period,
                        [&] { return static_cast<float>(random() % 2049) / 1024 - 1; });
      pack_[x->get_uid()] = x->get_is_pass_by_value() ? values.data() : memory_.emplace_back(filled(x, values)).get();
    }
    for (const Tensor& y : graph_->outputs) pack_[y->get_uid()] = memory_.emplace_back(filled(y, {NAN})).get();
    moving_output_ = allocate(bytes_of(graph_->outputs.front()) + places * place_bytes);
    memory_.push_back(allocate(graph_->get_workspace_size()));
    check(cudaDeviceSynchronize());
    execute(queue);
    replay_ = std::make_unique<Replay>(queue.stream(), [&] { execute(queue); });
  }

  void measure(const Queue& queue) {
    if (!replay_) prepare(queue);
    std::cout << median_of(5, [&] { return replay_->seconds(); }) * 1e6;
    void*& address = pack_[graph_->outputs.front()->get_uid()];
    void* const usual = address;
    time_calls(queue, [&] { address = static_cast<char*>(moving_output_.get()) + moves_++ % places * place_bytes; });
    time_calls(queue, [&] { address = usual; });
    for (const Tensor& y : graph_->outputs) print_sample(y, pack_[y->get_uid()]);
    std::cout << std::endl;
  }

 private:
  static constexpr std::size_t places = 1024;
  static constexpr std::size_t place_bytes = 256;

  static double median_of(int count, const auto& sample) {
    std::vector<double> samples(count);
    std::generate(samples.begin(), samples.end(), sample);
    return median(samples);
  }

  /// Prints the host's time for one call in a row of them, and the whole row's for each call.
  void time_calls(const Queue& queue, const auto& place_output) {
    constexpr int calls = 41;
    const auto now = std::chrono::steady_clock::now;
    const auto since = [&](auto start) { return std::chrono::duration<double, std::micro>(now() - start).count(); };
    const auto first = now();
    const double on_host = median_of(calls, [&] {
      place_output();
      const auto start = now();
      execute(queue);
      return since(start);
    });
    queue.finish();
    const double in_a_row = since(first) / calls;
    std::cout << ' ' << on_host << ' ' << in_a_row;
  }

  void execute(const Queue& queue) {
    fe::error_t status = graph_->execute(queue.handle(), pack_, memory_.back().get());
    if (status.is_bad()) throw std::runtime_error(status.get_message());
  }

  const char* group_;
  NamedGraph named_;
  std::unique_ptr<G> graph_ = std::make_unique<G>();
  fe::error_t status_;
  std::vector<DeviceMemory> memory_;  // the workspace comes last
  DeviceMemory moving_output_;        // has `places` for the first output
  std::size_t moves_ = 0;
  std::unordered_map<std::int64_t, void*> pack_;
  std::unique_ptr<Replay> replay_;
};

/// `wanted` is the name of a group or of a graph, or empty for all. Up to `most_builders` threads build them.
int run(const std::string& wanted, unsigned most_builders) {
  const std::vector<Queue> queues(std::max(std::min(std::thread::hardware_concurrency(), most_builders), 1U));
  std::vector<Subject> subjects;
  const auto add = [&](const char* name, const std::vector<NamedGraph>& graphs) {
    for (const NamedGraph& each : graphs) {
      if (wanted.empty() || wanted == name || wanted == each.name) subjects.emplace_back(name, each);
    }
  };
  add("supported", supported_graphs());
  add("composed", composed_graphs());
  add("without an engine", graphs_without_engine());

  std::atomic<std::size_t> next = 0;
  std::vector<std::thread> builders;
  builders.reserve(queues.size());
  for (const Queue& queue : queues) {
    builders.emplace_back([&, handle = queue.handle()] {
      for (std::size_t index = 0; (index = next++) < subjects.size();) subjects[index].build(handle);
    });
  }
  for (std::thread& builder : builders) builder.join();
  for (Subject& subject : subjects) subject.announce();
  std::cout << std::endl;
  for (std::size_t index = 0; std::cin >> index;) subjects.at(index).measure(queues.front());
  return 0;
}

}  // namespace
}  // namespace benchmark

int main(int count, char** arguments) {
  return benchmark::run(count > 1 ? arguments[1] : "", count > 2 ? std::stoi(arguments[2]) : 1);
}
