#include "Server/Scheduler.h"

#include "Support/MemoryLimit.h"
#include "Support/Resources.h"

namespace willfit::server {

/// A stale analysis stops only while it evaluates the model, and the next must not wait for one
/// that has got past that.
static constexpr size_t WorkerCount = 2;
static constexpr std::chrono::milliseconds BriefWait(50);

std::optional<std::string> attempt(function_ref<void()> work) {
  try {
    work();
    return std::nullopt;
  } catch (const Refusal &refusal) {
    return refusal.message;
  } catch (const Failure &failure) {
    return failure.message;
  } catch (const std::bad_alloc &) {
    return outOfMemoryMessage();
  } catch (const std::exception &error) {
    return fmt::format("internal error: {}", error.what());
  } catch (...) {
    return "internal error";
  }
}

Scheduler::Scheduler(Documents &documents, Hooks hooks, bool isConcurrent)
    : documents(documents), hooks(std::move(hooks)) {
  auto runWorkers = [this] {
    attempt([this] { runOnLargeStacks(WorkerCount, [this] { work(); }); });
    std::scoped_lock lock(this->documents.mutex);
    workers = Workers::None;
    changed.notify_all();
  };
  std::unique_lock lock(documents.mutex);
  if (!isConcurrent || memoryLimit() || attempt([&] { starter = std::thread(runWorkers); }))
    return;
  workers = Workers::Starting;
  changed.wait(lock, [this] { return workers != Workers::Starting; });
}

Scheduler::~Scheduler() {
  if (!starter.joinable())
    return;
  {
    std::scoped_lock lock(documents.mutex);
    workers = Workers::Stopping;
  }
  changed.notify_all();
  starter.join();
}

void Scheduler::work() {
  std::unique_lock lock(documents.mutex);
  if (workers == Workers::Starting)
    workers = Workers::Running;
  changed.notify_all();
  while (workers == Workers::Running) {
    Document *document = documents.nextDue();
    if (!document) {
      changed.wait(lock);
      continue;
    }
    attempt([&] {
      analyse(*document);
      answerWaiting();
    });
    changed.notify_all();
  }
}

void Scheduler::analyse(Document &document) {
  std::shared_ptr<Reading> reading = document.reading;
  document.progress = Progress::Running;
  auto start = std::chrono::steady_clock::now();
  std::unique_ptr<Snapshot> snapshot;
  std::optional<std::string> failure = attempt([&] {
    if (document.kind() != FileKind::Other)
      snapshot = documents.analyseUnlocked(document);
  });
  // The document may even be closed.
  if (reading->isStale)
    return;
  document.snapshot = std::move(snapshot);
  document.progress = Progress::Done;
  document.isSlow = std::chrono::steady_clock::now() - start > BriefWait;
  hooks.publish(document, std::move(failure));
}

void Scheduler::answerWaiting() {
  while (!waiting.empty()) {
    hooks.beforeAnswer();
    if (!documents.areAnalysed())
      return;
    WaitingRequest request = std::move(waiting.front());
    waiting.pop_front();
    request.reply(request.compute());
  }
}

void Scheduler::advance() {
  answerWaiting();
  changed.notify_all();
  while (Document *document = workers == Workers::None ? documents.nextDue() : nullptr) {
    analyse(*document);
    answerWaiting();
  }
}

void Scheduler::enqueue(WaitingRequest request) {
  waiting.push_back(std::move(request));
  advance();
}

void Scheduler::drop(function_ref<bool(const WaitingRequest &)> isChosen, llvm::lsp::ErrorCode code,
                     StringRef why) {
  for (WaitingRequest &request : std::exchange(waiting, {}))
    if (isChosen(request))
      request.reply(llvm::make_error<llvm::lsp::LSPError>(why.str(), code));
    else
      waiting.push_back(std::move(request));
}

void Scheduler::awaitBriefly(const Document &document) {
  advance();
  if (!document.isSlow)
    changed.wait_for(documents.mutex, BriefWait,
                     [&] { return document.progress == Progress::Done; });
}

void Scheduler::drain() {
  advance();
  changed.wait(documents.mutex, [this] { return documents.areAnalysed(); });
}

} // namespace willfit::server
