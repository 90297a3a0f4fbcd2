// Batched GEMM by cuBLASLt.

#include <cublasLt.h>

#include <algorithm>

#include "base/error.h"
#include "cuda/kernels.h"
#include "cuda/map_launch.h"
#include "cuda/padding.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail_device("cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

cudaDataType library_type(DType type) {
  return type == DType::f16    ? CUDA_R_16F
         : type == DType::bf16 ? CUDA_R_16BF
         : type == DType::f64  ? CUDA_R_64F
                               : CUDA_R_32F;
}

/// Of a call whose operands are not empty.
int64_t matrix_count(const Call& call) {
  const int64_t k = call.attributes().flag("transpose_a") ? call.in[0][0] : call.in[0].back();
  return element_count(call.in[1]) / (k * call.out[0].back());
}

/// The sizes of a product of two matrices, as they are stored.
struct Matrices {
  explicit Matrices(const Call& call) : a(of(call.in[0])), b(of(call.in[1])), result(of(call.out[0])) {}
  static Padding::Size of(const Extents& sizes) { return {element_count(sizes) / sizes.back(), sizes.back()}; }

  Padding::Size a, b, result;
};

/// The library's fast kernels in half precision want rows in runs of so many elements. The others take several times
/// as long as padded copies do.
constexpr int64_t kRun = 8;

bool repays_padding(const Call& call) {
  if (call.node->is(op::dense) || !is_half(call.input_type(0)) || matrix_count(call) != 1) return false;
  const auto [a, b, result] = Matrices(call);
  const int64_t depth = call.attributes().flag("transpose_a") ? a.rows : a.columns;
  constexpr int64_t kFewestProducts = 50'000'000;
  constexpr int64_t kNarrowest = 64;
  return (a.columns | b.columns | result.columns) % kRun != 0 &&
         std::min({result.rows, result.columns, depth}) >= kNarrowest &&
         result.rows * result.columns >= kFewestProducts / depth &&
         std::max(a.rows * a.columns, b.rows * b.columns) < INT32_MAX;
}

/// result [batch, m, n] = a [batch, m, k] * b [batch, k, n]. cuBLASLt is column-major, so it gets b first.
class Product {
 public:
  /// With a bias, which has the type of the result, the layer's whole epilogue is applied too.
  Product(const Gpu& gpu, const Call& call, const void* bias)
      : is_double_(call.output_type() == DType::f64),
        has_bias_(bias != nullptr),
        adds_residual_(bias != nullptr && call.in.size() > kResidual) {
    const bool transposes_a = call.attributes().flag("transpose_a");
    const bool transposes_b = call.attributes().flag("transpose_b");
    const int64_t k = transposes_a ? call.in[0][0] : call.in[0].back();
    const int64_t n = call.out[0].back();
    const auto batch = static_cast<int32_t>(matrix_count(call));
    const int64_t m = element_count(call.out[0]) / (batch * n);
    check_fits_in_32_bits(std::max({m, n, k}), "rows or columns");
    // CUBLAS_COMPUTE_32F never rounds its operands to TF32.
    const cublasComputeType_t single = gpu.uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check_cublas(cublasLtMatmulDescInit(&operation_, is_double_ ? CUBLAS_COMPUTE_64F : single,
                                        is_double_ ? CUDA_R_64F : CUDA_R_32F));
    for (const auto& [attribute, transposes] :
         {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, transposes_b), std::pair(CUBLASLT_MATMUL_DESC_TRANSB, transposes_a)}) {
      const cublasOperation_t reading = transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
      check_cublas(cublasLtMatmulDescSetAttribute(&operation_, attribute, &reading, sizeof reading));
    }
    if (bias != nullptr) {
      const cublasLtEpilogue_t epilogue =
          activation_of(*call.node) ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
      check_cublas(
          cublasLtMatmulDescSetAttribute(&operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
      check_cublas(cublasLtMatmulDescSetAttribute(&operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                  static_cast<const void*>(&bias), sizeof bias));
    }

    check_cublas(cublasLtMatmulPreferenceInit(&preference_));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{8} << 20U);
    // Partial sums stay in the type of the arithmetic.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    describe(b_, call.input_type(1), batch, transposes_b ? n : k, transposes_b ? k : n,
             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    describe(a_, call.input_type(0), batch, transposes_a ? k : m, transposes_a ? m : k,
             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
    describe(result_, call.output_type(), batch, m, n, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  }

  /// False if the library has no kernel for this.
  bool choose(CudaStream& stream) {
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(stream.cublas(), &operation_, &b_, &a_, &result_,
                                                                 &result_, &preference_, 1, &choice_, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status);
    return found > 0;
  }

  Launch launch(CudaStream& stream) const {
    return {[&stream, product = *this](const Buffers& buffers) mutable {
              product.is_double_ ? product.run<double>(stream, buffers) : product.run<float>(stream, buffers);
            },
            choice_.workspaceSize, !has_bias_};
  }

  std::array<uint64_t, 8> algorithm() const { return std::to_array(choice_.algo.data); }

 private:
  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(&preference_, attribute, &value, sizeof value));
  }

  void describe(cublasLtMatrixLayoutOpaque_t& layout, DType type, int32_t batch, int64_t rows, int64_t columns,
                cublasLtMatmulPreferenceAttributes_t alignment) {
    const int64_t stride = rows * columns;
    check_cublas(cublasLtMatrixLayoutInit(&layout, library_type(type), columns, rows, columns));
    check_cublas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
    check_cublas(
        cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
    // In a loop, an operand may begin at any row.
    const uint64_t row_bytes = columns * size_of(type);
    prefer(alignment, static_cast<uint32_t>(std::min<uint64_t>(row_bytes & -row_bytes, 256)));
  }

  template <class Real>
  void run(CudaStream& stream, const Buffers& buffers) {
    const Real one = 1;
    const Real kept = adds_residual_ ? 1 : 0;
    check_cublas(cublasLtMatmul(stream.cublas(), &operation_, &one, buffers.in(1), &b_, buffers.in(0), &a_, &kept,
                                adds_residual_ ? buffers.in(kResidual) : buffers.out(), &result_, buffers.out(),
                                &result_, &choice_.algo, buffers.scratch, choice_.workspaceSize, stream.handle()));
  }

  bool is_double_;
  bool has_bias_;
  bool adds_residual_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatmulPreferenceOpaque_t preference_{};
  cublasLtMatrixLayoutOpaque_t a_{}, b_{}, result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const Gpu& gpu, const Node& node) : gpu_(gpu) {
    const DType type = node.types()[0].dtype;
    const bool fuses = node.is(op::dense) && node.input(kBias).is(op::constant) &&
                       activation_of(node).value_or(Fn::relu) == Fn::relu &&
                       (node.inputs().size() <= kResidual || node.input(kResidual).dtype() == type);
    if (fuses) bias_ = gpu.upload(constant_of(node.input(kBias))->converted(type));
  }

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    if (element_count(call.in[0]) == 0) return {};
    if (matrix_count(call) > kMostMatrices) return bind_in_parts(call, stream);
    if (repays_padding(call)) return bind_padded(call, stream);
    if (bias_) {
      if (Product fused(gpu_, call, bias_.get()); fused.choose(stream)) return fused.launch(stream);
    }
    Product plain(gpu_, call, nullptr);
    if (!plain.choose(stream))
      refuse("cuBLASLt has no kernel for {} times {} in {}", to_string(call.in[0]), to_string(call.in[1]),
             name_of(call.input_type(0)));
    return call.node->is(op::dense) ? with_epilogue(gpu_, stream, call, plain.launch(stream)) : plain.launch(stream);
  }

  /// The library loads a kernel's code when it first runs, so each new algorithm is run once, on any numbers.
  bool foresee(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    constexpr int64_t kMostElements = 1 << 25;
    const int64_t largest =
        std::max({element_count(call.in[0]), element_count(call.in[1]), element_count(call.out[0])});
    if (element_count(call.in[0]) == 0 || largest > kMostElements || matrix_count(call) > kMostMatrices) return true;
    bind(call, stream);
    Product product(gpu_, call, bias_.get());
    if (!product.choose(stream) || !stream.loaded_algorithms.insert(product.algorithm()).second) return true;
    const auto bytes =
        static_cast<size_t>(round_up(largest * static_cast<int64_t>(size_of(computed_as(call.output_type()))), 256));
    const Launch trial = product.launch(stream);
    const std::shared_ptr<std::byte> memory = gpu_.allocate(2 * bytes + trial.scratch_bytes);
    std::vector<void*> pointers(call.in.size(), memory.get());
    pointers.push_back(memory.get() + bytes);
    trial.run({pointers.data(), call.in.size(), memory.get() + 2 * bytes});
    stream.synchronize();
    return true;
  }

 private:
  /// Many of the library's kernels take no more than a grid has planes. This many keep each part aligned.
  static constexpr int64_t kMostMatrices = 63 << 10;

  Launch bind_padded(const Call& call, CudaStream& stream) const {
    const Matrices given(call);
    const auto aligned = [](Padding::Size size) {
      return Padding::Size{round_up(size.rows, kRun), round_up(size.columns, kRun)};
    };
    const Padding::Size a = aligned(given.a);
    const Padding::Size b = aligned(given.b);
    const Padding::Size result = aligned(given.result);
    Call padded = call;
    padded.in = {{a.rows, a.columns}, {b.rows, b.columns}};
    padded.out = {{result.rows, result.columns}};
    const Launch product = bind(padded, stream);

    const Padding pad_a(gpu_, given.a, a);
    const Padding pad_b(gpu_, given.b, b);
    const DType type = call.output_type();
    const bool fits = element_count(padded.out[0]) == element_count(call.out[0]);
    const size_t result_bytes = fits ? 0 : round_up(element_count(padded.out[0]) * size_of(type), 256);
    const StridedMap corner(Expression::copy(computed_as(type)), {given.result.rows, given.result.columns},
                            {{0, type, 0, {result.columns, 1}}}, {{1, type, 0, {given.result.columns, 1}}});
    const Launch trim = fits ? Launch{} : map_launch(gpu_, stream, *call.node, {corner});
    return {[=, &stream](const Buffers& buffers) {
              auto* next = static_cast<std::byte*>(buffers.scratch);
              const auto take = [&](size_t bytes) { return std::exchange(next, next + bytes); };
              const std::array<void*, 4> pointers{pad_a(stream, buffers.pointers[0], take(pad_a.bytes())),
                                                  pad_b(stream, buffers.pointers[1], take(pad_b.bytes())),
                                                  fits ? buffers.out() : take(result_bytes), buffers.out()};
              product.run({pointers.data(), 2, next});
              if (!fits) trim.run({&pointers[2], 1});
            },
            pad_a.bytes() + pad_b.bytes() + result_bytes + product.scratch_bytes};
  }

  Launch bind_in_parts(const Call& call, Stream& stream) const {
    const int64_t count = matrix_count(call);
    const int64_t k = call.in[0].back();
    const int64_t n = call.out[0].back();
    const int64_t m = element_count(call.out[0]) / (count * n);
    const auto bind_part = [&](int64_t matrices) {
      Call part = call;
      part.in = {{matrices, m, k}, {matrices, k, n}};
      part.out = {{matrices, m, n}};
      return bind(part, stream);
    };
    const Launch whole = bind_part(kMostMatrices);
    const Launch last = bind_part((count - 1) % kMostMatrices + 1);
    const std::array<size_t, 3> bytes{m * k * size_of(call.input_type(0)), k * n * size_of(call.input_type(1)),
                                      m * n * size_of(call.output_type())};
    return {[=](const Buffers& buffers) {
              for (int64_t first = 0; first < count; first += kMostMatrices) {
                std::array<void*, 3> pointers{};
                for (size_t i = 0; i < pointers.size(); ++i)
                  pointers[i] = static_cast<std::byte*>(buffers.pointers[i]) + first * bytes[i];
                (first + kMostMatrices < count ? whole : last).run({pointers.data(), 2, buffers.scratch});
              }
            },
            std::max(whole.scratch_bytes, last.scratch_bytes)};
  }

  const Gpu& gpu_;
  std::shared_ptr<std::byte> bias_;
};

}  // namespace

bool accepts_matmul(const Node& node) {
  return (node.is(op::dense) || node.is(op::matmul) || node.is(op::gemm)) && is_real(node.types()[0].dtype);
}

std::unique_ptr<Kernel> compile_matmul(const Gpu& gpu, const Node& node) {
  return std::make_unique<MatMulKernel>(gpu, node);
}

}  // namespace cntk::cuda
