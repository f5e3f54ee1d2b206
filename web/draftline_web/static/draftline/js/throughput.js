// The overview's chart. Its numbers arrive in #throughput, which each live update replaces.
(() => {
  const frame = document.getElementById("chart");
  const reading = document.getElementById("chart-reading");
  const style = (name) => getComputedStyle(frame).getPropertyValue(name);
  const series = () => JSON.parse(document.getElementById("throughput").dataset.series);
  const data = () => [series().times, series().speeds];
  const size = () => ({ width: frame.clientWidth, height: frame.clientHeight });

  // Days are summed in UTC, so they are named in UTC. Shorter periods follow the reader's clock.
  const byDay = series().period === "day";
  const timeFormat = new Intl.DateTimeFormat(
    [],
    byDay ? { month: "short", day: "numeric", timeZone: "UTC" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  );
  const label = (seconds) => timeFormat.format(seconds * 1000);

  function showReading({ cursor: { idx }, data: [times, speeds] }) {
    const speed = speeds[idx];
    reading.textContent = speed ? `${label(times[idx])} · ${speed.toFixed(1)} tokens a second` : reading.dataset.resting;
  }

  const axis = { stroke: () => style("--muted"), font: `12px ${style("font-family")}`, ticks: { show: false } };
  const chart = new uPlot(
    {
      ...size(),
      padding: [12, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      tzDate: (seconds) => (byDay ? uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC") : new Date(seconds * 1000)),
      scales: { y: { range: (_chart, _min, max) => [0, (max || 80) * 1.25] } },
      axes: [
        { ...axis, size: 36, gap: 12, space: 70, grid: { show: false }, values: (_chart, ticks) => ticks.map(label) },
        { ...axis, size: 44, space: 36, grid: { stroke: () => style("--line"), width: 1 } },
      ],
      series: [
        {},
        {
          stroke: () => style("--accent"),
          fill: () => style("--accent-wash"),
          width: 2,
          // An idle period has no speed, so the line breaks there, and only its dot shows a lone point.
          points: { show: true, size: 7, fill: () => style("--accent") },
        },
      ],
      hooks: { setCursor: [showReading] },
    },
    data(),
    frame,
  );

  showReading(chart);
  htmx.onLoad((part) => part.id === "throughput" && chart.setData(data()));
  new ResizeObserver(() => chart.setSize(size())).observe(frame);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => chart.redraw());
})();
