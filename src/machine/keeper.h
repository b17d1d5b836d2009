// Watches a machine's redirection for as long as the proxy runs, and puts back what goes missing.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "machine/plan.h"
#include "machine/report.h"

namespace culvert::machine {

// It has a thread of its own, because it waits for nft, ip and tc. It does nothing while no
// redirection is installed. Any thread may call it.
class Keeper : Pinned {
 public:
  // Returns once the rules have been checked for the first time.
  [[nodiscard]] static Result<std::unique_ptr<Keeper>> Start(std::optional<ProxyPart> proxy);
  // Checks them once more, so that DNS passes again if the proxy's listeners have closed.
  ~Keeper();

  // Keeps the rules fit for `proxy`. With nullopt that is left to a predecessor or a successor.
  void Describe(std::optional<ProxyPart> proxy);
  // Tells whether the rules have caught up with the description, or none are installed.
  [[nodiscard]] bool up_to_date() const;
  [[nodiscard]] Report report() const;

 private:
  Keeper(UniqueFd wake, std::optional<ProxyPart> proxy);

  void Watch(const std::stop_token& stop);
  // Returns whether all is well.
  bool Check();
  void Wake() const;

  UniqueFd wake_;
  std::vector<UniqueFd> events_;
  std::vector<std::string> warned_;

  mutable std::mutex mutex_;
  std::optional<ProxyPart> proxy_;
  bool described_ = false;  // The rules have had `proxy_`.
  Report report_;

  std::jthread thread_;
};

}  // namespace culvert::machine
