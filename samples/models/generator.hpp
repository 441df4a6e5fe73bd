// Greedy generation. A prefill graph takes the prompt a chunk at a time, and a decode graph then feeds on its own
// output: the token, the position and the caches stay on the device, so the host only launches and listens.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "bpe.hpp"
#include "gpt2.hpp"
#include "llama.hpp"

namespace models {

struct GeneratorOptions {
  /// Of weights, activations and caches. Unless given: f32 on the reference; on a GPU f16, or bf16 if the config is.
  std::optional<weft::DataType> type = {};
  /// The most tokens in a sequence, if the model's context is no shorter.
  std::int64_t capacity = 2048;
  /// The most tokens in one prefill launch, which bounds its workspace. Unless given, 512.
  std::optional<std::int64_t> chunk = {};
};

class Generator {
 public:
  /// Gets each new token, and returns whether to go on.
  using Listener = std::function<bool(std::int32_t token)>;

  Generator(Device& device, const Path& folder, const GeneratorOptions& options = {}) : memory_(device) {
    const Config config(folder / "config.json");
    const Decoder decoder = decoder_for(config);
    capacity_ = std::min(options.capacity, std::visit([](const auto& each) { return each.context(); }, decoder));
    require_full_attention(config);
    const std::int64_t chunk = std::min(options.chunk.value_or(512), capacity_);
    const bool is_bf16 = config.get("dtype", config.get("torch_dtype", Json())) == "bfloat16";
    const weft::DataType type = options.type.value_or(!device.is_gpu() ? weft::f32 : is_bf16 ? weft::bf16 : weft::f16);

    const weft::Checkpoint checkpoint = memory_.open(folder);
    prefill_ = bind(Model(memory_, checkpoint, type, {.io_data_type = type}), decoder, chunk);
    decode_ = bind(Model(memory_, checkpoint, type, {.io_data_type = type}), decoder, std::nullopt);
  }

  /// Makes up to `count` tokens, and fewer if the caches fill up. It starts a new sequence.
  /// If `in_step`, the device waits for the listener, which can then read `logits`.
  void generate(const Tokens& prompt, std::int64_t count, const Listener& listener, bool in_step = false) {
    prefill(prompt);
    const auto* made = static_cast<const std::int32_t*>(memory_.address(sequence_)) + prompt.size();
    count = std::min(count, capacity_ + 1 - std::ssize(prompt));
    if (count < 1 || !listener(made[0])) return;

    // A few launches are always queued, so that the GPU never waits. Those after the last token are wasted.
    const std::int64_t lead = in_step || !memory_.device().is_gpu() ? 0 : 4;
    for (std::int64_t index = 1, launched = 0; index < count; ++index) {  // the n-th launch makes token n
      for (; launched < std::min(index + lead, count - 1); ++launched) decode_->launch({});
      decode_->wait(launched - index);
      if (!listener(made[index])) break;
    }
    decode_->wait(0);
  }

  /// Those from which the latest token was picked.
  std::vector<float> logits() { return memory_.read<float>(logits_); }
  weft::DataType type() const { return logits_.data_type(); }
  std::int64_t capacity() const { return capacity_; }

  /// The steps of decoding, with their times at the latest position.
  std::string profile() { return decode_->profile(); }

 private:
  using Decoder = std::variant<Gpt2, Llama>;

  static Decoder decoder_for(const Config& config) {
    config.allow_only("model_type", {"gpt2", "llama"});
    config.refuse({"per_layer_config", "transformers_weights"});
    return config.get<std::string>("model_type") == "gpt2" ? Decoder(Gpt2(config)) : Decoder(Llama(config));
  }

  /// For these models transformers applies a window to its cache but not to a prompt, so past the window a token's
  /// logits depend on where the prompt ended. Within it there is one answer.
  void require_full_attention(const Config& config) const {
    config.allow_only("is_causal", {true});
    if (config.has("layer_types")) {  // which overrule the windows
      return config.each("layer_types", [](const std::string& /*index*/, const Json& type) {
        if (type != "full_attention") fail(type, " is not supported");
      });
    }
    for (const char* key : {"sliding_window", "attention_chunk_size"}) {
      const std::int64_t window = config.size(key, capacity_);
      if (window >= capacity_) continue;
      fail(config.name_of(key), " is ", window, ", and no longer sequence is supported: give --capacity ", window);
    }
  }

  /// The prefill graph if there is a `chunk`, and otherwise the decode graph.
  std::unique_ptr<Program> bind(Model g, const Decoder& decoder, std::optional<std::int64_t> chunk) {
    const auto integers = [&](const char* name, const weft::Dim& size) {
      return g.tensor(name, {size}, {.data_type = weft::i32});
    };
    const Tensor token = integers("token", 1);
    position_ = integers("position", 1);
    sequence_ = integers("sequence", capacity_ + 1);
    memory_.buffer(sequence_, true);  // the graphs write it straight into the host's memory

    Pass pass{.rows = chunk > 1 ? g.range("rows", 1, *chunk) : 1, .capacity = capacity_, .start = position_};
    if (chunk) {
      pass.tokens = chunk_ = integers("chunk", pass.rows);
      pass.positions = g.add(g.pointwise(weft::PointwiseMode::gen_index, chunk_), position_);
      pass.end = g.add(g.slice(pass.positions, 0, -1, pass.rows), 1);
    } else {
      pass.tokens = token;
      pass.positions = position_;
      pass.end = g.add(position_, 1);
    }
    pass.end = g.max(pass.end, 1);  // which shows the planner that attention always has a key
    logits_ = std::visit([&](const auto& each) { return each.logits(g, pass); }, decoder);
    logits_.set_output().set_name("logits");

    const Tensor next = g.reshape(g.argmax(logits_), {1});
    g.cache_write(sequence_, next, pass.end, {.axis = 0});
    g.assign(token, next);
    g.assign(position_, pass.end);
    return std::move(g).bind();
  }

  void prefill(const Tokens& prompt) {
    if (prompt.empty()) fail("the prompt is empty");
    if (std::ssize(prompt) > capacity_) fail("the prompt has ", prompt.size(), " tokens, but only ", capacity_, " fit");
    for (const std::int32_t token : prompt) {
      if (token < 0 || token >= logits_.dim(1)) fail("token ", token, " is not among the model's ", logits_.dim(1));
    }
    memory_.write(position_, Tokens{0});
    for (auto first = prompt.begin(); first != prompt.end();) {
      const auto count = std::min(chunk_.dim(0), prompt.end() - first);
      Tokens chunk(chunk_.dim(0));
      std::copy_n(first, count, chunk.begin());
      memory_.write(chunk_, chunk);
      prefill_->launch(chunk_.dim(0) > 1 ? weft::Sizes{{"rows", count}} : weft::Sizes{});
      first += count;
    }
    prefill_->wait(0);
  }

  Memory memory_;
  std::int64_t capacity_;
  Tensor chunk_, position_, sequence_, logits_;
  std::unique_ptr<Program> prefill_, decode_;
};

}  // namespace models
