// Programs as a library that stands alone, with a C header. All here throws Error.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/function.h"
#include "kerf/base/config.h"
#include "runtime/storage.h"

namespace kerf::aot {

using Variables = std::vector<std::shared_ptr<runtime::Storage>>;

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
  enum Kind : uint8_t { kShared, kArchive, kObject };

  Kind kind;
  std::string file_name, model_name, prefix;
  ExportedCall predict;
  std::optional<ExportedCall> train;
  // Those that a state can be read back into, which it knows by their positions here.
  Variables numbered;
  // Goes into the state, to tell this model from others.
  std::vector<int64_t> identity;
  Config schema;  // See ProgramSource.
  bool is_streaming = false;

  std::string names_json;  // For `kerf run`, which finds it in a shared library.

  std::string architecture;
  std::vector<std::string> cpus;  // By default, all of the architecture's.
  int threads;
  bool winograd, weights_apart;
  DType precision = DType::kFloat32;
  int weights_file = -1;     // Open and empty. BuildLibrary fills it.
  std::string weights_path;  // Where they will end up, for errors to name.
};

struct LibraryFiles {
  // Unless the weights are apart, their file goes between these to make the library.
  std::string code_before, code_after;
  std::string header;
};

LibraryFiles BuildLibrary(const LibraryPlan& plan);

// Whether some version of BuildLibrary made a file of this content.
bool IsExportedHeader(std::string_view content);
bool IsExportedWeights(std::string_view content);

// Throws an Error that names a layer unless a batch of any size may be run in pieces.
void CheckSamplesAreIndependent(const std::function<ExportedStep(int64_t batch)>& trace);

// Whether a step for several samples would be much quicker than one for each, and so worth its
// code.
bool GainsFromBatching(const ExportedStep& one_sample);

}  // namespace kerf::aot
