// Runs a kernel while other Python threads go on.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

namespace facedet {

// At exit, Python before 3.14 unwinds a daemon thread that asks for the GIL. Through the destructor
// of py::gil_scoped_release that aborts the process. This parks the thread instead, as 3.14 does.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;

  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

template <class Kernel, class... Arguments>
auto without_gil(Kernel kernel, const Arguments&... arguments) {
  ReleasedGil released;
  return kernel(arguments...);
}

}  // namespace facedet
