// What a new flow may have to wait for: its pod's record, and the pod's certificate.
#pragma once

#include <utility>
#include <variant>

#include "base/failure.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/waiter.h"

namespace culvert::proxy {

// The waiter will be woken, and its owner should then ask again.
struct Pending {};

// Holds the value that was asked for, or says that it is pending, or that the wait has failed.
template <typename T>
class Awaited {
 public:
  // NOLINTBEGIN(*-explicit-*): a function returns whichever of the three it has.
  Awaited(T value) : outcome_(std::move(value)) {}
  Awaited(Pending pending) : outcome_(pending) {}
  Awaited(Failure failure) : outcome_(std::move(failure)) {}
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] bool pending() const { return std::holds_alternative<Pending>(outcome_); }
  [[nodiscard]] bool failed() const { return std::holds_alternative<Failure>(outcome_); }
  [[nodiscard]] const Failure& failure() const { return std::get<Failure>(outcome_); }
  [[nodiscard]] const T& value() const { return std::get<T>(outcome_); }

 private:
  std::variant<T, Pending, Failure> outcome_;
};

// The record is valid until the worker takes another snapshot.
[[nodiscard]] Awaited<const mesh::Workload*> AwaitRecord(const ServedPod& pod, Waiter& waiter);
[[nodiscard]] Awaited<CredentialsPtr> AwaitCredentials(const ServedPod& pod,
                                                       const mesh::Workload& record,
                                                       Waiter& waiter);

}  // namespace culvert::proxy
