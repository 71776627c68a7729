farsync_library(coordinator
  coordinator.cpp
  event_recorder.cpp
  likeness.cpp
  readers.cpp
  PUBLIC farsync_core farsync_proto farsync_wan
  PRIVATE farsync_compression farsync_rounds farsync_store)

farsync_library(page page/page.cpp PRIVATE fmt::fmt)
farsync_embed(page/page.cpp FARSYNC_CHART_LIBRARY ${CHART_JS})
farsync_embed(page/page.cpp FARSYNC_CHARTS_JS page/charts.js)
farsync_embed(page/page.cpp FARSYNC_PAGE_CSS page/page.css)
