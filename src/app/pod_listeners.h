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

// The workers accept on duplicates of the descriptors. This object keeps the originals, to lend
// them to a successor and to steer new connections away from them.
class PodListeners : Pinned {
 public:
  explicit PodListeners(proxy::Workers& workers) : workers_(workers) {}
  ~PodListeners() { Close(); }

  // Adds the pod to the workers. While we stand by, they do not accept on listeners that are
  // `inherited`: the process that lent them does.
  [[nodiscard]] Result<> Add(const inpod::PodPtr& pod, inpod::Listeners listeners, bool inherited);
  void Remove(const std::string& uid) { entries_.erase(uid); }
  void StopStandingBy();
  // Returns the pod's listeners, or none if it is unknown or closing has begun.
  [[nodiscard]] std::vector<int> Of(const std::string& uid) const;
  void NoteLent(const std::string& uid);

  // Stops accepting on the pod's listeners, which the successor now accepts on.
  void Yield(const std::string& uid);
  // Steers new connections away from the remaining listeners, except those of `except_uid`, and
  // returns whether there were any. `spare_lent` also spares those that were lent or borrowed: if
  // we were killed while steering, the other process would never get a connection on them again.
  bool SteerAway(const std::string& except_uid, bool spare_lent);
  // Closes the listeners. The workers must have closed their duplicates first.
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
