// Long work, cut into short steps that other work can run between.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

namespace culvert::admin {

// Steps run in the order they were added. Those that a step adds run straight after it, as the
// statements of a function would.
class StepQueue {
 public:
  using Step = std::move_only_function<void()>;

  void Then(Step step) { added_.push_back(std::move(step)); }

  // Visits each item in a step of its own.
  template <typename Item, typename Visitor>
  void Each(std::vector<Item> items, Visitor visit) {
    const auto held = std::make_shared<const std::vector<Item>>(std::move(items));
    Repeat(held->size(), [held, visit = std::move(visit)](std::size_t i) { visit((*held)[i]); });
  }

  // Visits them in the order of `key_of`. It uses a heap sort, which has no long step.
  template <typename Item, typename KeyOf, typename Visitor>
  void EachSorted(std::vector<Item> items, KeyOf key_of, Visitor visit) {
    const auto heap = std::make_shared<std::vector<Item>>(std::move(items));
    Repeat(heap->size(), [heap, key_of](std::size_t i) {
      const auto end = heap->begin() + static_cast<std::ptrdiff_t>(i) + 1;
      std::ranges::push_heap(heap->begin(), end, std::ranges::greater(), key_of);
    });
    Repeat(heap->size(), [heap, key_of, visit](std::size_t /*index*/) {
      std::ranges::pop_heap(*heap, std::ranges::greater(), key_of);
      visit(heap->back());
      heap->pop_back();
    });
  }

  // Runs one step, and returns false if there was none.
  bool Advance() {
    std::move(added_.rbegin(), added_.rend(), std::back_inserter(stack_));
    added_.clear();
    if (stack_.empty()) return false;
    Step step = std::move(stack_.back());
    stack_.pop_back();
    step();
    return true;
  }

 private:
  using Body = std::function<void(std::size_t)>;

  void Repeat(std::size_t count, Body body, std::size_t index = 0) {
    if (index == count) return;
    Then([this, count, index, body = std::move(body)]() mutable {
      body(index);
      Repeat(count, std::move(body), index + 1);
    });
  }

  std::vector<Step> stack_;  // The next step is last.
  std::vector<Step> added_;
};

}  // namespace culvert::admin
