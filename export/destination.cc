#include "export/destination.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "export/header.h"
#include "export/library.h"
#include "formats/file.h"

namespace kerf::aot {
namespace {

namespace fs = std::filesystem;
using codegen::Platform;

bool Has(const Platform& platform, const std::string& ending) {
  return !ending.empty() && std::ranges::count(platform.endings, ending) > 0;
}

const Platform& ChoosePlatform(std::string_view file, std::string_view target) {
  const fs::path path = file;
  const Platform& named = codegen::FindPlatform(target);
  if (Has(named, path.extension())) return named;
  for (const Platform& implied : codegen::Platforms()) {
    if (target.empty() && Has(implied, path.extension())) return implied;
  }
  std::vector<std::string_view> endings(named.endings.begin(), named.endings.end());
  std::erase(endings, "");
  throw Error(fmt::format(
      "\"{}\" must end in {:?}, which says what to write for {}.{}", path.string(),
      fmt::join(endings, " or "), named.name,
      target.empty()
          ? " Other targets have \".wasm\", \".dll\" and \".dylib\", and a model \".onnx\"."
          : ""));
}

std::string ChoosePrefix(const std::string& given, std::string stem) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_foreign = [&](char c) { return !is_letter(c) && c != '_' && (c < '0' || c > '9'); };
  if (given.empty()) {
    std::ranges::replace_if(stem, is_foreign, '_');
    return is_letter(stem[0]) && stem != "kerf" ? stem : "model_" + stem;
  }
  if (!is_letter(given[0]) || std::ranges::any_of(given, is_foreign) || given == "kerf") {
    throw Error(fmt::format(
        "The prefix \"{}\" must be a C identifier that begins with a letter, and not \"kerf\".",
        given));
  }
  return given;
}

// The library, if any, that a header or a module names, and that is for another target.
std::optional<fs::path> LibraryOfAnotherTarget(const Destination& own, const std::string& ending) {
  if (!fs::is_regular_file(own.Beside(ending))) return std::nullopt;
  const Array content = formats::ReadFile(own.Beside(ending));
  const std::string_view text = formats::AsText(content);
  for (const Platform& other : codegen::Platforms()) {
    for (const std::string_view kind : other.endings) {
      for (const char* start : {"", "lib"}) {
        const std::string name = fmt::format("{}{}{}", start, own.stem, kind);
        fs::path path = fs::path(own.path).replace_filename(name);
        if (&other == &own.platform || path == own.path || !fs::is_regular_file(path)) continue;
        if (other.system == Platform::kWeb
                ? IsExportedScript(text)
                : absl::StrContains(
                      text, fmt::format("{}, whose target is {}.", Quoted(name), other.name)))
          return path;
      }
    }
  }
  return std::nullopt;
}

bool IsOwn(const std::string& ending, std::string_view content) {
  if (ending == ".h") return IsExportedHeader(content);
  if (ending == ".weights") return IsExportedWeights(content);
  if (ending != ".lib") return IsExportedScript(content);
  return content.starts_with("!<arch>") &&
         content.find("__IMPORT_DESCRIPTOR_") != std::string_view::npos &&
         content.find("_run_training_sized") != std::string_view::npos;
}

}  // namespace

Destination::Destination(const std::string& path, const ExportOptions& options)
    : path(path), platform(ChoosePlatform(path, options.target)), stem(fs::path(path).stem()) {
  const std::string ending = fs::path(path).extension();
  kind = static_cast<codegen::LibraryKind>(std::ranges::find(platform.endings, ending) -
                                           platform.endings.begin());
  const bool is_named_by_lib = ending == ".so" || ending == ".a" || ending == ".dylib";
  if (is_named_by_lib && stem.starts_with("lib") && stem != "lib") stem.erase(0, 3);
  prefix = ChoosePrefix(options.prefix, stem);
  endings = platform.system == Platform::kWeb ? std::vector<std::string>{".mjs", ".d.mts"}
                                              : std::vector<std::string>{".h"};
  if (ending == ".dll") endings.emplace_back(".lib");
  if (options.external_weights) endings.emplace_back(".weights");
}

std::string Destination::Beside(const std::string& ending) const {
  return fs::path(path).replace_filename(stem + ending);
}

// The caller names only the library, and may not expect the files beside it.
void Destination::Check() const {
  formats::CheckReplaceable(path);
  for (const std::string ending : {".h", ".mjs"}) {
    const std::optional<fs::path> other = LibraryOfAnotherTarget(*this, ending);
    const auto replaces = [&](const std::string& own) {
      return std::ranges::count(endings, own) > 0 && fs::exists(Beside(own));
    };
    if (!other || !(replaces(ending) || replaces(".weights"))) continue;
    throw Error(fmt::format(
        "\"{}\" belongs to \"{}\", which is for another target. Give each target its own name or "
        "folder.",
        Beside(replaces(ending) ? ending : ".weights"), other->string()));
  }
  for (const std::string& ending : endings) {
    formats::CheckReplaceable(Beside(ending));
    if (!fs::is_regular_file(Beside(ending))) continue;
    const Array content = formats::ReadFile(Beside(ending));
    if (content.size() == 0 || IsOwn(ending, formats::AsText(content))) continue;
    throw Error(fmt::format(
        "The library needs \"{}\" beside it, but a file of that name is there which Kerf did not "
        "write for that. Move it, or give the library another name.",
        Beside(ending)));
  }
}

}  // namespace kerf::aot
