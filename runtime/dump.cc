#include "runtime/dump.h"

#include <fmt/format.h>

#include <fstream>
#include <utility>

#include "kerf/base/error.h"

namespace kerf::runtime {

Dump::Dump(const std::filesystem::path& parent, ir::PrintOptions options)
    : options_(std::move(options)) {
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  for (int number = 1; !error; ++number) {
    folder_ = parent / fmt::format("{:03}", number);
    if (std::filesystem::create_directory(folder_, error)) return;
  }
  throw Error(fmt::format("Cannot dump to \"{}\". {}. Choose another folder.", parent.string(),
                          error.message()));
}

void Dump::Add(std::string_view stage, const ir::Function& function, double milliseconds) {
  std::string text;
  for (const auto& [scope, remark] : remarks_.Take())
    text += fmt::format("# {:?}: {}\n", scope, remark);
  const std::string name = fmt::format("{:02}-{}", count_++, stage);
  Append(name + ".kir", text + ir::Print(function, options_));
  Append("timings.txt", fmt::format("{:24}{:10.3f} ms\n", name, milliseconds));
}

void Dump::Append(const std::string& name, const std::string& text) const {
  if (std::ofstream(folder_ / name, std::ios::app) << text << std::flush) return;
  throw Error(fmt::format("Cannot write \"{}\". Choose another folder to dump to.",
                          (folder_ / name).string()));
}

}  // namespace kerf::runtime
