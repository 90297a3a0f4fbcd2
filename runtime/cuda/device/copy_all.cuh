// Many small copies within the device, a block for each.
extern "C" __global__ void run(const __grid_constant__ Copies copies) {
  await_turn();
  const Copies::Piece piece = copies.pieces[blockIdx.x];
  for (int64 i = threadIdx.x; i < piece.words; i += blockDim.x)
    static_cast<unsigned*>(piece.to)[i] = static_cast<const unsigned*>(piece.from)[i];
}
