// Each input on which a fuzz target once failed is kept in findings/TARGET.
#include <gtest/gtest.h>

#include <filesystem>

#include "formats/file.h"
#include "tests/fuzz/targets.h"

namespace kerf::fuzz {
namespace {

namespace fs = std::filesystem;

TEST(Findings, AreReadOrRefused) {
  int count = 0;
  for (const fs::path& target : fs::directory_iterator("tests/fuzz/findings")) {
    for (const fs::path& input : fs::directory_iterator(target)) {
      const Array bytes = formats::ReadFile(input);
      EXPECT_NO_THROW(Feed(target.filename().string(), formats::AsText(bytes))) << input;
      ++count;
    }
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace kerf::fuzz
