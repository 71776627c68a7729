"""farsync's HTML pages, in headless Chromium."""

MARKUP = "</script><img src=x onerror=alert(1)><!--"

# What each figure has drawn, by its title.
READ_FIGURES = """() => Object.fromEntries([...document.querySelectorAll("figure")].map((box) => {
  const chart = Chart.getChart(box.querySelector("canvas"));
  const { width, height } = chart.canvas;
  const copy = new OffscreenCanvas(width, height).getContext("2d");
  copy.drawImage(chart.canvas, 0, 0);
  const pixels = new Uint32Array(copy.getImageData(0, 0, width, height).data.buffer);
  const pixelOf = (color) => parseInt(`ff${color.match(/\\w\\w/g).reverse().join("")}`, 16);
  return [box.querySelector("h3").textContent, {
    axes: [chart.scales.x, chart.scales.y].map((scale) => scale.options.title.text),
    ticks: chart.scales.x.ticks.map((tick) => tick.label),
    series: Object.fromEntries(chart.data.datasets.map((each) => [each.label, each.data])),
    inked: chart.data.datasets.some((each) => pixels.includes(pixelOf(each.borderColor))),
  }];
}))"""


def watched(page):
    """Returns a list that gains each address that the page asks for, and each error or dialog."""
    seen = []
    page.on("request", lambda request: seen.append(request.url))
    for event in "console", "pageerror", "dialog":
        page.on(event, lambda what: seen.append(str(what)))
    return seen
