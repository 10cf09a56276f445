#include "cli/open_program.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <limits>

#include "formats/file.h"

namespace kerf::cli {

bool NamesIr(const std::string& path) {
  if (!std::filesystem::is_regular_file(path)) return false;
  std::ifstream file(path);
  while ((file >> std::ws).peek() == '#')
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::string word(4, ' ');
  file.read(word.data(), std::ssize(word));
  return word == "func";
}

Program OpenProgram(const Flags& flags, const Purpose& purpose) {
  if (!NamesIr(flags.model)) return *OpenModel(flags, purpose);
  if (!flags.weights.empty() || !flags.cut_inputs.empty() || !flags.cut_outputs.empty() ||
      !flags.plugins.empty() || !flags.losses.empty() || !flags.metrics.empty() ||
      !flags.optimizer.empty() || flags.learning_rate) {
    throw Error(fmt::format(
        "\"{}\" is IR, which runs whole, on its own weights. It takes no flag that shapes a model.",
        flags.model));
  }
  return formats::ParseFile(flags.model, [&](const Array& bytes) {
    return Program::FromText(std::string(formats::AsText(bytes)), flags.runtime);
  });
}

}  // namespace kerf::cli
