// libFuzzer's entry points, for the target that KERF_FUZZ_TARGET names.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "formats/file.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace {

std::string_view Target() {
  static const char* const name = std::getenv("KERF_FUZZ_TARGET");
  return name != nullptr ? name : "";
}

std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Zero if it has made nothing.
size_t Mutate(std::string_view input, std::string_view donor, uint8_t* out, size_t capacity,
              unsigned seed) try {
  std::minstd_rand random(seed);
  std::string made;
  if (Target() == "keras") made = kerf::fuzz::MutateJsonLines(input, donor, random);
  if (Target() == "ir") made = kerf::fuzz::MutateTokens(input, donor, random);
  if (Target() == "onnx") made = kerf::fuzz::MutateOnnx(input, donor, random);
  return made.size() > capacity ? 0 : std::ranges::copy(made, out).out - out;
} catch (const kerf::Error&) {
  return 0;
}

}  // namespace

// Puts the Keras files among the seeds, whose folder is the last argument, in the target's form.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::filesystem::path folder = (*arguments)[*count - 1];
  if (Target() != "keras" || !std::filesystem::is_directory(folder)) return 0;
  for (const auto& seed : std::vector(std::filesystem::directory_iterator(folder), {})) {
    try {
      const kerf::Array bytes = kerf::formats::ReadFile(seed.path());
      for (const bool is_brief : {false, true}) {
        kerf::formats::ReplaceFile(
            seed.path().string() + (is_brief ? "-brief" : ""),
            kerf::fuzz::DescribeKerasFile(kerf::formats::AsText(bytes), is_brief));
      }
    } catch (const kerf::Error&) {
      std::filesystem::remove(seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kerf::fuzz::Feed(Target(), AsText(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  const std::string_view input = AsText(data, size);
  const size_t made = seed % 8 == 0 ? 0 : Mutate(input, input, data, capacity, seed);
  return made > 0 ? made : LLVMFuzzerMutate(data, size, capacity);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor,
                                            size_t donor_size, uint8_t* out, size_t capacity,
                                            unsigned seed) {
  return Mutate(AsText(data, size), AsText(donor, donor_size), out, capacity, seed);
}
