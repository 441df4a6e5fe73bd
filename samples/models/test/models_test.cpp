// The samples on tiny models and on damaged files: on the GPU if there is one, and otherwise on the reference.
// Expected tokens and logits are what transformers 5.17 and timm 1.0 compute in f32 from the same folders.
#include <sys/wait.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "../classifier.hpp"
#include "../engine.hpp"
#include "../generation_config.hpp"
#include "../gpu.hpp"
#include "../streams.hpp"
#include "../tokenizer.hpp"
#include "running.hpp"
#include "tiny_models.hpp"

namespace models::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string contents(const Path& path) { return file_size(path) > 0 ? std::string(MappedFile(path).bytes()) : ""; }

Json patched(Json json, const char* patch) {
  json.merge_patch(Json::parse(patch));
  return json;
}

Image pattern() {
  Image image;
  image.resize(61, 90);
  for (std::size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = (i * i / 7 + i % 3 * 90) % 256;
  return image;
}

std::string as_png(const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.format = PNG_FORMAT_RGB;
  png.height = image.height;
  png.width = image.width;
  png_alloc_size_t size = 1 << 16;
  std::string bytes(size, '\0');
  REQUIRE(png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) != 0);
  return bytes.substr(0, size);
}

/// Four rows of grey, each with the values 0, 2, 4 and so on.
std::string grey_jpeg(int width) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct state{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  std::vector<unsigned char> bytes(1 << 16), row(width);
  unsigned char* start = bytes.data();
  unsigned long size = bytes.size();
  jpeg_mem_dest(&state, &start, &size);
  state.image_height = 4;
  state.image_width = width;
  state.input_components = 1;
  state.in_color_space = JCS_GRAYSCALE;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 100, TRUE);
  jpeg_start_compress(&state, TRUE);
  for (int x = 0; x < width; ++x) row[x] = 2 * x;
  for (JSAMPROW each = row.data(); state.next_scanline < state.image_height;) jpeg_write_scanlines(&state, &each, 1);
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  return {start, start + size};
}

const Tokens prompt = {5, 200, 17, 258, 0, 99, 31};

TEST_CASE("the decoders make transformers' tokens, wherever the prompt is cut") {
  struct Case {
    TinyModel model;
    Tokens tokens;
    Floats last_logits;
  };
  const auto [model, tokens, last_logits] = GENERATE(
      Case{tiny_gpt2(), {86, 157, 157, 157, 157, 157, 150, 150, 150, 35}, {-0.66608, 0.38032, 0.08918, 0.40109}},
      Case{tiny_llama(), {70, 146, 70, 50, 13, 211, 201, 50, 63, 208}, {-0.93897, 1.66657, -1.42118, -2.39621}});
  const std::int64_t chunk = GENERATE(1, 5, 7, 100);
  CAPTURE(model.config["model_type"], chunk);
  const Folder folder;
  model.write(folder);
  const auto device = open_device();
  Engine engine(*device, folder.path, {.type = weft::f32, .capacity = 16, .chunk = chunk, .keeps_logits = true});

  const Answer answer = answer_alone(engine, {prompt, 100});
  CHECK(answer.tokens == tokens);  // which fill the cache
  CHECK_THAT(Floats(answer.last_logits.begin(), answer.last_logits.begin() + 4), near(last_logits, 1e-4));

  // This prompt fills the cache.
  Tokens longer = prompt;
  longer.insert(longer.end(), tokens.begin(), tokens.end() - 1);
  const Answer last = answer_alone(engine, {longer, 5});
  CHECK(last.tokens == Tokens{tokens.back()});
  CHECK_THAT(last.logits, near(answer.last_logits, 1e-4));

  CHECK(answer_alone(engine, {prompt, 2}).tokens == Tokens{tokens[0], tokens[1]});
}

// The expected tokens of the next three are from transformers 5.27.
Tokens six_tokens_of(TinyModel model, const char* patch) {
  const Folder folder;
  model.config = patched(model.config, patch);
  model.write(folder);
  Reference device;
  Engine engine(device, folder.path, {.capacity = 12});
  return answer_alone(engine, {prompt, 6}).tokens;
}

const Tokens llama_tokens = {70, 146, 70, 50, 13, 211};

TEST_CASE("rotary settings and windows count as in transformers") {
  for (const auto& [patch, tokens] : std::vector<std::pair<const char*, Tokens>>{
           {R"({"rope_parameters": {"rope_type": "default", "rope_theta": 5000}})", llama_tokens},
           {R"({"rope_parameters": {"rope_theta": 5000}, "rope_scaling": null})", {70, 138, 146, 158, 50, 227}},
           {R"({"original_max_position_embeddings": 16})", {1, 50, 40, 150, 59, 59}},
           {R"({"rope_scaling": {"original_max_position_embeddings": null}})", {179, 50, 13, 211, 201, 255}},
           {R"({"sliding_window": 12})", llama_tokens},
           {R"({"sliding_window": 4, "layer_types": ["full_attention", "full_attention"]})", llama_tokens}}) {
    CAPTURE(patch);
    CHECK(six_tokens_of(tiny_llama(), patch) == tokens);
  }
  CHECK_THROWS_WITH(six_tokens_of(tiny_gpt2(), R"({"sliding_window": 11})"),
                    ContainsSubstring(R"(config.json: "sliding_window" is 11)") && ContainsSubstring("--capacity 11"));
  CHECK_THROWS_WITH(six_tokens_of(tiny_gpt2(), R"({"num_attention_heads": 2})"), ContainsSubstring("only 4"));
}

TEST_CASE("tying fills in a missing matrix, and keeps one that differs") {
  const char* tied = R"({"tie_word_embeddings": true})";
  CHECK(six_tokens_of(tiny_llama(), tied) == llama_tokens);
  for (const char* missing : {"lm_head.weight", "model.embed_tokens.weight"}) {
    TinyModel model = tiny_llama();
    model.shapes.erase(missing);
    CHECK(six_tokens_of(model, tied) == Tokens{62, 234, 234, 234, 234, 234});
    CHECK_THROWS_WITH(six_tokens_of(model, "{}"), ContainsSubstring(missing));
  }
  TinyModel gpt2 = tiny_gpt2();
  gpt2.shapes["lm_head.weight"] = {259, 32};
  CHECK(six_tokens_of(gpt2, tied) == Tokens{205, 205, 205, 254, 61, 61});
}

TEST_CASE("the settings for generating come from one file") {
  const Folder folder;
  folder.write("config.json", R"({"eos_token_id": 146, "repetition_penalty": 1.0, "suppress_tokens": []})");
  CHECK(GenerationConfig(folder.path).ends_text(146));
  folder.write("generation_config.json", "{}");
  CHECK_FALSE(GenerationConfig(folder.path).ends_text(146));
  folder.write("generation_config.json", R"({"eos_token_id": [1, 13], "do_sample": true, "temperature": 0.6})");
  const GenerationConfig own(folder.path);
  CHECK((own.ends_text(1) && own.ends_text(13) && !own.ends_text(146)));

  const Json changes = {{"repetition_penalty", 1.1}, {"num_beams", 4}, {"suppress_tokens", {5}}, {"stop_strings", "."}};
  for (const auto& change : changes.items()) {
    folder.write("generation_config.json", Json{{change.key(), change.value()}}.dump());
    CHECK_THROWS_WITH(GenerationConfig(folder.path), ContainsSubstring("generation_config.json: \"" + change.key()));
  }
}

TEST_CASE("lines are the same whatever ends them") {
  const auto lines_of = [](const std::string& bytes) {
    const Folder folder;
    std::vector<std::string> lines;
    for (LineReader reader(folder.write("text", bytes)); reader.wait();) lines.push_back(reader.take());
    return lines;
  };
  for (const char* bytes : {"a\n\n z \n", "a\n\n z ", "\uFEFFa\r\n\r\n z \r\n", "a\r\r z \r"}) {
    CHECK(lines_of(bytes) == std::vector<std::string>{"a", "", " z "});
  }
  CHECK_THROWS_WITH(lines_of(std::string("\xFF\xFEz\0\n\0", 6)), ContainsSubstring("text has a zero byte, as UTF-16"));
}

TEST_CASE("16-bit decoders stay near f32") {
  const Folder folder;
  GENERATE(tiny_gpt2(), tiny_llama()).write(folder);
  const auto device = open_device();
  const auto first_logits = [&](weft::DataType type) {
    Engine engine(*device, folder.path, {.type = type, .keeps_logits = true});
    return answer_alone(engine, {prompt, 1}).logits;
  };
  const Floats exact = first_logits(weft::f32);
  CHECK_THAT(first_logits(weft::f16), near(exact, 0.03));
  CHECK_THAT(first_logits(weft::bf16), near(exact, 0.25));
}

TEST_CASE("a prompt that does not fit is refused") {
  const Folder folder;
  tiny_gpt2().write(folder);
  Reference device;
  Engine engine(device, folder.path);
  CHECK_THROWS_WITH(answer_alone(engine, {Tokens(25)}), "the prompt has 25 tokens, but only 24 fit");
  CHECK_THROWS_WITH(answer_alone(engine, {{-1}}), "token -1 is not among the model's 259");
  CHECK_THROWS_WITH(Engine(device, folder.path, {.cache = 23}), ContainsSubstring("--cache 23 is less than"));
}

TEST_CASE("a config that does not fit its weights, or asks for something else, is refused") {
  const Folder folder;
  TinyModel model = tiny_llama();
  model.write(folder);
  Reference device;
  for (const auto& [patch, message] : std::vector<std::pair<const char*, const char*>>{
           {R"({"num_hidden_layers": 3})", R"("model.layers.2.input_layernorm.weight", which the weights lack)"},
           {R"({"num_hidden_layers": 1})", R"(no use for tensor "model.layers.1.)"},
           {R"({"intermediate_size": 64})", R"(gate_proj" has 48 outputs, but the config asks for 64)"},
           {R"({"vocab_size": 260})", R"(embed_tokens.weight": it is [259,32], but the config asks for [260,32])"},
           {R"({"vocab_size": null})", R"(config.json: "vocab_size" is missing)"},
           {R"({"num_attention_heads": 0})", R"("num_attention_heads" is 0)"},
           {R"({"hidden_size": -32})", "-32 is no integer"},
           {R"({"hidden_size": 32.5})", "32.5 is no integer"},
           {R"({"hidden_size": 18446744073709551615})", "is no integer"},
           {R"({"rms_norm_eps": "small"})", R"("rms_norm_eps": type must be number)"},
           {R"({"num_key_value_heads": 3})", "does not divide"},
           {R"({"model_type": "t5"})", R"(only "gpt2" or "llama" is supported)"},
           {R"({"attention_bias": true})", R"("attention_bias" is true)"},
           {R"({"sliding_window": 16})", R"("sliding_window" is 16)"},
           {R"({"attention_chunk_size": 16})", R"("attention_chunk_size" is 16)"},
           {R"({"layer_types": ["sliding_attention"]})", R"("layer_types": "sliding_attention" is not supported)"},
           {R"({"is_causal": false})", R"("is_causal" is false)"},
           {R"({"quantization_config": {"quant_method": "hqq"}})", R"(quant_method: "hqq" is not supported)"},
           {R"({"rope_scaling": {"rope_type": "yarn"}})", R"("rope_type" is "yarn")"}}) {
    folder.write("config.json", patched(model.config, patch).dump());
    CHECK_THROWS_WITH(Engine(device, folder.path), ContainsSubstring(message));
  }
  folder.write("config.json", R"({"a": )" + std::string(100000, '['));
  CHECK_THROWS_WITH(Engine(device, folder.path), ContainsSubstring("config.json: the JSON is nested too deeply"));
}

TEST_CASE("a quantized decoder has the logits of its dequantized weights") {
  TinyModel model = tiny_llama();
  model.config["intermediate_size"] = 64;
  for (auto& [name, shape] : model.shapes) std::ranges::replace(shape, 48, 64);
  const auto logits_of = [&](TinyModel::Projections projections) {
    const Folder folder;
    model.projections = projections;
    model.write(folder);
    const auto device = open_device();
    Engine engine(*device, folder.path, {.type = weft::f16, .capacity = 16, .keeps_logits = true});
    return answer_alone(engine, {prompt, 3}).logits;
  };
  CHECK_THAT(logits_of(TinyModel::Projections::packed), near(logits_of(TinyModel::Projections::rounded), 0.03));
}

TEST_CASE("the tokenizer follows its file") {
  const Folder folder;
  const auto with = [&](const char* patch) {
    return Tokenizer(folder.write("tokenizer.json", patched(tiny_tokenizer(), patch).dump()));
  };
  const Tokenizer plain = with("{}");
  CHECK(plain.encode("").empty());
  CHECK(plain.encode("abc") == Tokens{0, 8});
  CHECK(plain.encode("aaaaa") == Tokens{10, 10, 0});
  CHECK(plain.encode("c  a\n111") == Tokens{2, 4, 11, 5, 12, 3});
  CHECK(plain.encode("a<s>><s>\u00E9") == Tokens{0, 21, 20, 13});
  CHECK(plain.encode("cab") == Tokens{2, 9});
  CHECK(plain.decode(11) == " a");
  CHECK(plain.decode(6) == "\xC3");
  CHECK(plain.decode(21) == "<s>>");
  CHECK(plain.decode(1000).empty());
  CHECK_THROWS_WITH(plain.encode("a\xC3"), "the text is not valid UTF-8");

  CHECK(with(R"({"model": {"ignore_merges": true}})").encode("cab") == Tokens{14});
  CHECK(with(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}]}})")
            .encode("aa11") == Tokens{10, 3, 3});
  CHECK(with(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                  {"type": "Split", "pattern": {"Regex": "\\p{N}{1,3}"}}, {"type": "ByteLevel", "use_regex": false}]},
                "post_processor": {"type": "Sequence", "processors": [{"type": "TemplateProcessing",
                  "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
                  "special_tokens": {"<s>": {"ids": [20]}}}]}})")
            .encode("1111ab") == Tokens{20, 12, 3, 3, 9});

  CHECK_THROWS_WITH(with(R"({"model": {"type": "Unigram"}})"), ContainsSubstring(R"(only "BPE")"));
  CHECK_THROWS_WITH(with(R"({"model": {"merges": ["c c"]}})"), ContainsSubstring(R"(the vocabulary lacks "cc")"));
  CHECK_THROWS_WITH(with(R"({"normalizer": {"type": "NFC"}})"), ContainsSubstring(R"("normalizer" is not supported)"));
  CHECK_THROWS_WITH(with(R"({"pre_tokenizer": {"type": "Digits"}})"), ContainsSubstring("ByteLevel"));
  CHECK_THROWS_WITH(with(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})"),
                    ContainsSubstring(R"(tokenizer.json: "pre_tokenizer": "pattern": the pattern ( is not valid)"));
  CHECK_THROWS_WITH(with(R"({"model": {"merges": ["\u001b c"]}})"), ContainsSubstring(R"(lacks "\x1b)"));
  CHECK_THROWS_WITH(with(R"({"model": {"unk_token": "a"}})"), ContainsSubstring(R"("unk_token" is not supported)"));
  CHECK_THROWS_WITH(with(R"({"decoder": {"type": "Metaspace"}})"), ContainsSubstring(R"("decoder": "type" is)"));
  folder.write("tokenizer_config.json", R"({"add_prefix_space": true})");
  CHECK_THROWS_WITH(with("{}"), ContainsSubstring(R"(tokenizer_config.json: "add_prefix_space" is true)"));
}

TEST_CASE("streamed text is valid UTF-8") {
  Utf8Stream stream;
  CHECK(stream.push("a\xF0\x9F") == "a");
  CHECK(stream.push("\x98").empty());
  CHECK(stream.push("\x80z") == "\U0001F600z");
  CHECK(stream.push("\xE2\x82z\x80\xFF") == "\uFFFDz\uFFFD\uFFFD");
  for (const char* forbidden : {"\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80", "\xC0\x80\x80"}) {
    CHECK(stream.push(forbidden) == "\uFFFD\uFFFD\uFFFD");
  }
  CHECK(stream.push("\xC3").empty());
  CHECK(stream.finish() == "\uFFFD");
}

TEST_CASE("images are decoded, and damaged ones refused") {
  const Folder folder;
  const std::string png = as_png(pattern());
  CHECK(read_image(folder.write("image", png)).pixels == pattern().pixels);
  const std::string jpeg = grey_jpeg(100);
  const Image grey = read_image(folder.write("image", jpeg));
  REQUIRE((grey.height == 4 && grey.width == 100));
  CHECK_THAT(Floats(&grey.pixels[450], &grey.pixels[456]), near({100, 100, 100, 102, 102, 102}, 1));

  CHECK_THROWS_WITH(read_image(folder.write("image", png.substr(0, png.size() / 2))), ContainsSubstring("image: "));
  CHECK_THROWS_WITH(read_image(folder.write("image", jpeg.substr(0, jpeg.size() - 20))),
                    ContainsSubstring("Premature"));
  CHECK_THROWS_WITH(read_image(folder.write("image", "GIF89a")), ContainsSubstring("neither a JPEG nor a PNG"));
  std::string huge = jpeg;
  huge.replace(huge.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  CHECK_THROWS_WITH(read_image(folder.write("image", huge)), ContainsSubstring("60000 x 60000 pixels"));
}

TEST_CASE("ResNet-50 gives timm's logits") {
  const Folder folder;
  tiny_resnet().write(folder);
  const auto device = open_device();
  Classifier classifier(*device, folder.path, weft::f32);
  Tokens labels;
  for (const Guess& guess : classifier.classify(pattern())) labels.push_back(guess.label);
  CHECK(labels == Tokens{1, 6, 0, 5, 4});
  const Floats expected = {0.051, 0.296, -0.785, -0.9777, -0.4511, -0.3558, 0.17};
  CHECK_THAT(classifier.logits(), near(expected, 2e-4));
  classifier.classify({1, 1, {9, 9, 9}});
  CHECK_THAT(classifier.logits(), !near(expected, 1e-2));
}

TEST_CASE("the programs run from a command line") {
  const Folder folder;
  const auto run = [&](const std::string& words) {
    const std::string command = "cd '" + folder.path.string() + "' && '" WEFT_MODELS_PROGRAMS "'/" + words;
    const int status = std::system((command + " >out 2>err").c_str());
    return std::to_string(WEXITSTATUS(status)) + '|' + contents(folder.path / "out") + '|' +
           contents(folder.path / "err");
  };
  const std::string place = weft::has_gpu() ? "cuDNN" : "on the CPU reference, since there is no GPU";

  tiny_llama().write(folder);
  write_letters(folder);
  folder.write("prompts", "\uFEFFabcdefg\r\n\r\nabcdefg\r\n");
  CHECK_THAT(run("generate --type f32 . abcdefg"),
             ContainsSubstring("0|abcdefg\u00E9\uFFFD!\n|") && ContainsSubstring(place));
  CHECK_THAT(run("generate --type f32 --ids --tokens 2 --logits logits . <prompts"),
             ContainsSubstring("0|5 200 17 258 0 99 31 \n70 146 \n5 200 17 258 0 99 31 \n70 146 \n|"));
  CHECK(file_size(folder.path / "logits") == sizeof(float) * 4 * 259);
  CHECK_THAT(run("generate . --tokens 0 '[a, b]' -a '[[aa]]' -- --ids"),
             ContainsSubstring("0|[a, b]\n-a\n[[aa]]\n--ids\n|"));
  folder.write("requests", "{\"prompt\": \"abcdefg\", \"max_tokens\": 2}\n{}");
  for (const std::string source : {"requests", "- <requests"}) {
    CHECK_THAT(run("generate . --type f32 --logits logits --requests " + source),
               ContainsSubstring(R"(1|{"error":"line 2: )") && ContainsSubstring(R"("tokens":[70,146]})") &&
                   ContainsSubstring(" tokens/s") && ContainsSubstring("Error: 1 of the lines got no answer"));
    CHECK(file_size(folder.path / "logits") == sizeof(float) * 2 * 259);
  }
  CHECK(run("generate . --requests absent") == "1||Error: absent: No such file or directory\n");
  CHECK_THAT(run("generate --help"), ContainsSubstring("--capacity N"));
  CHECK(run("generate --tokens 1x . a") == "1||Error: --tokens takes an integer from 0 up\n");
  CHECK(run("generate --token 1 . a") == "1||Error: there is no option --token\n");

  tiny_resnet().write(folder);
  folder.write("image.png", as_png(pattern()));
  folder.write("labels.txt", "zero\r\none\r\n");
  CHECK_THAT(run("resnet50 --type f32 . image.png"),
             ContainsSubstring("0|image.png\n   23.4%     1  one\n") && ContainsSubstring(place));
}

}  // namespace
}  // namespace models::test
