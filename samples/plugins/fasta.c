/* A plug-in with one deserialiser, for DNA in FASTA files. A record is a line ">NAME CLASS", and then lines of bases.
 * Its streams are `bases`, a sequence of one-hot samples, and `label`, one sample of the size of the setting `classes`.
 */
#include <cntk/plugin.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kLongest = 4096, kLongestName = 255, kMostClasses = 1 << 20 };
static const char kBases[] = "ACGT";

typedef struct {
  FILE* file;
  cntk_plugin_stream streams[2];
  /* The whole file is one chunk, so only one thread at a time uses these. */
  int64_t bases[kLongest], row_starts[kLongest + 1];
  float ones[kLongest];
} Fasta;

static _Thread_local char message[1024];

static const char* open_fasta(const cntk_plugin_setting* settings, cntk_plugin_data* data) {
  const char* path = settings[0].text;
  const double classes = settings[1].text == NULL ? 2 : settings[1].number;
  if (path == NULL) return "it needs a file";
  if (!(classes >= 1 && classes <= kMostClasses)) return "classes must be a number from 1 to a million";
  Fasta* fasta = calloc(1, sizeof *fasta);
  if (fasta == NULL) return "out of memory";
  fasta->file = fopen(path, "rb");
  if (fasta->file == NULL) {
    free(fasta);
    snprintf(message, sizeof message, "%s can't be opened", path);
    return message;
  }
  fasta->streams[0] = (cntk_plugin_stream){"bases", sizeof kBases - 1, CNTK_TYPE_FLOAT32, 1};
  fasta->streams[1] = (cntk_plugin_stream){"label", (int64_t)classes, CNTK_TYPE_FLOAT32, 1};
  for (int i = 0; i < kLongest; ++i) {
    fasta->ones[i] = 1;
    fasta->row_starts[i + 1] = i + 1;
  }
  *data = (cntk_plugin_data){.instance = fasta, .streams = fasta->streams, .stream_count = 2, .chunk_count = 1};
  return NULL;
}

/* Reads up to and including the next '>', and gives the number of bases; -1 if one is wrong, or there are too many. */
static int64_t read_bases(Fasta* fasta) {
  int64_t count = 0;
  for (int letter = getc(fasta->file); letter != EOF && letter != '>'; letter = getc(fasta->file)) {
    if (isspace(letter)) continue;
    const char* base = memchr(kBases, toupper(letter), sizeof kBases - 1);
    if (base == NULL || count == kLongest) return -1;
    fasta->bases[count++] = base - kBases;
  }
  return count;
}

static const char* read_fasta(void* instance, size_t index, cntk_plugin_add add, void* chunk) {
  (void)index;
  Fasta* fasta = instance;
  char line[kLongestName + 1];
  if (fseek(fasta->file, 0, SEEK_SET) != 0) return "the file can't be read again";
  const int has_byte_order_mark = fread(line, 1, 3, fasta->file) == 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0;
  fseek(fasta->file, has_byte_order_mark ? 3 : 0, SEEK_SET);
  if (read_bases(fasta) != 0 || feof(fasta->file)) return "the file does not begin with '>'";
  while (fgets(line, sizeof line, fasta->file) != NULL) {
    char* rest = line + strcspn(line, " \t\r\n");
    char* end = NULL;
    const int64_t label = strtoll(rest, &end, 10);
    *rest = '\0';
    const int64_t length = read_bases(fasta);
    if (end == rest || length < 1) {
      snprintf(message, sizeof message, "the record %s needs a class, and 1 to %d of A, C, G and T", line, kLongest);
      return message;
    }
    const cntk_plugin_samples streams[] = {{length, fasta->ones, fasta->row_starts, fasta->bases},
                                           {1, fasta->ones, fasta->row_starts, &label}};
    const char* refusal = add(chunk, line, streams);
    if (refusal != NULL) return refusal;
  }
  return ferror(fasta->file) ? "the file can't be read" : NULL;
}

static void close_fasta(void* instance) {
  fclose(((Fasta*)instance)->file);
  free(instance);
}

const cntk_plugin* cntk_plugin_entry(void) {
  static const char* const settings[] = {"file", "classes", NULL};
  static const cntk_plugin_deserializer fasta = {"Fasta", settings, open_fasta, read_fasta, close_fasta};
  static const cntk_plugin plugin = {.version = CNTK_PLUGIN_VERSION, .deserializers = &fasta, .deserializer_count = 1};
  return &plugin;
}
