// Gathers what view.html shows, and writes it into the page.
#include <absl/strings/escaping.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "formats/deflate.h"
#include "formats/file.h"
#include "inspect/drawing.h"
#include "inspect/subject.h"
#include "ir/buffer.h"
#include "ir/remarks.h"
#include "ir/text.h"
#include "kerf/inspect/layers.h"
#include "kerf/inspect/profile.h"
#include "runtime/compiler.h"
#include "training/imported_model.h"
#include "training/model_program.h"

namespace kerf::inspect {

extern const std::string_view kPage, kScript;

namespace {

constexpr int64_t kLargestShownConstant = 8;

// The page compares scopes as the IR spells them.
Config ScopesOf(const ir::Instruction& launch) {
  std::set<std::string> scopes;
  const auto add = [&](const auto& self, const ir::Instruction& op) -> void {
    if (op.op != ir::Op::kConstant) scopes.insert(ir::Escape(op.scope));
    for (const auto& region : op.regions) {
      for (const ir::Instruction& inner : region->instructions()) self(self, inner);
    }
  };
  add(add, launch);
  return Config::List(scopes.begin(), scopes.end());
}

// What lies in the arena, from the launch that writes it to the last that reads it.
Config Buffers(const ir::Function& planned) {
  std::map<int, Config> buffers;  // By value id; scratch has negative ones.
  int64_t time = 0;
  for (const ir::Instruction& launch : planned.instructions()) {
    if (!IsLaunch(launch)) continue;
    for (const ir::Value operand : launch.operands) {
      if (const auto read = buffers.find(BufferOf(operand).id()); read != buffers.end())
        read->second.Set("last", time);
    }
    for (size_t i = 0; const ir::Dim& place : launch.schedule.offsets) {
      const int64_t offset = place.most();
      const ir::Value result = i < launch.results.size() ? launch.results[i] : ir::Value();
      ++i;
      if (offset == ir::kOutsideArena) continue;
      buffers[result ? result.id() : -1 - launch.position] = {
          {"first", time},
          {"last", time},
          {"offset", offset},
          {"bytes", result ? result.type().bytes() : launch.schedule.scratch.most()},
          {"title", (result ? ToString(result.type()) : "scratch") + ' ' + launch.scope},
          {"scopes", ScopesOf(launch)}};
    }
    ++time;
  }
  Config::List list;
  for (auto& [id, buffer] : buffers) list.push_back(std::move(buffer));
  return list;
}

// With no "<", nothing in it can end its script element.
std::string InertJson(const Config& data) {
  std::string json;
  for (const char c : data.ToJson()) c == '<' ? json += "\\u003c" : json += c;
  return json;
}

}  // namespace

void View(const Program& program, const Samples& batch, const std::string& path,
          const ViewOptions& options) {
  formats::CheckReplaceable(path);
  const Subject subject(program, batch, options.train);
  const std::string& name = program.source().name;
  const auto* layered = dynamic_cast<const training::ModelSource*>(&program.source());
  const Drawing drawing =
      layered != nullptr && training::ImportedModel::Of(layered->model()) == nullptr
          ? Drawing(layered->model(), /*expand_nested=*/true)
          : Drawing(*subject.traced.function, name);
  const Profile profile = MeasureProfile(program, batch, {options.train, options.seconds});

  const runtime::Compiler compiler(subject.options);
  Config::List stages, reasons, layers, kernel_scopes;
  ir::Remarks remarks;
  std::string earlier;
  const auto observe = [&](std::string_view pass, const ir::Function& function,
                           double milliseconds) {
    // These would be most of the page, so they are compressed, and left out where nothing changed.
    const std::string text = ir::Print(function, {.largest_constant = kLargestShownConstant});
    stages.push_back(
        {{"name", std::string(pass)},
         {"ms", milliseconds},
         {"deflated",
          std::exchange(earlier, text) == text ? "" : absl::Base64Escape(formats::Deflate(text))}});
    for (const auto& [scope, remark] : remarks.Take())
      reasons.push_back({{"scope", ir::Escape(scope)}, {"text", remark}});
  };
  const auto planned =
      runtime::Checked(passes::RunPasses(*subject.traced.function, compiler.passes(), observe));
  for (const auto& [scope, title, detail] : drawing.boxes)
    layers.push_back({{"name", scope}, {"scope", ir::Escape(scope)}});
  std::ranges::transform(ir::AllLaunches(*planned), std::back_inserter(kernel_scopes),
                         [](auto* launch) { return ScopesOf(*launch); });

  const Config data = {{"name", name},
                       {"svg", drawing.ToSvg()},
                       {"layers", layers},
                       {"stages", stages},
                       {"remarks", reasons},
                       {"profile", Config::FromJson(profile.ToJson())},
                       {"kernel_scopes", kernel_scopes},
                       {"buffers", Buffers(*planned)}};
  formats::ReplaceFile(path, std::string(kPage) + "<script id=\"data\" type=\"application/json\">" +
                                 InertJson(data) + "</script>\n<script>\n" + std::string(kScript) +
                                 "</script>\n");
}

}  // namespace kerf::inspect
