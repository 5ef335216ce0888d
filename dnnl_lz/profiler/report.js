// The report's timeline. Names reach the page only through fillText and textContent.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("timeline");
const tip = document.getElementById("tip");
const pen = canvas.getContext("2d");

const GUTTER = 140, AXIS = 22, ROW = 22, MEMORY = 56;
const SHORTEST_VIEW_NS = 200;
const COLOURS = {
  range: "#6b7a99", create: "#8a6fb8", build: "#c9793a", "disk hit": "#4f9a8f",
  "memory hit": "#4f9a8f", profiler: "#9aa1ab", call: "#7f93ad", error: "#d4574a",
  copy: "#8b8f4f", fill: "#8b8f4f",
};
const KERNEL_COLOURS = ["#3274c4", "#2f8f6f", "#c26a24", "#8d5bc0", "#c2477a", "#23869c", "#9a7b14"];

const kernelNames = [];
const styles = data.styles.map(([kind, name, ...lines]) => {
  if (kind === "kernel" && !kernelNames.includes(name)) kernelNames.push(name);
  const colour = COLOURS[kind] ?? KERNEL_COLOURS[kernelNames.indexOf(name) % KERNEL_COLOURS.length];
  const isPrefixed = ["create", "build", "disk hit", "memory hit"].includes(kind);
  return { name: isPrefixed ? `${kind} ${name}` : name, lines, colour };
});
const rows = data.rows.map((row) => ({
  ...row,
  slices: row.slices.map(([start, duration, style, submit, thread, speed, share, teraflops]) => (
    { start, duration, style: styles[style], submit, thread, speed, share, teraflops }
  )),
}));
const memoryTop = AXIS + rows.length * ROW;
const peakBytes = Object.values(data.memory).flat().reduce((most, [, n]) => Math.max(most, n), 1);

let view = { start: 0, length: Math.max(data.duration, SHORTEST_VIEW_NS) };
let hovered = null;

const plotWidth = () => Math.max(canvas.clientWidth - GUTTER, 1);
const xOf = (time) => GUTTER + ((time - view.start) / view.length) * plotWidth();
const timeAt = (x) => view.start + ((x - GUTTER) / plotWidth()) * view.length;
const theme = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// `precision` is the smallest difference in nanoseconds that the text must show.
function formatTime(ns, precision = ns / 100) {
  const [unit, size] = ns >= 1e9 ? ["s", 1e9] : ns >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  const digits = Math.ceil(Math.log10(size / Math.max(precision, 1)) - 1e-9);
  return `${(ns / size).toFixed(Math.max(digits, 0))} ${unit}`;
}

const formatBytes = (bytes) => (
  bytes >= 2 ** 20 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 1024).toFixed(1)} KiB`
);

function drawAxis() {
  const rough = view.length / (plotWidth() / 110);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [line, muted] = [theme("line"), theme("muted")];
  for (let tick = Math.ceil(view.start / step); tick * step <= view.start + view.length; tick++) {
    const x = Math.round(xOf(tick * step));
    pen.fillStyle = line;
    pen.fillRect(x, 0, 1, memoryTop + MEMORY);
    pen.fillStyle = muted;
    pen.fillText(tick ? formatTime(tick * step, step) : "0", x + 4, AXIS / 2);
  }
}

function drawClipped(text, x, y, width) {
  pen.save();
  pen.beginPath();
  pen.rect(x, y, width, ROW);
  pen.clip();
  pen.fillText(text, x, y + ROW / 2 + 1);
  pen.restore();
}

function drawSlices(row, top) {
  let painted = -Infinity;
  for (const slice of row.slices) {
    if (slice.start > view.start + view.length) break;
    const right = Math.min(xOf(slice.start + slice.duration), canvas.clientWidth);
    // Of the many slices that may share a pixel, one is enough.
    if (right < GUTTER || right < painted) continue;
    const left = Math.max(xOf(slice.start), GUTTER);
    const width = Math.max(right - left - (right - left > 4 ? 1 : 0), 1);
    painted = left + width;
    pen.fillStyle = slice.style.colour;
    pen.fillRect(left, top + 2, width, ROW - 4);
    if (width > 28) {
      pen.fillStyle = "#ffffff";
      drawClipped(slice.style.name, left + 4, top, width - 7);
    }
  }
}

function drawMemory(steps, colour) {
  const bottom = memoryTop + MEMORY;
  let y = bottom;
  pen.beginPath();
  pen.moveTo(GUTTER, bottom);
  for (const [time, bytes] of steps) {
    const x = Math.min(Math.max(xOf(time), GUTTER), canvas.clientWidth);
    pen.lineTo(x, y);
    y = bottom - (bytes / peakBytes) * (MEMORY - 8);
    pen.lineTo(x, y);
  }
  pen.lineTo(canvas.clientWidth, y);
  pen.lineTo(canvas.clientWidth, bottom);
  pen.fillStyle = colour;
  pen.fill();
}

function drawLabels() {
  pen.fillStyle = theme("panel");
  pen.fillRect(0, 0, GUTTER, memoryTop + MEMORY);
  [...rows, { name: "memory" }].forEach((row, index) => {
    if (!row.name) return;
    pen.fillStyle = theme("line");
    pen.fillRect(0, AXIS + index * ROW, canvas.clientWidth, 1);
    pen.fillStyle = theme("text");
    drawClipped(row.name, 8, AXIS + index * ROW, GUTTER - 12);
  });
  pen.fillStyle = theme("muted");
  drawClipped(`up to ${formatBytes(peakBytes)}`, 8, memoryTop + 16, GUTTER - 12);
}

// Outlines the slice under the pointer, and ties a device command to the call that submitted it.
function drawHovered({ slice, index }) {
  const top = AXIS + index * ROW;
  const left = Math.max(xOf(slice.start), GUTTER);
  const right = Math.min(xOf(slice.start + slice.duration), canvas.clientWidth);
  pen.strokeStyle = theme("text");
  pen.strokeRect(left, top + 2, Math.max(right - left, 1), ROW - 4);
  const calls = rows.findIndex((row) => row.callsOf === slice.thread);
  if (calls < 0) return;
  pen.beginPath();
  pen.moveTo(Math.max(xOf(slice.submit), GUTTER), AXIS + (calls + 0.5) * ROW);
  pen.lineTo(left, top + 2);
  pen.stroke();
}

function draw() {
  const height = memoryTop + MEMORY;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis();
  rows.forEach((row, index) => drawSlices(row, AXIS + index * ROW));
  drawMemory(data.memory.driver, "#3274c430");
  drawMemory(data.memory.pool, "#3274c460");
  drawMemory(data.memory.framework, "#c26a2450");
  drawLabels();
  if (hovered) drawHovered(hovered);
  const readout = document.getElementById("view");
  readout.textContent = `${formatTime(view.length)} shown`;
  Object.assign(readout.dataset, view);
}

function show(start, length) {
  const whole = Math.max(data.duration, SHORTEST_VIEW_NS);
  length = Math.min(Math.max(length, SHORTEST_VIEW_NS), whole);
  view = { start: Math.min(Math.max(start, 0), whole - length), length };
  draw();
}

function zoom(factor, fixed = view.start + view.length / 2) {
  factor = Math.max(factor, SHORTEST_VIEW_NS / view.length);
  show(fixed - (fixed - view.start) * factor, view.length * factor);
}

const fit = (start, end) => show(start - (end - start) * 0.02, (end - start) * 1.04);

function showDeviceWork() {
  const queues = rows.filter((row) => row.onDevice).map((row) => row.slices);
  if (!queues.length) return show(0, Infinity);
  const starts = queues.map((slices) => slices[0].submit);
  const ends = queues.map((slices) => slices.at(-1).start + slices.at(-1).duration);
  fit(Math.min(...starts), Math.max(...ends));
}

function sliceAt({ offsetX, offsetY }) {
  const index = Math.floor((offsetY - AXIS) / ROW);
  if (offsetX < GUTTER || !rows[index]) return null;
  const time = timeAt(offsetX);
  let nearest = null, least = (3 * view.length) / plotWidth();
  for (const slice of rows[index].slices) {
    const distance = Math.max(slice.start - time, time - slice.start - slice.duration, 0);
    if (distance < least) [nearest, least] = [slice, distance];
  }
  return nearest && { slice: nearest, index };
}

function describeSlice({ style, start, duration, submit, speed, share, teraflops }) {
  const figures = [formatTime(duration)];
  if (teraflops) figures.push(`${teraflops} TFLOP/s`);
  if (speed != null) figures.push(`${speed.toFixed(1)} GB/s`);
  if (share != null) figures.push(`${Math.round(100 * share)}% of a copy`);
  const wait = submit == null ? "" : `started ${formatTime(start - submit)} after its submission`;
  return [style.name, figures.join(", "), ...style.lines, wait].filter(Boolean).join("\n");
}

function describeMemory(time) {
  const at = (steps) => formatBytes((steps.findLast(([when]) => when <= time) ?? steps[0])[1]);
  const { driver, pool, framework } = data.memory;
  const lent = framework.length > 1 ? `\n${at(framework)} of PyTorch's tensors` : "";
  return `Memory\n${at(driver)} allocated\n${at(pool)} in use${lent}`;
}

function hover(event) {
  hovered = sliceAt(event);
  const isOnMemory = event.offsetY >= memoryTop && event.offsetX >= GUTTER;
  tip.hidden = !hovered && !isOnMemory;
  if (!tip.hidden) {
    tip.textContent = hovered ? describeSlice(hovered.slice) : describeMemory(timeAt(event.offsetX));
    tip.style.left = "0";
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  }
  draw();
}

function endHover() {
  hovered = null;
  tip.hidden = true;
  draw();
}

let grabbed = null;
canvas.addEventListener("pointerdown", (event) => { grabbed = timeAt(event.offsetX); });
canvas.addEventListener("pointermove", (event) => {
  if (!event.buttons) grabbed = null;
  if (grabbed === null) return hover(event);
  show(view.start + grabbed - timeAt(event.offsetX), view.length);
});
canvas.addEventListener("pointerleave", endHover);
canvas.addEventListener("dblclick", (event) => {
  const slice = sliceAt(event)?.slice;
  if (slice) fit(slice.start, slice.start + slice.duration);
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  view.start += ((event.deltaX * pixels) / plotWidth()) * view.length;
  zoom(Math.exp((event.deltaY * pixels) / 400), timeAt(Math.max(event.offsetX, GUTTER)));
}, { passive: false });
document.getElementById("zoom-in").addEventListener("click", () => zoom(0.5));
document.getElementById("zoom-out").addEventListener("click", () => zoom(2));
document.getElementById("show-device").addEventListener("click", showDeviceWork);
document.getElementById("show-all").addEventListener("click", () => show(0, Infinity));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("resize", draw);
showDeviceWork();
