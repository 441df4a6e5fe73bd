// Gather, argmax and top-k, as a decoder uses them; pad and resize, as an image model does.
#include <cstdlib>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int vocabulary = 1000, width = 16, k = 5, size = 4;

  weft::Graph g;
  auto logits = g.tensor("logits", {vocabulary});
  auto embeddings = g.tensor("embeddings", {vocabulary, width});
  auto next = g.gather(embeddings, g.argmax(logits)).set_output(true);  // the token never leaves the GPU
  auto [best, tokens] = g.top_k(logits, k);
  best.set_output(true);
  tokens.set_output(true);

  auto image = g.tensor("image", {1, 1, size, size});
  auto framed = g.pad(image, {1, 1}, {0, 0}, {.mode = weft::PadMode::reflect}).set_output(true);  // on top and left
  auto halved = g.resize(image, {size / 2, size / 2}, {.mode = weft::ResizeMode::linear}).set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  sample::Check check;
  sample::Array& chosen = data[tokens];
  const auto token = [&](int place) { return static_cast<int>(chosen(place)); };
  for (int i = 0; i < width; ++i) check(data[next](i), data[embeddings](token(0), i));
  for (int place = 0; place < k; ++place) {
    int above = 0;
    for (int i = 0; i < vocabulary; ++i) {
      above += data[logits](i) > data[best](place) || (data[logits](i) == data[best](place) && i < token(place));
    }
    check(above, place);
  }
  for (const auto& [h, w] : sample::indices(size + 1, size + 1)) {
    check(data[framed](0, 0, h, w), data[image](0, 0, std::abs(h - 1), std::abs(w - 1)));
  }
  for (const auto& [h, w] : sample::indices(size / 2, size / 2)) {
    double mean = 0;
    for (const auto& [r, s] : sample::indices(2, 2)) mean += data[image](0, 0, 2 * h + r, 2 * w + s) / 4;
    check(data[halved](0, 0, h, w), mean);
  }
  return check.report();
}
