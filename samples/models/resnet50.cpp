// Prints the five likeliest classes of JPEG and PNG images.
#include <iomanip>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "classifier.hpp"
#include "gpu.hpp"
#include "streams.hpp"

namespace models {
namespace {

/// A line for each class. Without the file, classes go by their numbers alone.
std::vector<std::string> read_labels(const Path& path) {
  if (!exists(path)) return {};
  std::vector<std::string> labels;
  for (LineReader lines(path); lines.wait();) labels.push_back(lines.take());
  return labels;
}

void run(const Arguments& arguments) {
  if (arguments.operands.empty()) fail("give a model's folder and an image");
  const Path folder = arguments.folder;
  const std::vector<std::string> labels = read_labels(folder / "labels.txt");
  OutputFile logits(arguments.logits);
  OutputFile profile(arguments.profile);
  const std::unique_ptr<Device> device = open_device(arguments.tunes);
  Classifier classifier(*device, folder, arguments.type);
  std::cerr << "Running in " << to_string(classifier.type()) << " on " << device->description() << ".\n";

  for (const std::string& image : arguments.operands) {
    const std::vector<Guess> guesses = classifier.classify(read_image(image));
    std::cout << image << '\n' << std::fixed << std::setprecision(1);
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

int main(int argc, char** argv) { return models::run_main(argc, argv, models::Command::resnet50, models::run); }
