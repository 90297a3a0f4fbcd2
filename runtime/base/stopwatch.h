#pragma once

namespace cntk {

class Stopwatch {
 public:
  double seconds() const { return now() - start_; }
  double milliseconds() const { return seconds() * 1000; }

 private:
  static double now();
  double start_ = now();
};

}  // namespace cntk
