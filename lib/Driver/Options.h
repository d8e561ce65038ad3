// The options that several commands hand to a session.
#pragma once

#include "Driver/Status.h"
#include "Report/Report.h"

namespace willfit {

enum class Format : uint8_t { Text, Json, Csv, Markdown, JsonLines, Short, Sarif, Github };

struct SettingFlag {
  /// As it was written: `--keep-output`, `-D`.
  std::string flag;
  std::string name;
  std::string value;
};

/// Whether the code in a model's repository may be run.
enum class RemoteCode : uint8_t { Refused, Trusted };

/// What to load and analyse.
struct ModelOptions {
  std::vector<std::string> inputs;
  std::vector<std::string> importFolders;
  std::vector<SettingFlag> settings;
  std::string scenario;
  std::string stdinName;
  /// The batch or dim that the command will search over, if it will.
  std::string solved = {};
  RemoteCode remoteCode = RemoteCode::Refused;
  bool takesRecipesOnly = false;
  /// What each input says of the engine, where they differ. Otherwise it is among the settings.
  std::vector<std::optional<SettingFlag>> enginesOfInputs = {};
};

/// What counts as a finding, and how findings are printed.
struct DiagnosticOptions {
  Format format = Format::Text;
  WarningPolicy warnings = {};
  bool requiresFit = false;
  /// No figures are wanted, so a file needs no scenario and may silence its errors.
  bool wantsNoFigures = false;
  /// These two are for SARIF.
  std::string outputPath = {};
  StringRef version = {};
};

} // namespace willfit
