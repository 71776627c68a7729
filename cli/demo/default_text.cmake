# Writes the demo's default text, from the system's copy of the King James Bible (1611; its
# copyright has expired), and sets `default_text` to the file's path.

set(default_text ${CMAKE_CURRENT_BINARY_DIR}/default_text.txt)
set(remedy "install the packages bible-kjv and bible-kjv-text")

find_program(BIBLE bible)
if(NOT BIBLE)
  message(FATAL_ERROR "The demo's default text comes from the `bible` program: ${remedy}.")
endif()

execute_process(
  COMMAND ${BIBLE} -f Gen1:1-50:26 Job1:1-Isa66:24 Mat1:1-Luke24:53
  COMMAND cut -d " " -f 2-  # Drops the reference in front of each verse.
  INPUT_FILE /dev/null
  OUTPUT_FILE ${default_text}.new)
file(SIZE ${default_text}.new size)
if(size LESS 1000000)
  message(FATAL_ERROR "${BIBLE} gave ${size} bytes for the demo's text, not over 1 MB: ${remedy}.")
endif()
file(COPY_FILE ${default_text}.new ${default_text} ONLY_IF_DIFFERENT)
