// Gather, pad, resize, argmax and top-k.
#include <cmath>

#include "support/corpus.hpp"

namespace weft::test {

using namespace detail;

namespace {

/// Valid positions on an axis of `size`, from both ends.
Tensor positions_in(TestGraph& g, const Dims& dims, double size, DataType type = i32) {
  return g.input(dims, {type}, {-size, size - 1});
}

void add_gathers(Corpus& corpus) {
  corpus.add("gather/rows", every_type, [](TestGraph& g) {
    g.gather(g.input({37, 40}), positions_in(g, {3, 5}, 37)).set_output();
  });
  corpus.add("gather/bytes", {i8, f8_e4m3}, [](TestGraph& g) {
    g.gather(g.input({9, 48}), positions_in(g, {4}, 9)).set_output();
  });
  for (const int axis : {1, -1}) {
    corpus.add(text("gather/axis_", axis), {f16, f32}, [=](TestGraph& g) {
      g.gather(g.input({3, 7, 7}), positions_in(g, {2, 8}, 7, i64), {.axis = axis}).set_output();
    });
  }
  corpus.add("gather/one_element", {f32},
             [](TestGraph& g) { g.gather(g.input({7}), positions_in(g, {}, 7)).set_output(); });
  corpus.add("gather/out_of_range", {f16, i32}, [](TestGraph& g) {
    const Tensor indices = g.input({8}, {i64}, {.values = {4, 5, -5, -6, 0x1p32, -0x1p32, 0x1p62, -0x1p63}});
    g.gather(g.add(g.input({5, 16}), 1), indices).set_output();
  });
  corpus.add("gather/empty", {f32}, [](TestGraph& g) {
    set_outputs({g.gather(g.input({0, 4}), g.input({3}, {i32})), g.gather(g.input({3, 4}), g.input({0}, {i32}))});
  });
  corpus.add("gather/embeddings", {f16, f32}, [](TestGraph& g) {
    const Tensor tokens = g.gather(g.input({99, 72}, {}, {.is_constant = true}), positions_in(g, {2, 5}, 99));
    const Tensor steps = g.add(g.input({5}, {i32}, {0, 9}), g.input({1}, {i32}, {0, 9}));
    g.add(tokens, g.gather(g.input({19, 72}), steps)).set_output();
  });
  corpus.add("gather/twice", {f32}, [](TestGraph& g) {
    g.gather(g.input({6, 4}), g.gather(positions_in(g, {9}, 6), positions_in(g, {5}, 9))).set_output();
  });
  corpus.add("gather/own_rows_in_place", {f32}, [](TestGraph& g) {
    const Tensor beams = g.input({40, 64});
    g.assign(beams, g.gather(beams, positions_in(g, {40}, 40)));
  });
}

void add_pads(Corpus& corpus) {
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap}) {
    for (const Layout layout : {row_major, channels_last}) {
      corpus.add(text("pad/", mode, layout == row_major ? "/nchw" : "/nhwc"), {f16}, [=](TestGraph& g) {
        g.pad(g.relu(g.input({2, 8, 5, 5}, {.layout = layout})), {1, 2}, {0, 1}, {mode, 0.1}).set_output();
      });
    }
    corpus.add(text("pad/", mode, "/wider_than_the_data"), {f32, i64}, [=](TestGraph& g) {
      g.pad(g.input({1, 2, 3}), {8, 2}, {7, 3}, {.mode = mode, .value = -2.5, .axes = {-1, 0}}).set_output();
    });
  }
  corpus.add("pad/empty", {f32, boolean}, [](TestGraph& g) {
    g.pad(g.input({2, 0}), {1}, {2}, {.value = -infinity}).set_output();
  });
}

void add_resizes(Corpus& corpus) {
  using enum ResizeCoordinates;
  for (const ResizeMode mode : {ResizeMode::nearest, ResizeMode::linear}) {
    for (const ResizeCoordinates coordinates : {half_pixel, align_corners, asymmetric}) {
      corpus.add(text("resize/", mode, '/', coordinates), {f16, f32}, [=](TestGraph& g) {
        set_outputs({g.resize(g.input({2, 8, 5, 9}, nhwc), {12, 4}, {mode, coordinates}),
                     g.resize(g.input({1, 2, 3, 1, 7}), {1, 3, 16}, {mode, coordinates})});
      });
    }
    corpus.add(text("resize/", mode, "/pyramid"), {bf16, f64}, [=](TestGraph& g) {
      g.add(g.resize(g.relu(g.input({1, 16, 4, 6}, nhwc)), {8, 6}, {mode}), g.input({1, 16, 8, 6}, nhwc)).set_output();
    });
    corpus.add(text("resize/", mode, "/long"), {f32}, [=](TestGraph& g) {
      g.resize(g.input({1, 1, 40001}), {50000}, {mode}).set_output();
    });
  }
  using enum ResizeRounding;
  for (const ResizeRounding rounding : {floor, ceil, half_down, half_up}) {
    corpus.add(text("resize/", rounding), {i32}, [=](TestGraph& g) {
      g.resize(g.input({1, 2, 6, 3}), {3, 12}, {.coordinates = half_pixel, .rounding = rounding}).set_output();
    });
  }
}

void add_top_k(Corpus& corpus) {
  const auto output_top = [](TestGraph& g, const Tensor& x, std::int64_t k, const TopKOptions& options = {}) {
    const auto [values, indices] = g.top_k(x, k, options);
    set_outputs({values, indices});
  };
  corpus.add("argmax/types", every_type, [](TestGraph& g) {
    const Tensor x = g.input({5, 67});
    set_outputs({g.argmax(x), g.argmin(x, {.axis = 0, .keep_dims = true}).set_data_type(i64)});
  });
  corpus.add("argmax/channels", {f16}, [](TestGraph& g) {
    g.argmax(g.input({2, 21, 9, 8}), {.axis = 1}).set_output();
  });
  corpus.add("argmax/of_one", {f32}, [](TestGraph& g) { g.argmax(g.input({1})).set_output(); });
  corpus.add("argmax/in_place", {f16}, [](TestGraph& g) {
    g.assign(g.input({2, 1}, {i64}), g.argmax(g.mul(g.input({2, 640}), -2), {.keep_dims = true}));
  });
  corpus.add("top_k/types", every_type, [=](TestGraph& g) { output_top(g, g.input({7, 64}), 6); });
  corpus.add("top_k/smallest_of_columns", {f16, i64}, [=](TestGraph& g) {
    output_top(g, g.input({3, 37, 5}), 37, {.axis = 1, .largest = false});
  });
  corpus.add("top_k/none", {f32}, [=](TestGraph& g) { output_top(g, g.input({3, 4}), 0); });
  corpus.add("top_k/router", {f16}, [](TestGraph& g) {
    const auto [values, indices] = g.top_k(g.input({9, 8}), 2);
    set_outputs({g.softmax(values), g.gather(g.input({8, 16}), indices)});
  });
  corpus.add("top_k/special_values", {f16, f64}, [=](TestGraph& g) {
    const double nan = std::nan("");
    const Tensor x = g.input({3, 5}, {},
                             {.values = {1, nan, infinity, -nan, -infinity, -0.0, 0, -0.0, 0, 0,  //
                                         -infinity, -infinity, -infinity, -infinity, -infinity}});
    set_outputs({g.argmax(x), g.argmin(x)});
    for (const bool largest : {true, false}) output_top(g, x, 4, {.largest = largest});
  });
  for (const std::int64_t vocabulary : {50257, 128256}) {
    corpus.add(text("argmax/logits_", vocabulary), {f16, f32}, [=](TestGraph& g) {
      g.argmax(g.input({1, vocabulary})).set_output();
    });
    for (const std::int64_t k : {50, 5000}) {
      corpus.add(text("top_k/", k, "_of_", vocabulary), {f16}, [=](TestGraph& g) {
        output_top(g, g.input({2, vocabulary}), k);
      });
    }
  }
}

}  // namespace

void add_indexing_cases(Corpus& corpus) {
  add_gathers(corpus);
  add_pads(corpus);
  add_resizes(corpus);
  add_top_k(corpus);
}

}  // namespace weft::test
