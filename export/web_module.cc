#include "export/web_module.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <string_view>
#include <vector>

namespace kerf::aot {

extern const std::string_view kWebModule;  // web_module.mjs

namespace {

constexpr std::string_view kFirstLine = "// A model, compiled by Kerf for WebAssembly.\n";

constexpr std::string_view kTypes = R"(
/** Dense and row-major. */
export type Output<T> = T & {{ readonly shape: number[] }};
/** A flat array needs a shape only where its length leaves its sizes open. */
export type Input = Flat | Nested | {{ data: Flat; shape: readonly number[] }};
type Flat = ArrayLike<number> | ArrayLike<bigint> | readonly string[];
type Nested = number | bigint | boolean | string | readonly (Nested | Flat)[];

export interface Port {{
  readonly name: string;
  readonly dtype: string;
  /** Null where a size is free. */
  readonly shape: readonly (number | null)[];
}}

export interface Model {{
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** Of the first output, if the model knows them. */
  readonly classNames: readonly string[];
{}  /** A copy of what calls have changed, which can be stored and assigned again. */
  state: Uint8Array;
  /** Sets the state to what the model had when it was compiled. */
  reset(): void;
  /** Predicts a built-in sample, and throws unless the answer is right. */
  selfTest(): void;
}}

type Source = URL | string | BufferSource;
/** By default the files are those beside the module. Each model has its own memory and state. */
export function load(files?: {{ wasm?: Source | WebAssembly.Module; weights?: Source }}): Promise<Model>;
)";

// The class that JavaScript holds such elements in. A float16 or a bfloat16 is its bits.
std::string ArrayClass(DType dtype) {
  if (dtype == DType::kString) return "Array";
  const int64_t bits = InfoOf(dtype).bits;
  const char* const kind =
      IsFloat(dtype) && !IsNarrowFloat(dtype) ? "Float" : (IsSignedInteger(dtype) ? "Int" : "Uint");
  return fmt::format("{}{}{}Array", bits == 64 && IsInteger(dtype) ? "Big" : "", kind, bits);
}

// With null for a free size.
Config ShapeOf(const Interface::Call& call, const ir::Type& type) {
  std::vector<Config> shape;
  for (const int64_t size : type.shape)
    shape.push_back(size == kNone || (shape.empty() && call.batch == 0) ? Config() : Config(size));
  return shape;
}

Config Describe(const Interface::Call& call) {
  const auto describe = [&](const std::vector<Interface::Port>& ports) {
    std::vector<Config> all;
    for (const auto& [name, type] : ports) {
      all.push_back({{"name", name},
                     {"dtype", std::string(DTypeName(type.dtype))},
                     {"array", ArrayClass(type.dtype)},
                     {"shape", ShapeOf(call, type)}});
    }
    return all;
  };
  return {{"batch", call.batch},
          {"inputs", describe(call.inputs)},
          {"outputs", describe(call.outputs)},
          {"places", SizePlaces(call)},
          {"bounds", ir::BoundsOf(call.symbols.given)}};
}

// Written out, so that a bundler finds the file.
std::string UrlOf(const std::string& file_name) {
  std::string escaped;
  for (const unsigned char c : file_name)
    escaped += absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-'
                   ? std::string(1, static_cast<char>(c))
                   : fmt::format("%{:02X}", c);
  return fmt::format("new URL(\"./{}\", import.meta.url)", escaped);
}

std::string Method(std::string_view name, const Interface::Call& call, std::string_view result) {
  std::string comment;
  std::vector<std::string> parameters;
  for (const auto& [own, type] : call.inputs) {
    comment += fmt::format("   * @param x{} {}: {} {}\n", parameters.size(), Quoted(own),
                           DTypeName(type.dtype), ShapeOf(call, type).ToJson());
    parameters.push_back(fmt::format("x{}: Input", parameters.size()));
  }
  return fmt::format("  /**\n{}   */\n  {}({}): {};\n", comment, name, fmt::join(parameters, ", "),
                     result);
}

Config Describe(const LibraryPlan& plan, const Interface& interface) {
  const Config& classes = plan.schema["class_names"];
  Config library = {{"prefix", plan.prefix},
                    {"workspaceBytes", interface.workspace_bytes},
                    {"leastWorkspaceBytes", interface.least_workspace_bytes},
                    {"stateBytes", interface.state_bytes},
                    {"selfTestBytes", interface.self_test_bytes},
                    {"classNames", classes.size() > 0 ? classes[0] : Config()},
                    {"predict", Describe(interface.predict)},
                    {"train", interface.train ? Describe(*interface.train) : Config()}};
  const std::string json = library.ToJson();
  library.Set("section", fmt::format("kerf.{:016x}", XXH3_64bits(json.data(), json.size())));
  return library;
}

}  // namespace

bool IsExportedScript(std::string_view content) { return content.starts_with(kFirstLine); }

std::string InterfaceSection(const LibraryPlan& plan, const Interface& interface) {
  const auto name = Describe(plan, interface).Get<std::string>("section");
  // The id of a custom section, its size, and its name's.
  return std::string{0, static_cast<char>(name.size() + 1), static_cast<char>(name.size())} + name;
}

std::string WriteWebModule(const LibraryPlan& plan, const Interface& interface) {
  return fmt::format("{}const LIBRARY = {};\nconst BESIDE = () => ({{ wasm: {}{} }});\n\n{}",
                     kFirstLine, Describe(plan, interface).ToJson(), UrlOf(plan.file_name),
                     plan.weights_apart ? ", weights: " + UrlOf(plan.stem + ".weights") : "",
                     kWebModule);
}

std::string WriteWebTypes(const LibraryPlan& plan, const Interface& interface) {
  std::vector<std::string> outputs;
  for (const auto& [name, type] : interface.predict.outputs)
    outputs.push_back(fmt::format(
        "Output<{}>", type.dtype == DType::kString ? "string[]" : ArrayClass(type.dtype)));
  std::string methods =
      Method("predict", interface.predict,
             outputs.size() == 1 ? outputs[0] : fmt::format("[{}]", fmt::join(outputs, ", ")));
  if (interface.train) methods += Method("train", *interface.train, "Record<string, number>");
  if (plan.learning_rate) methods += "  setLearningRate(rate: number): void;\n";
  return std::string(kFirstLine) + fmt::format(kTypes, methods);
}

}  // namespace kerf::aot
