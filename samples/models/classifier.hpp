// From an image to its likeliest classes, in one launch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "preprocess.hpp"
#include "resnet.hpp"

namespace models {

struct Guess {
  std::int32_t label;
  float probability;
};

class Classifier {
 public:
  /// Unless given, the type is f16 on a GPU and f32 on the reference.
  Classifier(Device& device, const Path& folder, std::optional<weft::DataType> type = {})
      : Classifier(device, folder, Config(folder / "config.json"),
                   type.value_or(device.is_gpu() ? weft::f16 : weft::f32)) {}

  /// The five likeliest classes, in order.
  std::vector<Guess> classify(const Image& image) {
    memory_.write(image_, preprocess_(image));
    program_->launch({});
    const auto labels = memory_.read<std::int32_t>(top_.indices);
    const auto probabilities = memory_.read<float>(top_.values);
    std::vector<Guess> guesses(labels.size());
    for (std::size_t rank = 0; rank < labels.size(); ++rank) guesses[rank] = {labels[rank], probabilities[rank]};
    return guesses;
  }

  /// Of the latest image.
  std::vector<float> logits() { return memory_.read<float>(logits_); }
  weft::DataType type() const { return logits_.data_type(); }
  std::string profile() { return program_->profile({}); }

 private:
  Classifier(Device& device, const Path& folder, const Config& config, weft::DataType type)
      : memory_(device), network_(config), preprocess_(config.section("pretrained_cfg")) {
    Model g(memory_, memory_.open(folder), type);
    const std::int64_t size = preprocess_.size();
    image_ = g.tensor("image", {1, 3, size, size}, {.data_type = type, .layout = weft::channels_last});
    logits_ = network_.logits(g, image_).set_output().set_name("logits");
    top_ = g.top_k(g.softmax(g.cast(logits_, weft::f32)), std::min<std::int64_t>(5, logits_.dim(1)));
    top_.values.set_output().set_name("probabilities");
    top_.indices.set_output().set_name("labels");
    g.require_all_weights_used();
    program_ = std::move(g).bind();
  }

  Memory memory_;
  ResNet50 network_;
  Preprocessor preprocess_;
  Tensor image_, logits_;
  weft::TopKResult top_;
  std::unique_ptr<Program> program_;
};

}  // namespace models
