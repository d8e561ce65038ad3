// The flags that several commands take. Each `read` throws UsageError.
#pragma once

#include "Driver/CommandLine.h"
#include "Driver/Options.h"

namespace willfit {

const FlagList &importFoldersFlag(CommandLine &line);
const Flag &stdinNameFlag(CommandLine &line);

struct TrustFlag {
  explicit TrustFlag(CommandLine &line);
  RemoteCode read() const { return isOn ? RemoteCode::Trusted : RemoteCode::Refused; }

  const Switch &isOn;
};

/// The models, their scenario settings, and what goes with analysing them.
class ModelFlags {
public:
  explicit ModelFlags(CommandLine &line);
  ModelOptions readOne() const;
  ModelOptions readSeveral() const;
  /// Leaves out the operand that is a snapshot, which may leave no model.
  ModelOptions readBeside(StringRef snapshot) const;
  std::vector<std::string> operands() const { return valuesOf(inputs); }

private:
  ModelOptions read(std::vector<std::string> models) const;

  const CommandLine &line;
  const FlagList &inputs;
  const FlagList &importFolders;
  const Flag &scenario;
  const Flag &stdinName;
  TrustFlag trust;
  const Flag &projector;
  const FlagList &dims;
  const FlagList &lengths;
  /// In the order of `settingKinds`.
  std::vector<std::reference_wrapper<const FlagList>> settings;
};

/// Gives `True` to each setting's flag that may stand alone, and does; and `batch` to a lone
/// `--solve` of `measure`.
void completeSwitches(llvm::MutableArrayRef<std::string> arguments);

struct FormatFlag {
  explicit FormatFlag(CommandLine &line);
  /// `text` is always accepted, and `md` wherever `markdown` is.
  Format read(ArrayRef<std::pair<StringRef, Format>> formats) const;

  const Flag &flag;
};

struct OutputFlag {
  explicit OutputFlag(CommandLine &line);
  /// Empty for standard output.
  std::string read(StringRef model) const;

  const Flag &flag;
};

/// `--unit` and `--exact`.
struct StyleFlags {
  explicit StyleFlags(CommandLine &line);
  ReportStyle read() const;

  const Flag &unit;
  const Switch &exact;
};

struct DepthFlag {
  explicit DepthFlag(CommandLine &line);
  size_t read() const;

  const Flag &flag;
};

struct RequireFlag {
  explicit RequireFlag(CommandLine &line);
  bool read() const;

  const Flag &flag;
};

struct WarningFlags {
  explicit WarningFlags(CommandLine &line);
  WarningPolicy read() const;

  const FlagList &flags;
};

} // namespace willfit
