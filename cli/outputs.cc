#include "cli/outputs.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <array>
#include <filesystem>

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

struct NamedFile {
  std::string flag, path;
};

// Either may be yet to be made. Pipes and devices, such as /dev/null, hold nothing to lose.
bool IsSameFile(const fs::path& a, const fs::path& b) {
  std::error_code failure;
  if (a.empty() || b.empty()) return false;
  if (fs::exists(a, failure))
    return fs::is_regular_file(a, failure) && fs::equivalent(a, b, failure);
  const auto spell_out = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, failure), failure);
  };
  return spell_out(a) == spell_out(b) && !failure;
}

// A model may be a folder that holds what its archive would.
bool IsPartOf(const fs::path& path, const fs::path& input) {
  if (IsSameFile(path, input)) return true;
  return !input.empty() &&
         std::ranges::any_of(std::array{"config.json", "metadata.json", "model.weights.h5"},
                             [&](const char* part) { return IsSameFile(path, input / part); });
}

std::vector<NamedFile> InputsOf(const Flags& flags) {
  std::vector<NamedFile> inputs = {{"the model", flags.model},
                                   {"--weights", flags.weights},
                                   {"the data", flags.data},
                                   {"--validation-data", flags.validation_data},
                                   {"--state", flags.state}};
  for (const std::string& path : flags.reading.labels) inputs.push_back({"--labels", path});
  for (const std::string& path : flags.validation_labels)
    inputs.push_back({"--validation-labels", path});
  for (const std::string& path : flags.plugins) inputs.push_back({"--plugin", path});
  return inputs;
}

// Those of a pattern's names that could be the input's: for each number in that, as the epoch.
std::vector<std::string> CheckpointsLike(const std::string& input, const Flags& flags) {
  std::vector<std::string> names;
  for (size_t start = 0; start < input.size(); ++start) {
    int64_t epoch = 0;
    const std::string digits =
        input.substr(start, input.find_first_not_of("0123456789", start) - start);
    if (!absl::SimpleAtoi(digits, &epoch) || epoch <= flags.fit.initial_epoch ||
        epoch > flags.fit.epochs)
      continue;
    try {
      names.push_back(fmt::format(fmt::runtime(flags.checkpoint), fmt::arg("epoch", epoch)));
    } catch (const fmt::format_error&) {
      break;  // It holds a loss or a metric too, which makes its names new.
    }
  }
  return names;
}

bool HasEnding(const std::string& path, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings,
                             [&](auto end) { return absl::EndsWithIgnoreCase(path, end); });
}

[[noreturn]] void Refuse(const NamedFile& output, const std::string& victim) {
  throw Error(fmt::format("{} \"{}\" would replace {}. Give it another name.", output.flag,
                          output.path, victim));
}

// Even one that the command does not name is not to be lost to a slip of the keyboard.
void SpareModelsAndImages(const NamedFile& output, bool is_model) {
  if (!fs::is_regular_file(output.path)) return;
  if (!is_model && HasEnding(output.path, {".keras", ".h5", ".hdf5", ".onnx"}))
    Refuse(output, "a model");
  if (HasEnding(output.path, {".png", ".jpg", ".jpeg", ".bmp", ".gif"})) Refuse(output, "an image");
}

}  // namespace

bool IsInput(const std::string& path, const Flags& flags) {
  return std::ranges::any_of(InputsOf(flags),
                             [&](const NamedFile& input) { return IsPartOf(path, input.path); });
}

void CheckOutputs(const Flags& flags, ModelOutput kind) {
  const NamedFile main = {"--output", flags.output == "-" ? "" : flags.output};
  const NamedFile checkpoint = {"--checkpoint", flags.checkpoint};
  const std::vector<NamedFile> outputs = {main,
                                          checkpoint,
                                          {"--history", flags.history},
                                          {"--csv-log", flags.csv_log},
                                          {"--trace", flags.trace}};
  // What is cut off would be lost.
  const bool may_be_model = kind == ModelOutput::kUpdate &&
                            HasEnding(flags.output, {".keras", ".onnx"}) &&
                            flags.cut_inputs.empty() && flags.cut_outputs.empty();
  for (const NamedFile& input : InputsOf(flags)) {
    if (!fs::exists(input.path)) continue;
    std::vector<NamedFile> threats = outputs;
    if (may_be_model && input.flag == "the model") threats.erase(threats.begin());
    for (const std::string& name : CheckpointsLike(input.path, flags))
      threats.push_back({checkpoint.flag, name});
    for (const NamedFile& output : threats) {
      if (IsPartOf(output.path, input.path))
        Refuse(output, fmt::format("{} \"{}\"", input.flag, input.path));
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_checkpoint = outputs[i].flag == checkpoint.flag;
    // The last checkpoint is the result, and only the best one is another model.
    for (size_t earlier = 0; earlier < i && (!is_checkpoint || flags.best_only); ++earlier) {
      if (IsSameFile(outputs[i].path, outputs[earlier].path))
        Refuse(outputs[i], "the file of " + outputs[earlier].flag);
    }
    SpareModelsAndImages(outputs[i], is_checkpoint || (i == 0 && kind != ModelOutput::kNone));
  }
}

}  // namespace kerf::cli
