// Attention on a KV cache, for use after flash_attention.cuh and the portable kernels.

/// The operands of a block's attention, whose sequence has its own length and its own place in memory.
template <class T>
struct Cached {
  CNTK_FN Cached(const Settings& given, const int64* table, const int64* places) : settings(given) {
    const auto row =
        reinterpret_cast<const cntk::portable::CacheRow*>(table)[blockIdx.x / (gridDim.x / unsigned(given.batch))];
    keys = row.head_of<T>(places[0], given.key_heads, 0, given.key.row_stride);
    values = row.head_of<T>(places[1], given.key_heads, 0, given.value.row_stride);
    settings.key.head_stride = row.capacity * given.key.row_stride;
    settings.value.head_stride = row.capacity * given.value.row_stride;
    settings.mask.offset = row.first;
    settings.keys = row.end;
  }

  Settings settings;
  const T *keys, *values;
};
