#include <png.h>

#include "data/formats/codecs/decoders.h"

namespace cntk::data {
namespace {

struct Decoder {
  explicit Decoder(std::string_view bytes)
      : unread(bytes),
        png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, png_const_charp) {})),
        info(png_create_info_struct(png)) {
    png_set_read_fn(png, this, read);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  static void read(png_structp png, png_bytep to, size_t count) {
    std::string_view& unread = static_cast<Decoder*>(png_get_io_ptr(png))->unread;
    if (count > unread.size()) png_error(png, "it is cut short");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(to), count));
  }

  [[noreturn]] static void leave(png_structp png, png_const_charp message) {
    auto& self = *static_cast<Decoder*>(png_get_error_ptr(png));
    self.error = message;
    std::longjmp(self.jump, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  template <class Work>
  void run(const Work& work) {
    if (!returns(jump, work)) fail("the PNG can't be decoded: {}", error);
  }

  std::string_view unread;
  std::string error;
  std::jmp_buf jump{};
  png_structp png;
  png_infop info;
};

}  // namespace

Decoded decode_png(std::string_view bytes) {
  Decoder decoder(bytes);
  png_structp png = decoder.png;
  png_infop info = decoder.info;
  if (info == nullptr) throw std::bad_alloc();
  int passes = 1;
  decoder.run([&] {
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  check_claimed_size(png_get_image_width(png, info), png_get_image_height(png, info), bytes);
  Image image =
      blank_image(png_get_image_width(png, info), png_get_image_height(png, info), png_get_channels(png, info));
  decoder.run([&] {
    for (int64_t row = 0; row < passes * image.height; ++row)
      png_read_row(png, &image.pixels[row % image.height * image.width * image.channels], nullptr);
  });
  // The orientation may follow the pixels, which are whole whatever is wrong after them.
  returns(decoder.jump, [&] { png_read_end(png, info); });
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  png_get_eXIf_1(png, info, &size, &exif);
  return {std::move(image), exif_orientation({reinterpret_cast<const char*>(exif), size})};
}

}  // namespace cntk::data
