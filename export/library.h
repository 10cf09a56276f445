// Programs as a library that stands alone, with a C header. All here throws Error.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "export/state.h"
#include "ir/function.h"
#include "kerf/base/config.h"

namespace kerf::codegen {
struct Platform;
enum class LibraryKind : uint8_t;
}  // namespace kerf::codegen

namespace kerf::aot {

struct ExportedStep {
  std::shared_ptr<const ir::Function> function;
  Variables variables;  // In the order of its parameters.
  int64_t batch;
  std::vector<ir::Condition> conditions{};  // On its free sizes, besides those that its ops have.
};

struct ExportedCall {
  // One step; or for a free batch, that for one sample, and then perhaps a larger one.
  std::vector<ExportedStep> steps;
  bool has_free_batch = false;
  std::vector<std::string> input_names, output_names;
};

struct LibraryPlan {
  const codegen::Platform& platform;
  codegen::LibraryKind kind;
  std::string file_name, stem, model_name, prefix;  // The stem names the files beside it.
  ExportedCall predict;
  std::optional<ExportedCall> train;
  // Those that a state can be read back into, which it knows by their positions here.
  Variables numbered;
  // Goes into the state, to tell this model from others.
  std::vector<int64_t> identity;
  std::shared_ptr<runtime::Storage> learning_rate;  // Of the training step, if it can be set.
  Config schema;                                    // See ProgramSource.
  bool is_streaming = false;

  std::string names_json;  // For `kerf run`, which finds it in a shared library.

  std::vector<std::string> cpus;  // By default, those that suit the program.
  int threads;
  bool winograd, weights_apart;
  DType precision = DType::kFloat32;
  int64_t max_ram = 0;
  int weights_file = -1;     // Open and empty. BuildLibrary fills it.
  std::string weights_path;  // Where they will end up, for errors to name.
};

struct LibraryFiles {
  std::string code_before, code_after;
  bool has_weights_between = false;  // Whether their file goes between those to make the library.
  std::map<std::string, std::string> beside;  // By ending, such as ".h".
  int64_t code_bytes = 0, weights_bytes = 0, workspace_bytes = 0, state_bytes = 0, array_bytes = 0;
};

LibraryFiles BuildLibrary(const LibraryPlan& plan);

// Whether some version of BuildLibrary made a file of this content.
bool IsExportedHeader(std::string_view content);
bool IsExportedWeights(std::string_view content);
bool IsExportedScript(std::string_view content);

// Throws an Error that names a layer unless a batch of any size may be run in pieces.
void CheckSamplesAreIndependent(const std::function<ExportedStep(int64_t batch)>& trace);

// Whether a step for several samples would be much quicker than one for each, and so worth its
// code.
bool GainsFromBatching(const ExportedStep& one_sample);

}  // namespace kerf::aot
