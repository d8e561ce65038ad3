#include "Driver/Driver.h"

#include "Driver/Devices.h"
#include "Driver/Diff.h"
#include "Driver/Files.h"
#include "Driver/Fmt.h"
#include "Driver/Heap.h"
#include "Driver/Importing.h"
#include "Driver/Lsp.h"
#include "Driver/Session.h"
#include "Driver/Sweep.h"
#include "Driver/Timeline.h"
#include "Export/Export.h"
#include "Report/Dump.h"
#include "Report/Manual.h"
#include "Support/Text.h"

#include <llvm/Support/BuryPointer.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/thread.h>

#include <csignal>

namespace willfit {

static std::vector<Summary> summarize(const Document &document, size_t depth) {
  const Workspace &workspace = document.workspace;
  std::vector<Summary> summaries;
  for (const std::unique_ptr<Analysis> &analysis : document.analyses) {
    Summary &summary = summaries.emplace_back(workspace.program, *analysis, depth);
    if (summary.fit && summary.fit->verdict > Verdict::Likely)
      summary.remedies = findRemedies(workspace.program, *analysis, workspace.devices);
  }
  return summaries;
}

static ExitStatus report(Session &session) {
  const Options &options = session.options;
  std::unique_ptr<Document> document = session.load(options.inputs.front());
  session.analyze(*document);
  session.collect(*document);
  std::vector<Summary> summaries = summarize(*document, options.depth);
  if (options.format == Format::Json || (!summaries.empty() && options.format != Format::Sarif))
    writeOutput(options.outputPath, [&](raw_ostream &out) {
      if (options.format == Format::Json)
        return printJson(out, session.diagnostics, summaries, session.sources, options.warnings);
      if (options.format == Format::Csv)
        return printCsv(out, summaries);
      for (const Summary &summary : summaries) {
        out << (&summary == summaries.data() ? "" : "\n");
        if (options.format == Format::Markdown)
          printMarkdown(out, summary, options.style);
        else
          printText(out, summary, options.style, session.sources);
      }
    });
  // The process is about to end, and freeing a large model takes a tenth as long as analysing it.
  llvm::BuryPointer(std::move(document));
  return session.finish();
}

static size_t findSymbol(const Analysis &analysis, StringRef name) {
  SmallVector<StringRef> names;
  for (const Symbol &symbol : analysis.sizes.symbols())
    names.push_back(symbol.name);
  if (!llvm::is_contained(names, name))
    throw UsageError{fmt::format("`--solve` must be {}, not `{}`", alternatives(names), name)};
  return llvm::find(names, name) - names.begin();
}

static ExitStatus fit(Session &session) {
  const Options &options = session.options;
  std::unique_ptr<Document> document = session.load(options.inputs.front());
  session.analyze(*document);
  // The value that the search starts from may itself be too large for the model.
  auto isSolved = [&](const SettingFlag &flag) { return flag.name == options.solve; };
  if (document->analyses.empty() && document->diagnostics.has(Diag::RequireFailed) &&
      options.inputs.front() != "-" && document->workspace.program.findDim(options.solve) &&
      llvm::none_of(options.settings, isSolved)) {
    Options fromLeast = options;
    fromLeast.settings.push_back({"-D", options.solve, "1"});
    Session again(fromLeast);
    return fit(again);
  }
  dropVerdicts(*document);
  session.collect(*document);
  std::vector<Summary> summaries = summarize(*document, options.depth);
  const Program &program = document->workspace.program;
  bool doesAnyFit = false;
  for (Summary &summary : summaries) {
    if (!summary.fit)
      continue;
    const Settings &settings = summary.analysis.settings;
    size_t symbol = findSymbol(summary.analysis, options.solve);
    summary.solution = solve(program, summary.analysis, symbol);
    if (options.plansLayouts || (summary.solution->expected == 0 && settings.device &&
                                 !settings.parallel && settings.runtime->hasDeviceMemory()))
      summary.plan = planLayouts(program, summary.analysis, symbol, options.gpus);
    doesAnyFit |= options.plansLayouts && summary.plan ? !summary.plan->layouts.empty()
                                                       : summary.solution->expected > 0;
  }
  if (!summaries.empty() &&
      llvm::none_of(summaries, [](const Summary &each) { return each.fit.has_value(); }))
    throw UsageError{"`fit` needs something to fit in; give `--device NAME` or `--budget SIZE`"};
  if (!summaries.empty() || options.format == Format::Json)
    writeOutput(options.outputPath, [&](raw_ostream &out) {
      if (options.format == Format::Json)
        return printJson(out, session.diagnostics, summaries, session.sources, options.warnings);
      for (const Summary &summary : summaries) {
        out << (&summary == summaries.data() ? "" : "\n");
        printSolution(out, summary, options.style);
      }
    });
  return std::max(session.finish(), doesAnyFit ? Success : Findings);
}

static ExitStatus check(Session &session) {
  const Options &options = session.options;
  session.forEachInput([&](StringRef path) {
    std::unique_ptr<Document> document = session.load(path);
    session.analyze(*document, session.paths.size() > 1);
    if (options.verifies)
      session.verify(*document);
    else
      session.collect(*document);
    if (session.paths.size() == 1)
      llvm::BuryPointer(std::move(document));
  });
  if (options.format == Format::Json)
    printJson(llvm::outs(), session.diagnostics, {}, session.sources, options.warnings);
  return session.finish();
}

static ExitStatus dump(Session &session) {
  raw_ostream &out = llvm::outs();
  Pass after = session.options.after;
  std::unique_ptr<Document> document = session.load(session.options.inputs.front());
  if (after == Pass::Parse) {
    dumpSyntax(out, *document->workspace.mainUnit().syntax);
    document->diagnostics.removeIf([](const Diagnostic &each) {
      return each.id != Diag::Syntax && each.id != Diag::LimitExceeded;
    });
  } else if (after == Pass::Lower) {
    dumpProgram(out, document->workspace.program);
  } else {
    session.analyze(*document);
  }
  for (const std::unique_ptr<Analysis> &analysis : document->analyses) {
    out << "scenario " << analysis->settings.name << '\n';
    if (after == Pass::PropagateShapes || after == Pass::Autodiff)
      dumpGraph(out, analysis->module(),
                after == Pass::Autodiff ? analysis->worst().graph() : analysis->module().forward,
                session.sources);
    else
      dumpEvents(out, *analysis, after == Pass::AccountMemory ? &analysis->worst().memory : nullptr,
                 session.sources);
  }
  session.collect(*document);
  return session.finish();
}

static ExitStatus exportModel(Session &session) {
  std::unique_ptr<Document> document = session.load(session.options.inputs.front());
  session.analyze(*document);
  if (document->analyses.size() > 1)
    throw UsageError{"the file has several scenarios; choose one with `--scenario`"};
  dropVerdicts(*document);
  if (!document->analyses.empty())
    if (std::optional<std::string> module =
            exportToPyTorch(document->workspace, *document->analyses.front()))
      writeOutput(session.options.outputPath, [&](raw_ostream &out) { out << *module; });
  session.collect(*document);
  return session.finish();
}

static ExitStatus explain(const Options &options) {
  if (options.reference != Reference::None) {
    (options.reference == Reference::Layers ? printLayerReference
                                            : printDiagnosticReference)(llvm::outs());
  } else if (options.inputs.empty()) {
    printDiagnosticList(llvm::outs());
  } else if (StringRef topic = StringRef(options.inputs.front()).trim("[]");
             !printPage(llvm::outs(), topic)) {
    std::string nearest = nearestTopic(topic);
    throw UsageError{fmt::format("there is no page for `{}`; {}", topic,
                                 nearest.empty() ? "`willfit explain` lists the codes"
                                                 : fmt::format("did you mean `{}`?", nearest))};
  }
  return Success;
}

static ExitStatus runCommand(const Options &options) {
  bool isForbidden = !llvm::sys::Process::GetEnv("NO_COLOR").value_or("").empty() ||
                     llvm::sys::Process::GetEnv("TERM") == "dumb";
  llvm::outs().enable_colors(
      options.usesColour.value_or(!isForbidden && llvm::outs().is_displayed()));
  llvm::errs().enable_colors(
      options.usesColour.value_or(!isForbidden && llvm::errs().is_displayed()));
  if (!options.outputPath.empty() &&
      llvm::sys::fs::equivalent(options.outputPath, options.inputs.front()))
    throw UsageError{fmt::format("`-o {}` would overwrite the model", options.outputPath)};
  Session session(options);
  switch (options.command) {
  case Command::Report:
    return report(session);
  case Command::Check:
    return check(session);
  case Command::Fit:
    return fit(session);
  case Command::Sweep:
    return static_cast<ExitStatus>(runSweep(options));
  case Command::Devices:
    return static_cast<ExitStatus>(runDevices(options));
  case Command::Fmt:
    return runFormatter(session);
  case Command::Lsp:
    return static_cast<ExitStatus>(runLanguageServer(options));
  case Command::Import:
    return runImport(session);
  case Command::Timeline:
    return runTimeline(session);
  case Command::Diff:
    return runDiff(options);
  case Command::Dump:
    return dump(session);
  case Command::Export:
    return exportModel(session);
  default:
    return explain(options);
  }
}

/// A reader that has gone, as `head` does, is no failure; a full disk is.
static bool flushOutput() {
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  llvm::outs().clear_error();
  bool hasFailed = error && error != std::errc::broken_pipe;
  if (hasFailed)
    printError("cannot write to standard output: " + error.message());
  llvm::errs().flush();
  llvm::errs().clear_error();
  return !hasFailed;
}

static void reportingFailure(function_ref<void()> work) {
  try {
    work();
  } catch (const UsageError &error) {
    if (!error.message.empty())
      printError(error.message);
  } catch (const Failure &failure) {
    printError(failure.message);
  } catch (const std::bad_alloc &) {
    printError("out of memory");
  }
}

int runDriver(std::vector<const char *> arguments, StringRef version) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // `--help` and `--version` exit from inside LLVM. A handler runs before the streams made ahead of
  // it are destroyed, which is when LLVM would call their errors fatal.
  flushOutput();
  std::atexit([] {
    if (!flushOutput())
      std::_Exit(CannotRun);
  });
  // A bad flag is reported before `--color` is known.
  llvm::errs().enable_colors(false);
  ExitStatus status = CannotRun;
  reportingFailure([&] {
    const Options options = parseOptions(std::move(arguments), version);
    llvm::errs().SetBuffered();
    llvm::thread(std::optional(StackBytes), [&] {
      if (options.command != Command::Sweep && options.command != Command::Lsp)
        useOneLargeHeap();
      reportingFailure([&] { status = runCommand(options); });
    }).join();
  });
  return flushOutput() ? status : CannotRun;
}

} // namespace willfit
