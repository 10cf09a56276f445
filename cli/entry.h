// The `kerf` command lives in libkerf.so, so that a package holds the compiler once.
#pragma once

// Not part of the API.
extern "C" [[gnu::visibility("default")]] int kerf_command_line(
    int argc, char** argv);  // NOLINT(readability-identifier-naming)
