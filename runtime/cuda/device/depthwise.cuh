// A convolution in which each channel has a filter of its own. `Window` has the sizes that are fixed.
// The generated code before this defines activate().

/// A thread takes `Run` channels of `Pixels` neighbours.
template <class Window, int Run, int Pixels, class T, class Real>
CNTK_FN void depthwise(const DepthwiseArguments<T, Real>& image) {
  const int64 item = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item >= image.items) return;
  const int channel = item % (Window::kChannels / Run) * Run;
  const unsigned place = item / (Window::kChannels / Run);
  const unsigned across = (image.result_width + Pixels - 1) / Pixels;
  const int column = place % across * Pixels;
  const unsigned line = place / across;
  const int row = line % image.result_height;
  const int64 sample = line / image.result_height;
  const auto run_at = [&](const T* base, int64 pixel) {
    return *reinterpret_cast<const Pack<T, Run>*>(base + pixel * Window::kChannels + channel);
  };

  Real sums[Pixels][Run] = {};
#pragma unroll
  for (int i = 0; i < Window::kHeight; ++i) {
    const int y = row * Window::kRowStride + i * Window::kRowDilation - image.top;
    if (y < 0 || y >= image.height) continue;
#pragma unroll 7
    for (int j = 0; j < Window::kWidth; ++j) {
      const auto factors = run_at(image.weights, i * Window::kWidth + j);
#pragma unroll
      for (int p = 0; p < Pixels; ++p) {
        const int at = (column + p) * Window::kColumnStride + j * Window::kColumnDilation - image.left;
        const auto values = at >= 0 && at < image.width
                                ? run_at(image.x, (sample * image.height + y) * image.width + at)
                                : Pack<T, Run>{};
#pragma unroll
        for (int k = 0; k < Run; ++k) sums[p][k] += widen(values.at[k]) * widen(factors.at[k]);
      }
    }
  }

#pragma unroll
  for (int p = 0; p < Pixels; ++p) {
    if (column + p >= image.result_width) break;
    const int64 pixel = int64(line) * image.result_width + column + p;
    auto results = image.residual != nullptr ? run_at(image.residual, pixel) : Pack<T, Run>{};
#pragma unroll
    for (int k = 0; k < Run; ++k)
      store(&results.at[k], activate(sums[p][k] + image.bias[channel + k] + widen(results.at[k])));
    *reinterpret_cast<Pack<T, Run>*>(image.out + pixel * Window::kChannels + channel) = results;
  }
}
