// Graphs in cudnn-frontend's API, which compile against that library and against Weft's cudnn_frontend.h.
#pragma once

#include <cudnn_frontend.h>

#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace benchmark {

namespace fe = cudnn_frontend;

class FrontendGraph : public fe::graph::Graph {
 public:
  using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
  using Sizes = std::vector<std::int64_t>;
  using Type = fe::DataType_t;
  using Mode = fe::PointwiseMode_t;

  /// Random numbers from -1 to 1, unless `contents` has the ones to repeat.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::map<Tensor, std::vector<float>> contents;

  FrontendGraph() {
    set_io_data_type(Type::HALF).set_intermediate_data_type(Type::FLOAT).set_compute_data_type(Type::FLOAT);
  }

  /// `order` lists the axes from the outermost in memory. It is row-major if it is empty.
  static Sizes dense(const Sizes& dims, const std::vector<int>& order = {}) {
    Sizes strides(dims.size());
    std::int64_t step = 1;
    for (int place = static_cast<int>(dims.size()) - 1; place >= 0; --place) {
      const int axis = order.empty() ? place : order[place];
      strides[axis] = step;
      step *= dims[axis];
    }
    return strides;
  }

  Tensor input(const Sizes& dims, const std::vector<int>& order = {}, Type type = Type::NOT_SET) {
    return inputs.emplace_back(
        tensor(fe::graph::Tensor_attributes().set_dim(dims).set_stride(dense(dims, order)).set_data_type(type)));
  }

  Tensor image(const Sizes& dims, Type type = Type::NOT_SET) {
    return input(dims, dims.size() == 4 ? std::vector{0, 2, 3, 1} : std::vector{0, 2, 3, 4, 1}, type);
  }
  Tensor by_token(const Sizes& dims) { return input(dims, {0, 2, 1, 3}); }
  Tensor weight(std::int64_t in, std::int64_t out, Type type = Type::NOT_SET) {
    return input({1, in, out}, {0, 2, 1}, type);
  }

  Tensor filled(const Sizes& dims, Type type, const std::vector<float>& values) {
    Tensor x = input(dims, {}, type);
    contents[x] = values;
    return x;
  }

  Tensor by_value(float value) {
    Tensor x = filled({1, 1, 1, 1}, Type::FLOAT, {value});
    x->set_is_pass_by_value(true);
    return x;
  }

  fe::graph::Tensor_attributes& output(const Tensor& y, Type type = Type::NOT_SET) {
    return outputs.emplace_back(y)->set_output(true).set_data_type(type);
  }
  void output_like(const Tensor& y, const Tensor& model) {
    output(y).set_dim(model->get_dim()).set_stride(model->get_stride());
  }

  Tensor apply(Mode mode, const Tensor& a) { return pointwise(a, fe::graph::Pointwise_attributes().set_mode(mode)); }
  Tensor apply(Mode mode, const Tensor& a, const Tensor& b) {
    return pointwise(a, b, fe::graph::Pointwise_attributes().set_mode(mode));
  }
  Tensor times(const Tensor& a, const Tensor& b) { return matmul(a, b, fe::graph::Matmul_attributes()); }

  /// With the padding that keeps the size at a stride of 1.
  template <class Attributes = fe::graph::Conv_fprop_attributes>
  static Attributes window(std::int64_t taps, std::int64_t stride = 1, std::size_t axes = 2) {
    return Attributes().set_padding(Sizes(axes, taps / 2)).set_stride(Sizes(axes, stride)).set_dilation(Sizes(axes, 1));
  }

  Tensor convolved(const Tensor& x, const Sizes& filter, std::int64_t stride = 1) {
    return conv_fprop(x, image(filter), window(filter[2], stride, filter.size() - 2));
  }

  Tensor reduced(fe::ReductionMode_t mode, const Tensor& x, const Sizes& dims) {
    Tensor y = reduction(x, fe::graph::Reduction_attributes().set_mode(mode));
    y->set_dim(dims).set_stride(dense(dims));
    return y;
  }

  Tensor max_pooled(const Tensor& x) {
    const auto with = fe::graph::Resample_attributes()
                          .set_generate_index(false)
                          .set_resampling_mode(fe::ResampleMode_t::MAXPOOL)
                          .set_padding_mode(fe::PaddingMode_t::NEG_INF_PAD)
                          .set_window(Sizes{3, 3})
                          .set_stride(Sizes{2, 2})
                          .set_pre_padding(Sizes{1, 1})
                          .set_post_padding(Sizes{1, 1});
    return resample(x, with)[0];
  }

  template <class Attributes>
  Attributes norm(fe::NormFwdPhase_t phase = fe::NormFwdPhase_t::INFERENCE) {
    Tensor epsilon = tensor(1e-5F);
    return Attributes().set_forward_phase(phase).set_epsilon(epsilon);
  }

  Tensor normalized(const Tensor& x, std::int64_t width) {
    const Tensor scale = input({1, 1, width});
    return layernorm(x, scale, input({1, 1, width}), norm<fe::graph::Layernorm_attributes>())[0];
  }

  Tensor scale_for(const Sizes& q) { return by_value(static_cast<float>(1 / std::sqrt(static_cast<double>(q[3])))); }

  /// Returns q, k, v and o.
  std::vector<Tensor> attention(const Sizes& queries, const Sizes& keys, fe::graph::SDPA_attributes with,
                                bool trains = false) {
    const Tensor q = by_token(queries), k = by_token(keys), v = by_token(keys);
    const auto [o, stats] = sdpa(q, k, v, with.set_generate_stats(trains).set_attn_scale(scale_for(queries)));
    output_like(o, q);
    if (trains) output(stats, Type::FLOAT);
    return {q, k, v, o};
  }

  void attention_backward(const Sizes& queries, const Sizes& keys, fe::graph::SDPA_backward_attributes with) {
    const Tensor q = by_token(queries), k = by_token(keys), v = by_token(keys), o = by_token(queries),
                 d_o = by_token(queries);
    const Tensor stats = filled({queries[0], queries[1], queries[2], 1}, Type::FLOAT, {6});
    const auto [dq, dk, dv] = sdpa_backward(q, k, v, o, d_o, stats, with.set_attn_scale(scale_for(queries)));
    output_like(dq, q);
    output_like(dk, k);
    output_like(dv, v);
  }

  fe::graph::SDPA_attributes padded(std::int64_t batch, const std::vector<float>& queries,
                                    const std::vector<float>& keys) {
    const Tensor of_queries = filled({batch, 1, 1, 1}, Type::INT32, queries);
    return fe::graph::SDPA_attributes()
        .set_padding_mask(true)
        .set_seq_len_q(of_queries)
        .set_seq_len_kv(filled({batch, 1, 1, 1}, Type::INT32, keys));
  }
};

struct NamedGraph {
  const char* name;
  void (*describe)(FrontendGraph&);
};

/// Each is a join of two things that cuDNN does alone, or a size that its fused kernels lack.
inline std::vector<NamedGraph> graphs_without_engine() {
  using G = FrontendGraph;
  using Mode = G::Mode;
  using Type = G::Type;
  return {
      {"convolution, relu, convolution",
       [](G& g) {
         g.output(g.convolved(g.apply(Mode::RELU_FWD, g.convolved(g.image({2, 16, 14, 14}), {32, 16, 3, 3})),
                              {16, 32, 3, 3}));
       }},
      {"convolution, batch norm",
       [](G& g) {
         const G::Tensor x = g.convolved(g.image({2, 16, 14, 14}), {32, 16, 3, 3});
         const G::Tensor scale = g.image({1, 32, 1, 1}, Type::FLOAT), bias = g.image({1, 32, 1, 1}, Type::FLOAT);
         G::Tensor epsilon = g.tensor(1e-5F);
         const auto results = g.batchnorm(x, scale, bias, fe::graph::Batchnorm_attributes().set_epsilon(epsilon));
         g.output(results[0]), g.output(results[1], Type::FLOAT), g.output(results[2], Type::FLOAT);
       }},
      {"max pool, convolution",
       [](G& g) {
         g.output(g.convolved(g.max_pooled(g.image({2, 16, 14, 14})), {32, 16, 3, 3}));
       }},
      {"a convolution's two gradients",
       [](G& g) {
         const G::Tensor x = g.image({2, 16, 14, 14}), w = g.image({32, 16, 3, 3}), dy = g.image({2, 32, 14, 14});
         g.output_like(g.conv_dgrad(dy, w, G::window<fe::graph::Conv_dgrad_attributes>(3)), x);
         g.output_like(g.conv_wgrad(dy, x, G::window<fe::graph::Conv_wgrad_attributes>(3)), w);
       }},
      {"three matmuls in a row",
       [](G& g) {
         G::Tensor x = g.input({1, 64, 64});
         for (int layer = 0; layer < 3; ++layer) x = g.apply(Mode::GELU_FWD, g.times(x, g.weight(64, 64)));
         g.output(x);
       }},
      {"layer norm, matmul",
       [](G& g) {
         const G::Tensor x = g.normalized(g.input({1, 64, 128}), 128);
         g.output(g.times(x, g.weight(128, 64)));
       }},
      {"matmul, layer norm",
       [](G& g) {
         const G::Tensor x = g.input({1, 64, 64});
         g.output(g.normalized(g.times(x, g.weight(64, 128)), 128));
       }},
      {"RMS norm, gated matmuls",
       [](G& g) {
         const G::Tensor rows = g.input({1, 64, 128});
         const G::Tensor x = g.rmsnorm(rows, g.input({1, 1, 128}), g.norm<fe::graph::Rmsnorm_attributes>())[0];
         const G::Tensor gate = g.apply(Mode::SWISH_FWD, g.times(x, g.weight(128, 64)));
         g.output(g.apply(Mode::MUL, gate, g.times(x, g.weight(128, 64))));
       }},
      {"attention with heads of 20",
       [](G& g) {
         g.attention({1, 4, 64, 20}, {1, 4, 64, 20}, {});
       }},
      {"attention, matmul",
       [](G& g) {
         const G::Tensor o = g.attention({1, 4, 64, 64}, {1, 4, 64, 64}, {})[3];
         g.output(g.times(o, g.input({1, 4, 64, 32})));
       }},
  };
}

}  // namespace benchmark
