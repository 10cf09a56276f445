// Keeps a command from writing over the files that it reads, or twice to one file.
#pragma once

#include <string>

#include "cli/commands.h"

namespace kerf::cli {

// Whether --output is a model. An update is MODEL with more learnt, and so may replace it.
enum class ModelOutput : uint8_t { kNone, kCopy, kUpdate };

// Throws Error before any work is done. Links and other spellings of a path are seen through.
void CheckOutputs(const Flags& flags, ModelOutput kind = ModelOutput::kNone);

// Whether the command reads the file.
bool IsInput(const std::string& path, const Flags& flags);

}  // namespace kerf::cli
