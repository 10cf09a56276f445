// A fixture that runs the `kerf` binary as a user does, in a folder of the test's own.
#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>

#include "formats/file.h"
#include "tests/formats/matchers.h"

namespace kerf {

inline std::string Content(const std::string& path) {
  return std::string(formats::AsText(formats::ReadFile(path)));
}

struct Outcome {
  int status;
  std::string out, err;
};

class KerfCommand : public testing::Test {
 protected:
  KerfCommand() {
    const std::filesystem::path folder =
        testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
    std::filesystem::create_directory(folder);
    std::filesystem::current_path(folder);
  }
  ~KerfCommand() override { std::filesystem::current_path(home); }

  // `launcher` stands before the program's name.
  std::string CommandLine(const std::string& arguments, const std::string& launcher = "") const {
    return fmt::format("{} '{}/cli/kerf' >../out 2>../err {}", launcher, home.string(), arguments);
  }
  Outcome Kerf(const std::string& arguments, const std::string& launcher = "") const {
    const int status = std::system(CommandLine(arguments, launcher).c_str());
    return {WEXITSTATUS(status), Content("../out"), Content("../err")};
  }
  std::string Succeed(const std::string& arguments, const std::string& launcher = "") const {
    const Outcome outcome = Kerf(arguments, launcher);
    EXPECT_EQ(outcome.status, 0) << arguments << '\n' << outcome.err;
    return outcome.out;
  }

  const std::filesystem::path home = std::filesystem::current_path();
};

}  // namespace kerf
