#include <algorithm>
#include <array>
#include <cstdio>

#include "data/formats/codecs/decoders.h"

// These need <cstdio>, and the first of them.
#include <jpeglib.h>
// clang-format keeps this apart.
#include <jerror.h>

namespace cntk::data {
namespace {

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = leave;
    errors_.emit_message = [](j_common_ptr common, int level) {
      // After any other warning, some pixels are made up.
      constexpr std::array kHarmless{JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_ADOBE_XFORM,
                                     JWRN_NOT_SEQUENTIAL,  JWRN_BOGUS_ICC,  JWRN_JPEG_EOF};
      if (level < 0 && std::ranges::count(kHarmless, common->err->msg_code) == 0) leave(common);
      static_cast<Decoder*>(common->client_data)->lacks_end |= common->err->msg_code == JWRN_JPEG_EOF;
    };
    run([&] {
      jpeg_create_decompress(&info);
      jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info, JPEG_APP0 + 1, UINT16_MAX);
    });
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info); }

  template <class Work>
  void run(const Work& work) {
    if (returns(jump_, work)) return;
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), message.data());
    fail("the JPEG can't be decoded: {}", message.data());
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = info.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (block.starts_with("Exif")) return exif_orientation(block);
    }
    return 1;
  }

  jpeg_decompress_struct info{};
  bool lacks_end = false;

 private:
  [[noreturn]] static void leave(j_common_ptr common) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    std::longjmp(static_cast<Decoder*>(common->client_data)->jump_, 1);
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf jump_{};
};

/// The blocks around a region. The margin keeps the smoothing of colours as in the whole image.
Region blocks_around(const Region& wanted, int64_t width, int64_t height) {
  constexpr int64_t kBlock = 32;
  constexpr int64_t kMargin = 8;
  const int64_t left = std::max<int64_t>(wanted.left - kMargin, 0) / kBlock * kBlock;
  const int64_t top = std::max<int64_t>(wanted.top - kMargin, 0) / kBlock * kBlock;
  return {left, top, std::min(wanted.left + wanted.width + kMargin, width) - left,
          std::min(wanted.top + wanted.height + kMargin, height) - top};
}

/// Photographs in print colours have four channels, with the ink inverted.
Image without_black(const Image& print) {
  Image image = blank_image(print.width, print.height, 3);
  for (size_t i = 0; i < image.pixels.size(); ++i) {
    const int black = print.pixels[i / 3 * 4 + 3];
    image.pixels[i] = static_cast<uint8_t>(black - ((UINT8_MAX - print.pixels[i / 3 * 4 + i % 3]) * black >> 8));
  }
  return image;
}

}  // namespace

Decoded decode_jpeg(std::string_view bytes, int64_t channels, const ChooseRegion& choose) {
  Decoder decoder(bytes);
  jpeg_decompress_struct& info = decoder.info;
  decoder.run([&] { jpeg_read_header(&info, TRUE); });
  check_claimed_size(info.image_width, info.image_height, bytes);
  check_image_size(info.image_width, info.image_height);
  Decoded decoded{.orientation = decoder.orientation()};
  if (decoded.orientation == 1) decoded.wanted = choose(info.image_width, info.image_height);
  const Region part = decoded.wanted ? blocks_around(*decoded.wanted, info.image_width, info.image_height)
                                     : Region{0, 0, info.image_width, info.image_height};

  info.out_color_space = info.num_components == 4 ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  auto left = static_cast<JDIMENSION>(part.left);
  auto width = static_cast<JDIMENSION>(part.width);
  decoder.run([&] {
    jpeg_start_decompress(&info);
    if (width < info.output_width) jpeg_crop_scanline(&info, &left, &width);
    if (part.top > 0) jpeg_skip_scanlines(&info, part.top);
  });
  // A file of several scans may end cleanly after any of them.
  for (int component = 0; decoder.lacks_end && info.progressive_mode != 0 && component < info.num_components;
       ++component) {
    if (std::ranges::any_of(info.coef_bits[component], [](int missing) { return missing != 0; }))
      fail("the JPEG is cut short");
  }
  Image& image = decoded.image = blank_image(width, part.height, info.output_components);
  decoder.run([&] {
    for (int64_t y = 0; y < image.height; ++y) {
      JSAMPROW row = &image.pixels[y * image.width * image.channels];
      jpeg_read_scanlines(&info, &row, 1);
    }
  });
  if (image.channels == 4) image = without_black(image);
  if (decoded.wanted) {
    decoded.wanted->left -= left;
    decoded.wanted->top -= part.top;
  }
  return decoded;
}

}  // namespace cntk::data
