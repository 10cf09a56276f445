#include "base/wording.h"

#include <algorithm>
#include <atomic>

namespace kerf {
namespace {

std::atomic<Interface> current = Interface::kCpp;

// The flags whose option is not simply the same with underscores.
struct Renamed {
  std::string_view flag, option;
};
constexpr Renamed kRenamed[] = {{"--target", "targets"},      {"--feature", "features"},
                                {"--ignore", "ignored"},      {"--keep", "kept"},
                                {"--category", "categories"}, {"--fill", "fills"},
                                {"--class", "classes"},       {"--no-header", "header"}};

std::string OptionOf(std::string_view flag) {
  const auto* const renamed = std::ranges::find(kRenamed, flag, &Renamed::flag);
  std::string option(renamed != std::end(kRenamed) ? renamed->option : flag.substr(2));
  std::ranges::replace(option, '-', '_');
  return fmt::format("`{}{}`", current == Interface::kCpp ? "." : "", option);
}

}  // namespace

void SetInterface(Interface interface) { current = interface; }

std::string_view ForInterface(std::string_view command_line, std::string_view python,
                              std::string_view cpp) {
  return current == Interface::kCommandLine ? command_line
                                            : (current == Interface::kPython ? python : cpp);
}

std::string WithOptionNames(std::string_view text) {
  std::string worded;
  while (current != Interface::kCommandLine && text.find("--") != std::string_view::npos) {
    const size_t start = text.find("--"),
                 end = std::min(text.find_first_not_of("-abcdefghijklmnopqrstuvwxyz", start),
                                text.size());
    worded.append(text.substr(0, start)).append(OptionOf(text.substr(start, end - start)));
    text.remove_prefix(end);
  }
  return worded.append(text);
}

}  // namespace kerf
