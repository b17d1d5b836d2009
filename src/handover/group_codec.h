// Converts connection groups to and from their protobuf form, Parcel. Only this folder uses it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/shared_bytes.h"
#include "base/time.h"
#include "base/unique_fd.h"
#include "handover.pb.h"
#include "proxy/shared/connection_group.h"

namespace culvert::handover {

// The descriptors that travel beside a message, and the first fault that reading it has met.
class AttachedFds {
 public:
  explicit AttachedFds(std::vector<UniqueFd>& descriptors) : descriptors_(&descriptors) {}

  [[nodiscard]] std::uint32_t Put(UniqueFd fd) {
    descriptors_->push_back(std::move(fd));
    return static_cast<std::uint32_t>(descriptors_->size() - 1);
  }
  [[nodiscard]] UniqueFd Take(std::uint32_t index) {
    if (index < descriptors_->size() && (*descriptors_)[index]) {
      return std::move((*descriptors_)[index]);
    }
    NoteFault("a descriptor is missing, or is named twice");
    return {};
  }

  void NoteFault(std::string_view fault) {
    if (!fault_) fault_ = Error{std::string(fault)};
  }
  [[nodiscard]] const std::optional<Error>& fault() const { return fault_; }

 private:
  std::vector<UniqueFd>* descriptors_;
  std::optional<Error> fault_;
};

[[nodiscard]] std::uint64_t ToNanoseconds(Duration duration);
// Clamps the duration to a few decades, so that sums cannot overflow.
[[nodiscard]] Duration FromNanoseconds(std::uint64_t count);

// Returns a serialised Parcel.
[[nodiscard]] SharedBytes WriteGroup(proxy::ConnectionGroup group, AttachedFds& fds);
// It empties the larger fields of `in`. The result is of use only if `fds` has no fault.
[[nodiscard]] proxy::ConnectionGroup ReadGroup(wire::Parcel& in, AttachedFds& fds);
void WipeSecrets(wire::Parcel& group);

}  // namespace culvert::handover
