#include "cli/demo/default_text.h"

// default_text.cmake writes the file.
asm(".pushsection .rodata\n"
    "farsync_demo_text:\n"
    ".incbin \"" FARSYNC_DEFAULT_TEXT
    "\"\n"
    ".byte 0\n"
    ".popsection");

extern "C" [[gnu::visibility("hidden")]] const char farsync_demo_text[];

namespace farsync::demo {

std::string_view default_text() { return farsync_demo_text; }

}  // namespace farsync::demo
