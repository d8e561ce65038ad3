#include "Report/Manual.h"

#include "Ops/Core/Registry.h"
#include "Report/Table.h"
#include "Scenario/SettingKind.h"
#include "Support/Text.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

namespace willfit {

static void printWrapped(raw_ostream &out, StringRef paragraph) {
  constexpr size_t Width = 96;
  size_t column = 0;
  for (StringRef word : llvm::split(paragraph, ' ')) {
    bool breaks = column > 0 && column + word.size() >= Width;
    out << (breaks ? "\n" : column > 0 ? " " : "") << word;
    column = (breaks ? 0 : column + 1) + word.size();
  }
  out << '\n';
}

static void printDiagnosticPage(raw_ostream &out, const DiagnosticKind &kind) {
  out << "## " << kind.code << "\n\n";
  printWrapped(out, fmt::format("**{}:** {} {}", severityName(kind.severity), kind.summary,
                                kind.explanation));
  out << "\nThis raises it:\n\n```wf\n"
      << kind.badExample << "\n```\n\nThis does not:\n\n```wf\n"
      << kind.goodExample << "\n```\n";
}

static std::string usage(const LayerKind &kind) {
  return kind.signature.text.str() + (kind.inputs == "(input)" ? "" : kind.inputs.str());
}

/// As it is written: `torch.f(input, ...)`, `x.f(...)` or `x.f`, with `_` if it has an in-place
/// form.
static std::string usage(const Builtin &function) {
  StringRef text = function.signature.text;
  if (function.scopes & Property)
    return "x." + function.name().str();
  if (!(function.scopes & (Functional | Torch | Python | Math))) {
    StringRef rest = text.drop_front(function.name().size() + 1 +
                                     function.signature.parameters.front().name.size());
    rest.consume_front(", ");
    return fmt::format("x.{}{}({}", function.name(), function.scopes & Method ? "" : "_", rest);
  }
  std::string line = (function.scopes == Math ? "math." : "") + text.str();
  if (function.scopes & Method)
    line +=
        fmt::format("  # also x.{}{}", function.name(),
                    function.scopes & InPlace ? fmt::format(" and x.{}_", function.name()) : "");
  return line;
}

static std::vector<std::string>
usages(function_ref<bool(StringRef name, const Family *family)> isWanted) {
  std::vector<std::string> lines;
  for (const LayerKind &kind : Registry::get().layers())
    if (isWanted(kind.name(), kind.family))
      lines.push_back(usage(kind));
  for (const Builtin &function : Registry::get().functions())
    if (isWanted(function.name(), function.family))
      lines.push_back(usage(function));
  return lines;
}

static void printFamily(raw_ostream &out, const Family &family, ArrayRef<std::string> lines) {
  printWrapped(out, family.description);
  out << "\n```python\n" << llvm::join(lines, "\n") << "\n```\n";
}

bool printPage(raw_ostream &out, StringRef topic) {
  if (const DiagnosticKind *kind = findDiagnosticKind(topic)) {
    printDiagnosticPage(out, *kind);
    return true;
  }
  bool isKnown = false;
  for (const Family &family : Registry::get().families()) {
    std::vector<std::string> lines =
        usages([&](StringRef name, const Family *of) { return name == topic && of == &family; });
    if (lines.empty())
      continue;
    out << (std::exchange(isKnown, true) ? "\n" : fmt::format("## {}\n\n", topic));
    printFamily(out, family, lines);
  }
  return isKnown;
}

std::string nearestTopic(StringRef topic) {
  SpellingCorrector corrector(topic);
  for (const DiagnosticKind &kind : diagnosticKinds())
    corrector.consider(kind.code);
  for (const LayerKind &kind : Registry::get().layers())
    corrector.consider(kind.name());
  for (const Builtin &function : Registry::get().functions())
    corrector.consider(function.name());
  return corrector.best();
}

void printDiagnosticList(raw_ostream &out) {
  Table table({{}, {}, {}});
  for (const DiagnosticKind &kind : diagnosticKinds())
    table.add({kind.code.str(), severityName(kind.severity).str(), kind.summary.str()});
  table.printText(out);
}

void printDiagnosticReference(raw_ostream &out) {
  out << "# Diagnostics\n\n";
  printWrapped(out,
               "`willfit explain CODE` prints one of these pages, and "
               "[commands.md](commands.md#diagnostics) says how to silence "
               "one. This file is made by `tools/dev docs` from `lib/Support/Diagnostics.def`.");
  out << "\n| Code | Severity | Meaning |\n| --- | --- | --- |\n";
  for (const DiagnosticKind &kind : diagnosticKinds())
    out << fmt::format("| [{0}](#{0}) | {1} | {2} |\n", kind.code, severityName(kind.severity),
                       kind.summary);
  for (const DiagnosticKind &kind : diagnosticKinds())
    printDiagnosticPage(out << '\n', kind);
}

void printLayerReference(raw_ostream &out) {
  out << "# Layers and functions\n\n";
  printWrapped(out, "Names, argument order and defaults are PyTorch's. A default of `_` marks a "
                    "size that can be read off the input, and `|` "
                    "lists the other words that an argument takes. A second pair of parentheses "
                    "gives a layer's inputs where it has more than "
                    "one. `willfit explain NAME` prints one entry. This file is made by `tools/dev "
                    "docs` from the tables in `lib/Ops`.");
  llvm::MapVector<StringRef, std::vector<const Family *>> sections;
  for (const Family &family : Registry::get().families())
    sections[family.section].push_back(&family);
  for (const auto &[section, families] : sections) {
    out << "\n## " << section << '\n';
    for (const Family *family : families)
      printFamily(out << '\n', *family,
                  usages([&](StringRef, const Family *of) { return of == family; }));
  }
}

void printSettingReference(raw_ostream &out) {
  out << "# Settings\n\n";
  printWrapped(
      out, "A [scenario](language.md#scenario-settings) gives these, and a positive integer for "
           "any dim. Each is also a [Python keyword](python.md#settings) and a flag (`--batch "
           "64`, `--keep-output step`, `-D side=320`, and `--seq 2048` for `-D seq=2048`), which "
           "overrides the file. `None` "
           "switches off `lora`, `quantize` or `parallel`. This file is made by `tools/dev "
           "docs` from `lib/Scenario/SettingTable.cpp`.");
  out << "\n| Setting | Values | Default | Acts in | Implies |\n| --- | --- | --- | --- | --- |\n";
  auto quoted = [](Mode mode) { return fmt::format("`{}`", nameOf(mode)); };
  for (const SettingKind &kind : settingKinds())
    out << fmt::format("| `{}` | {}{} | {} | {} | {} |\n", kind.name, kind.values,
                       kind.type.repeats ? ". The flag may be repeated" : "", kind.byDefault,
                       kind.modes.empty() ? "any mode" : joinMapped(kind.modes, quoted),
                       kind.implies ? quoted(*kind.implies) : "");
}

void printPythonKeywords(raw_ostream &out) {
  out << R"("""The settings as keywords. `tools/dev docs` makes this from lib/Scenario/SettingTable.cpp."""

from typing import Literal, TypedDict

from . import _values as values


class ScenarioSettings(TypedDict, total=False):
)";
  for (const SettingKind &kind : settingKinds())
    out << fmt::format("    {}: {}\n", kind.name, kind.type.python);
}

} // namespace willfit
