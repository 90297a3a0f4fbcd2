// Copies and converts many matrices of reals, with as many blocks for each.
CNTK_FN float element_at(const void* elements, int type, int64 place) {
  if (elements == nullptr) return 0;
  if (type == MatrixCopies::kFloat16) return widen(static_cast<const float16*>(elements)[place]);
  if (type == MatrixCopies::kBfloat16) return widen(static_cast<const bfloat16*>(elements)[place]);
  return static_cast<const float*>(elements)[place];
}

extern "C" __global__ void run(const __grid_constant__ MatrixCopies copies) {
  await_turn();
  const MatrixCopies::Piece piece = copies.pieces[blockIdx.x / copies.blocks_each];
  const int64 first = int64(blockIdx.x % copies.blocks_each) * blockDim.x + threadIdx.x;
  for (int64 i = first; i < piece.rows * piece.columns; i += int64(copies.blocks_each) * blockDim.x) {
    const int64 row = i / piece.columns, column = i - row * piece.columns;
    const float value = element_at(piece.from, piece.from_type, row * piece.from_stride + column);
    const int64 place = row * piece.to_stride + column;
    if (piece.to_type == MatrixCopies::kFloat16) store(static_cast<float16*>(piece.to) + place, value);
    if (piece.to_type == MatrixCopies::kBfloat16) store(static_cast<bfloat16*>(piece.to) + place, value);
    if (piece.to_type == MatrixCopies::kFloat32) static_cast<float*>(piece.to)[place] = value;
  }
}
