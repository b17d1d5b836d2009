// A pointer that turns null when its target goes, at the cost of one word in the target.
#pragma once

#include "base/check.h"
#include "base/pinned.h"

namespace culvert::io {

// An object can have one tracker at a time. Both belong to one thread.
class Trackable {
 public:
  Trackable(const Trackable&) = delete;
  Trackable(Trackable&&) = delete;
  Trackable& operator=(const Trackable&) = delete;
  Trackable& operator=(Trackable&&) = delete;

  [[nodiscard]] bool tracked() const { return slot_ != nullptr; }

 protected:
  Trackable() = default;
  ~Trackable() {
    if (slot_ != nullptr) *slot_ = nullptr;
  }

 private:
  template <typename T>
  friend class Tracker;

  Trackable** slot_ = nullptr;
};

template <typename T>
class Tracker : Pinned {
 public:
  // `target` may be null.
  explicit Tracker(T* target) : target_(target) {
    if (target_ == nullptr) return;
    CULVERT_CHECK(!target_->tracked());
    target_->slot_ = &target_;
  }
  ~Tracker() {
    if (target_ != nullptr) target_->slot_ = nullptr;
  }

  [[nodiscard]] T* get() const { return static_cast<T*>(target_); }

 private:
  Trackable* target_;
};

}  // namespace culvert::io
