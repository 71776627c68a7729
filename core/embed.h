// Builds a text file into the program. CMake's `farsync_embed` defines the macro for its path.
#pragma once

// Declares `const char name[]`, ended by a zero. Use it outside any namespace.
#define FARSYNC_EMBED(name, path)                                                      \
  asm(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const char name[];  // NOLINT(bugprone-macro-parentheses)
