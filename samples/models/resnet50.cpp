// Prints the five likeliest classes of JPEG and PNG images.
#include <cstddef>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "classifier.hpp"
#include "gpu.hpp"

namespace models {
namespace {

constexpr const char* usage = R"(Usage: resnet50 [OPTION...] FOLDER IMAGE...
Prints the five likeliest classes of each JPEG or PNG, by the model in the folder.

  --type TYPE      f16, bf16 or f32 (f16 on a GPU, f32 on the reference)
  --tune           Time rival kernels first
  --logits FILE    Write each image's logits as raw f32
  --profile FILE   Write the plan's steps, and their times
  --help           Print this
)";

/// A line for each class. Without the file, classes go by their numbers alone.
std::vector<std::string> read_labels(const Path& path) {
  std::vector<std::string> labels;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  return labels;
}

void run(const Arguments& arguments) {
  if (arguments.operands.size() < 2) fail("give a model's folder and an image");
  const Path folder = arguments.operands.front();
  const std::vector<std::string> labels = read_labels(folder / "labels.txt");
  OutputFile logits(arguments, "--logits");
  OutputFile profile(arguments, "--profile");
  const std::unique_ptr<Device> device = open_device(arguments.has("--tune"));
  Classifier classifier(*device, folder, arguments.type("--type"));
  std::cerr << "Running in " << to_string(classifier.type()) << " on " << device->description() << ".\n";

  for (std::size_t index = 1; index < arguments.operands.size(); ++index) {
    const std::vector<Guess> guesses = classifier.classify(read_image(arguments.operands[index]));
    std::cout << arguments.operands[index] << '\n' << std::fixed << std::setprecision(1);
    for (const auto& [label, probability] : guesses) {
      std::cout << std::setw(7) << 100 * probability << '%' << std::setw(6) << label
                << (label < std::ssize(labels) ? "  " + labels[label] : "") << '\n';
    }
    if (logits) logits.write(classifier.logits());
  }
  if (profile) profile.write(classifier.profile());
}

}  // namespace
}  // namespace models

int main(int argc, char** argv) { return models::run_main(argc, argv, models::usage, models::run); }
