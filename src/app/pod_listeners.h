// Every served pod's listeners, from their binding to their closing.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "inpod/listeners.h"
#include "proxy/workers.h"

namespace culvert::app {

// A worker accepts on second descriptors. Ours are for lending, and for steering.
class PodListeners : Pinned {
 public:
  explicit PodListeners(proxy::Workers& workers) : workers_(workers) {}
  ~PodListeners() { Close(); }

  // Adds the pod to the workers. While we stand by, they do not accept on listeners that are
  // `inherited`: the process that lent them does.
  [[nodiscard]] Result<> Add(const inpod::PodPtr& pod, inpod::Listeners listeners, bool inherited);
  void Remove(const std::string& uid) { entries_.erase(uid); }
  void StopStandingBy();
  // Empty for a pod that is unknown, and once we have begun to close.
  [[nodiscard]] std::vector<int> Of(const std::string& uid) const;
  void NoteLent(const std::string& uid);

  // Leaves them to the other process that accepts on them.
  void Yield(const std::string& uid);
  // Of those that are left, except the pod's that is named. With `spare_lent`, not of any that
  // were lent or borrowed either: if we were killed, their other holder would stay deaf. Whether
  // there were any.
  bool SteerAway(const std::string& except_uid, bool spare_lent);
  // After the workers have closed theirs.
  void Close();

 private:
  struct Entry {
    inpod::PodPtr pod;
    inpod::Listeners ours;
    std::optional<inpod::Listeners> withheld;
    bool lent = false;
    bool steered = false;
  };

  proxy::Workers& workers_;
  std::map<std::string, Entry> entries_;
  bool standing_by_ = true;
  bool closing_ = false;
};

}  // namespace culvert::app
