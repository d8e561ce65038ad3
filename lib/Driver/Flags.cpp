#include "Driver/Flags.h"

#include "Driver/Files.h"

namespace willfit {

const FlagList &importFoldersFlag(CommandLine &line) {
  return line.list("I", "FOLDER", "Look for imports here too");
}

TrustFlag::TrustFlag(CommandLine &line)
    : isOn(line.toggle("trust-remote-code", "Run the code in a model's repository, to trace it")) {}

const Flag &stdinNameFlag(CommandLine &line) {
  return line.flag("stdin-filename", "PATH", "The name of the file that `-` reads");
}

FormatFlag::FormatFlag(CommandLine &line)
    : flag(line.flag("format", "FORMAT",
                     "text or json; for check also short, sarif or github; for report those, csv "
                     "or markdown; for sweep table, csv or jsonl; for diff also markdown; for "
                     "timeline html, svg, csv or json",
                     "text")) {}

Format FormatFlag::read(ArrayRef<std::pair<StringRef, Format>> formats) const {
  auto names = llvm::to_vector(llvm::make_first_range(formats));
  if (flag == "text")
    return Format::Text;
  if (flag == "md" && llvm::is_contained(names, "markdown"))
    return Format::Markdown;
  return formats[choose(flag, names)].second;
}

OutputFlag::OutputFlag(CommandLine &line)
    : flag(line.flag("o", "FILE", "Write here, not to standard output")) {}

std::string OutputFlag::read(StringRef model) const {
  refuseToOverwrite(flag, model, "the model");
  return flag;
}

StyleFlags::StyleFlags(CommandLine &line)
    : unit(line.flag("unit", "B|KiB|MiB|GiB|TiB|KB|MB|GB|TB", "Show all sizes in this unit")),
      exact(line.toggle("exact", "Show every digit")) {}

ReportStyle StyleFlags::read() const {
  ReportStyle style{.isExact = exact};
  if (isGiven(unit))
    style.unit = &byteUnits()[choose(
        unit, llvm::to_vector(llvm::map_range(byteUnits(), std::mem_fn(&ByteUnit::name))))];
  return style;
}

DepthFlag::DepthFlag(CommandLine &line)
    : flag(line.flag("depth", "N|full", "How deeply to list nested layers", "1")) {}

size_t DepthFlag::read() const {
  size_t depth = SIZE_MAX;
  if (flag != "full" && StringRef(flag).getAsInteger(10, depth))
    throw UsageError{
        fmt::format("`--depth` must be a number or `full`, not `{}`", flag.getValue())};
  return depth;
}

RequireFlag::RequireFlag(CommandLine &line)
    : flag(line.flag("require", "fits", "Fail on any other verdict, or if there is none")) {}

bool RequireFlag::read() const { return isGiven(flag) && choose(flag, {"fits"}) == 0; }

} // namespace willfit
