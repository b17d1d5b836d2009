// Work that is deferred until the end of the turn, so that many events share one send and no
// callback runs inside another.
#pragma once

#include "io/list.h"

namespace culvert::io {

// Destroying a task cancels it; a task may destroy itself while it runs.
class Task : public ListHook<Task> {
 public:
  virtual void RunTask() = 0;

 protected:
  Task() = default;
  virtual ~Task() = default;
};

}  // namespace culvert::io
