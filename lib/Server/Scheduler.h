// Analyses changed documents on threads of its own, and keeps the requests that wait for them.
//
// One mutex guards the documents, the output, the parser and all that is here. It is let go only
// to read a message, to wait, and to run the model of a snapshot that no other thread can see yet.
#pragma once

#include "Server/Documents.h"

#include <llvm/Support/LSP/Transport.h>

#include <condition_variable>
#include <thread>

namespace willfit::server {

/// Why `work` failed, if it did. Nothing that a message sets off may end the server.
std::optional<std::string> attempt(function_ref<void()> work);

struct WaitingRequest {
  llvm::json::Value id;
  /// The document that its positions are in.
  std::string path;
  std::function<llvm::Expected<llvm::json::Value>()> compute;
  llvm::lsp::Callback<llvm::json::Value> reply;
};

/// The caller holds the mutex, except to make and destroy this.
class Scheduler {
public:
  struct Hooks {
    /// An analysis that is still current has ended, with a snapshot or a reason for none.
    std::function<void(Document &, std::optional<std::string> failure)> publish;
    /// The last chance to make documents due before a request is answered.
    std::function<void()> beforeAnswer;
  };

  /// `advance` does all the work itself without `isConcurrent`, under `ulimit -v` or `-d`, which a
  /// thread's stack and heap would use up, and if no thread can start.
  Scheduler(Documents &documents, Hooks hooks, bool isConcurrent);
  ~Scheduler();

  /// Starts what is due, and answers the waiting requests if nothing is.
  void advance();
  /// It is answered after the diagnostics of every edit before it.
  void enqueue(WaitingRequest request);
  /// Answers the chosen requests with an error instead.
  void drop(function_ref<bool(const WaitingRequest &)> isChosen, llvm::lsp::ErrorCode code,
            StringRef why);
  /// Waits for a document's analysis if it is a matter of a moment.
  void awaitBriefly(const Document &document);
  /// Waits until all is published and answered.
  void drain();

private:
  void work();
  void analyse(Document &document);
  void answerWaiting();

  Documents &documents;
  Hooks hooks;
  std::deque<WaitingRequest> waiting;
  std::condition_variable_any changed;
  enum class Workers : uint8_t { None, Starting, Running, Stopping } workers = Workers::None;
  std::thread starter;
};

} // namespace willfit::server
