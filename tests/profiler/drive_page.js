// Added to the end of a report by test_page.py: uses it as a person would, and writes what it saw.
{
  const seen = { title: document.title };
  const box = () => canvas.getBoundingClientRect();
  const shown = () => ({ ...document.getElementById("view").dataset });
  const send = (Kind, type, x, y, options = {}) => canvas.dispatchEvent(
    new Kind(type, { clientX: box().left + x, clientY: box().top + y, ...options }),
  );
  const centreOf = (slice, index) => (
    [xOf(slice.start + slice.duration / 2), AXIS + (index + 0.5) * ROW]
  );

  document.getElementById("show-all").click();
  seen.whole = shown();
  const middle = (GUTTER + canvas.clientWidth) / 2;
  send(WheelEvent, "wheel", middle, 30, { deltaY: -400 });
  seen.zoomed = shown();
  send(PointerEvent, "pointerdown", middle, 30, { buttons: 1 });
  send(PointerEvent, "pointermove", middle - 100, 30, { buttons: 1 });
  seen.dragged = shown();

  seen.slices = [];
  rows.forEach((row, index) => {
    for (const slice of row.onDevice ? row.slices : []) {
      show(slice.start - 2 * slice.duration, 5 * slice.duration);
      send(MouseEvent, "dblclick", ...centreOf(slice, index));
      const [x, y] = centreOf(slice, index);
      send(PointerEvent, "pointermove", x, y);
      const alpha = pen.getImageData(x, y, 1, 1).data[3];
      seen.slices.push({ tip: tip.textContent, length: Number(shown().length), alpha });
    }
  });

  const all = (selector) => [...document.querySelectorAll(selector)];
  seen.cells = all("td, #chart b").map((cell) => cell.textContent);
  seen.bars = all(".bar").map((bar) => bar.getBoundingClientRect().width);
  seen.findings = all(".findings li").map((item) => item.textContent);
  seen.firstBlock = document.querySelector("h1").nextElementSibling.className;
  const centre = (shape) => {
    const { left, top, width, height } = shape.getBoundingClientRect();
    return [left + width / 2, top + height / 2];
  };
  const corners = (shape) => {
    const { left, top, right, bottom } = shape.getBoundingClientRect();
    return { left, top, right, bottom };
  };
  seen.points = Object.fromEntries(all("circle").map((dot) => [dot.textContent, centre(dot)]));
  seen.roofs = all(".roof").map(corners);
  seen.warnings = all(".warning").map((line) => line.textContent);
  seen.outside = all("img, [src], [href]").length + performance.getEntriesByType("resource").length;
  document.body.textContent = JSON.stringify(seen);
}
