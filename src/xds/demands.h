// On-demand xDS: the names that connections are waiting for.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/pinned.h"
#include "control/scheduler.h"
#include "xds/request.h"
#include "xds/response.h"

namespace culvert::xds {

// The server has this long to answer for a name, after which a new miss asks again.
inline constexpr Duration kDemandDeadline = std::chrono::seconds(5);

// We stay subscribed only to names that we hold. istiod ignores a repeated subscription, and does
// not tell a subscriber to an address when a new pod takes it: so a miss must be able to ask anew.
class Demands : Pinned {
 public:
  using Done = std::move_only_function<void()>;
  using Send = std::move_only_function<void(const Request&)>;

  Demands(control::Scheduler& scheduler, Send send)
      : scheduler_(scheduler), send_(std::move(send)) {}

  void Add(const std::string& name, Done done);
  // Makes a stream's first request ask for what is outstanding, in place of everything.
  void Narrow(Request& first) const;

  // Call these while a response is being applied.
  void OnResource(const Resource& resource, bool held);
  void OnRemoval(std::string_view name, bool was_held);
  // Call this once the response has been published.
  void OnPublished();

 private:
  struct Waiting {
    std::vector<Done> waiters;
    std::unique_ptr<control::Pending> deadline;
  };

  // Returns whether anyone was waiting.
  bool Answer(std::string_view name, bool usable);
  void Expire(const std::string& name);

  control::Scheduler& scheduler_;
  Send send_;
  std::map<std::string, Waiting, std::less<>> waiting_;
  std::vector<Done> answered_;
  Request changes_;
};

}  // namespace culvert::xds
