// The subcommands of `kerf` and their flags.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.h"

namespace kerf::cli {

// Parsing then fills `flags` in, and runs the subcommand.
void Declare(CLI::App& app, Flags& flags);

}  // namespace kerf::cli
