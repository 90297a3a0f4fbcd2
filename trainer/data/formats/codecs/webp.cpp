#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "data/formats/codecs/decoders.h"

namespace cntk::data {

Decoded decode_webp(std::string_view bytes) {
  const WebPData file{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const auto check = [](bool has_worked) {
    if (!has_worked) fail("the WebP is cut short or damaged");
  };
  WebPBitstreamFeatures features;
  check(WebPGetFeatures(file.bytes, file.size, &features) == VP8_STATUS_OK);
  if (features.has_animation != 0) refuse("an animated WebP is not supported");
  check_claimed_size(features.width, features.height, bytes);
  Decoded decoded{blank_image(features.width, features.height, 3)};
  std::vector<uint8_t>& pixels = decoded.image.pixels;
  check(WebPDecodeRGBInto(file.bytes, file.size, pixels.data(), pixels.size(), features.width * 3) != nullptr);

  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&file), WebPDemuxDelete);
  if (WebPChunkIterator exif; chunks && WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    decoded.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace cntk::data
