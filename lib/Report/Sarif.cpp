// The Static Analysis Results Interchange Format, version 2.1.0: one run, with a rule for each
// code.
#include "Report/Annotations.h"

#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

std::string uriOf(StringRef path) {
  std::string uri = path.starts_with("/") ? "file://" : "";
  for (char c : path)
    if (llvm::isAlnum(c) || StringRef("/-._~").contains(c))
      uri += c;
    else
      uri += fmt::format("%{:02X}", static_cast<unsigned char>(c));
  return uri;
}

class SarifWriter {
public:
  SarifWriter(raw_ostream &out, const CheckResults &results) : json(out, 2), results(results) {}

  void write(StringRef version) {
    json.object([&] {
      json.attribute("$schema", "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/"
                                "schemas/sarif-schema-2.1.0.json");
      json.attribute("version", "2.1.0");
      soleObject("runs", [&] { run(version); });
    });
  }

private:
  void soleObject(StringRef key, function_ref<void()> contents) {
    json.attributeArray(key, [&] { json.object(contents); });
  }

  template <typename Range, typename Write>
  void objects(StringRef key, const Range &items, Write writeOne) {
    json.attributeArray(key, [&] {
      for (const auto &item : items)
        json.object([&] { writeOne(item); });
    });
  }

  /// A message may quote a file's name, which need not be UTF-8.
  void text(StringRef key, StringRef raw) {
    json.attributeObject(key, [&] { json.attribute("text", validUtf8(raw)); });
  }

  void run(StringRef version) {
    json.attributeObject("tool", [&] {
      json.attributeObject("driver", [&] {
        json.attribute("name", "willfit");
        json.attribute("version", version);
        objects("rules", diagnosticKinds(), [&](const DiagnosticKind &kind) { rule(kind); });
      });
    });
    soleObject("invocations", [&] {
      json.attribute("executionSuccessful", results.failures.empty());
      objects("toolExecutionNotifications", results.failures, [&](StringRef failure) {
        json.attribute("level", "error");
        text("message", failure);
      });
    });
    json.attribute("columnKind", "unicodeCodePoints");
    objects("results", results.diagnostics, [&](const Diagnostic &each) { result(each); });
  }

  void rule(const DiagnosticKind &kind) {
    json.attribute("id", kind.code);
    text("shortDescription", kind.summary);
    text("fullDescription", fmt::format("{} {}", kind.summary, kind.explanation));
    text("help", fmt::format("{} `willfit explain {}` has examples.", kind.explanation, kind.code));
    json.attributeObject("defaultConfiguration",
                         [&] { json.attribute("level", severityName(kind.severity)); });
  }

  void artifact(StringRef name) {
    json.attributeObject("artifactLocation",
                         [&] { json.attribute("uri", uriOf(results.pathOf(name))); });
  }

  void artifact(SourceRange range) { artifact(results.sources.position(range.begin).file->name); }

  void region(StringRef key, SourceRange range) {
    Position begin = results.sources.position(range.begin);
    Position end = results.sources.position(range.end);
    json.attributeObject(key, [&] {
      json.attribute("startLine", begin.line);
      json.attribute("startColumn", begin.column);
      json.attribute("endLine", end.line);
      json.attribute("endColumn", end.column);
    });
  }

  void physicalLocation(SourceRange range) {
    json.attributeObject("physicalLocation", [&] {
      artifact(range);
      region("region", range);
    });
  }

  /// Code scanning shows no result that lacks a line.
  void startOf(StringRef file) {
    json.attributeObject("physicalLocation", [&] {
      artifact(file);
      json.attributeObject("region", [&] { json.attribute("startLine", 1); });
    });
  }

  bool isInFile(SourceRange range) const { return results.placeInFile(range).file != nullptr; }

  void result(const Diagnostic &diagnostic) {
    json.attribute("ruleId", diagnostic.kind().code);
    json.attribute("ruleIndex", static_cast<int64_t>(diagnostic.id));
    json.attribute("level", severityName(results.warnings.severityOf(diagnostic)));
    // What has no file to point into is told in the message.
    auto place = [&](SourceRange range) {
      return range && !isInFile(range) ? results.sources.describe(range) + ": " : "";
    };
    std::string message = place(diagnostic.range) + diagnostic.message;
    SmallVector<const Remark *> related;
    SmallVector<const Remark *> fixes;
    auto offerFix = [&](const Remark &remark) {
      if (!remark.fixIts.empty() && isInFile(remark.fixIts.front().range))
        fixes.push_back(&remark);
    };
    offerFix(diagnostic);
    for (const Remark &note : diagnostic.notes) {
      if (isInFile(note.range))
        related.push_back(&note);
      else
        message += fmt::format("\n{}note: {}", place(note.range), note.message);
      offerFix(note);
    }
    text("message", message);
    if (SourceRange anchor = results.anchorOf(diagnostic))
      soleObject("locations", [&] { physicalLocation(anchor); });
    else if (StringRef file = results.inputOf(diagnostic); !file.empty())
      soleObject("locations", [&] { startOf(file); });
    int64_t id = 0;
    if (!related.empty())
      objects("relatedLocations", related, [&](const Remark *note) {
        json.attribute("id", id++);
        physicalLocation(note->range);
        text("message", note->message);
      });
    if (!fixes.empty())
      objects("fixes", fixes, [&](const Remark *remark) { fix(*remark); });
  }

  void fix(const Remark &remark) {
    text("description", remark.message);
    soleObject("artifactChanges", [&] {
      artifact(remark.fixIts.front().range);
      objects("replacements", remark.fixIts, [&](const FixIt &each) {
        region("deletedRegion", each.range);
        text("insertedContent", each.replacement);
      });
    });
  }

  llvm::json::OStream json;
  const CheckResults &results;
};

} // namespace

void printSarif(raw_ostream &out, const CheckResults &results, StringRef version) {
  SarifWriter(out, results).write(version);
  out << '\n';
}

} // namespace willfit
