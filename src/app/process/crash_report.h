// The report that the process prints when it crashes.
#pragma once

namespace culvert::app {

// From now on a fatal signal prints its name, the build id and the faulting thread's backtrace on
// standard error, and then ends the process. A signal that a sanitizer handles is left to it.
void ReportCrashes();

}  // namespace culvert::app
