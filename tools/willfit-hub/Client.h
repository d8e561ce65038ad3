// HTTP to the Hub's endpoint, over one connection.
#pragma once

#include "Hub/Environment.h"

#include <llvm/ADT/StringMap.h>

#include <curl/curl.h>

namespace willfit::hub {

/// The message completes "cannot read NAME from the Hub: ".
struct FetchError {
  std::string message;
};

struct Range {
  size_t begin = 0;
  size_t end = 0;
};

struct Response {
  long status = 0;
  /// Who gave the status: the endpoint's origin, or one that it redirected to.
  std::string origin;
  bool isFromEndpoint = true;
  /// By their names in lower case.
  llvm::StringMap<std::string> headers;
  /// What the endpoint said the revision stands for. It may be empty.
  std::string commit;
  std::string body;
  size_t mostBytes = 0;
  /// The body passed `mostBytes`, and is cut short there.
  bool isTooLarge = false;
};

class Client {
public:
  /// Throws FetchError, as `get` does when no response comes.
  explicit Client(const Token &token);
  /// Follows redirects. The token goes only to the endpoint's scheme, host and port.
  /// With a range, no more than `range->end` bytes are taken, whatever the server sends.
  Response get(StringRef path, std::optional<Range> range = {});

private:
  Response request(const std::string &url, const std::string &origin, size_t mostBytes);

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> authorization{nullptr,
                                                                            curl_slist_free_all};
  std::string endpointOrigin;
  long patienceSeconds = 10;
};

} // namespace willfit::hub
