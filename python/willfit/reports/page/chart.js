// Draws a stretch of a track on a canvas. Each column shows the fullest of its moments, so no peak is lost.

const MARGIN = { left: 40, right: 2, top: 30, bottom: 24 };
const PHASE_HEIGHT = 22;
// A peak often lasts for a few allocations, and must be wide enough to see and to point at.
const COLUMN_WIDTH = 4;
const FEWEST_COLUMNS = 140;
const SHORT_PHASES = { forward: "fwd", backward: "bwd", optimizer: "opt" };
// A capacity further above the run than this would flatten it, and is only named.
const FURTHEST_CAPACITY = 3;

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

// The least of 1, 2, 5, 10, 20, ... that is at least this.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

function fullestMoments(track, from, to, most) {
  const count = Math.min(to - from, Math.max(Math.floor(most), 1));
  const edge = (column) => from + Math.floor((column * (to - from)) / count);
  return Array.from({ length: count }, (_, column) => highest(track.totals, edge(column), edge(column + 1)));
}

class Sheet {
  constructor(canvas) {
    const { width, height } = canvas.getBoundingClientRect();
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    Object.assign(this, { width, height, pen: canvas.getContext("2d"), style: getComputedStyle(canvas) });
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `12px ${this.style.fontFamily}`;
    this.pen.textBaseline = "middle";
  }

  colour(key) {
    return this.style.getPropertyValue(`--${key}`) || this.style.getPropertyValue("--other");
  }

  // A staircase with one tread for each height. On whole pixels, so that what is drawn over it leaves no fringe.
  trace(heights, left, right) {
    const snap = (place) => Math.round(place * devicePixelRatio) / devicePixelRatio;
    const tread = (right - left) / heights.length;
    this.pen.beginPath();
    heights.forEach((y, i) => {
      this.pen.lineTo(snap(left + i * tread), snap(y));
      this.pen.lineTo(snap(left + (i + 1) * tread), snap(y));
    });
  }

  area(heights, left, right, bottom, key) {
    this.trace(heights, left, right);
    this.pen.lineTo(right, bottom);
    this.pen.lineTo(left, bottom);
    this.pen.fillStyle = this.colour(key);
    this.pen.fill();
  }

  stroke(key, width = 1, dashes = []) {
    Object.assign(this.pen, { strokeStyle: this.colour(key), lineWidth: width });
    this.pen.setLineDash(dashes);
    this.pen.stroke();
  }

  line(x0, y0, x1, y1, ...look) {
    this.pen.beginPath();
    this.pen.moveTo(x0, y0);
    this.pen.lineTo(x1, y1);
    this.stroke(...look);
  }

  box(x, y, width, height, key, radius = 0) {
    this.pen.beginPath();
    this.pen.roundRect(x, y, width, height, radius);
    this.pen.fillStyle = this.colour(key);
    this.pen.fill();
  }

  widthOf(words) {
    return this.pen.measureText(words).width;
  }

  write(words, x, y, key, align = "left") {
    Object.assign(this.pen, { fillStyle: this.colour(key), textAlign: align });
    this.pen.fillText(words, x, y);
  }

  // Words on a ground of their own, centred on x as far as the edges allow.
  flag(words, x, y, ink, ground) {
    const width = this.widthOf(words) + 12;
    const left = clamp(x - width / 2, MARGIN.left + 2, this.width - MARGIN.right - width);
    this.box(left, y - 9, width, 18, ground, 4);
    this.write(words, left + 6, y + 0.5, ink);
  }
}

class Chart {
  constructor(canvas, track, from, to) {
    const sheet = new Sheet(canvas);
    Object.assign(this, { sheet, track, from, to });
    this.left = MARGIN.left;
    this.right = Math.max(Math.floor(sheet.width) - MARGIN.right, this.left + 1);
    this.top = track.phases.length ? MARGIN.top : MARGIN.top - PHASE_HEIGHT;
    this.bottom = sheet.height - MARGIN.bottom;
    this.moments = fullestMoments(track, from, to, Math.max((this.right - this.left) / COLUMN_WIDTH, FEWEST_COLUMNS));

    const outline = track.reserved ?? track.totals;
    const most = Math.max(outline[highest(outline, from, to)], track.totals[highest(track.totals, from, to)], 1);
    this.showsCapacity = track.capacity > 0 && track.capacity <= FURTHEST_CAPACITY * most;
    this.ceiling = (this.shows(track.failsAt) ? 1.18 : 1.12) * Math.max(most, this.showsCapacity ? track.capacity : 0);

    this.drawAxes();
    this.drawPhases();
    this.drawSeries();
    this.drawCapacity();
    this.drawMarks();
  }

  // Of a moment's left edge.
  xOf(moment) {
    return this.left + ((moment - this.from) / (this.to - this.from)) * (this.right - this.left);
  }

  // Of the column that a moment falls in.
  middleOf(moment) {
    const count = this.moments.length;
    const column = Math.ceil(((moment - this.from + 1) * count) / (this.to - this.from)) - 1;
    return this.left + ((column + 0.5) / count) * (this.right - this.left);
  }

  yOf(bytes) {
    return this.bottom - (bytes / this.ceiling) * (this.bottom - this.top);
  }

  columnAt(x) {
    const column = Math.floor(((x - this.left) / (this.right - this.left)) * this.moments.length);
    return clamp(column, 0, this.moments.length - 1);
  }

  momentAt(x) {
    return this.moments[this.columnAt(x)];
  }

  shows(moment) {
    return moment !== null && moment >= this.from && moment < this.to;
  }

  drawAxes() {
    const { sheet, left, right, bottom } = this;
    const [unit, size] = this.ceiling < GIB ? ["MiB", 2 ** 20] : ["GiB", GIB];
    const step = roundStep(this.ceiling / size / 6);
    for (let value = 0; this.yOf(value * size) > this.top + 18; value += step) {
      const y = Math.round(this.yOf(value * size)) + 0.5;
      sheet.line(left, y, right, y, "line");
      sheet.write(+value.toPrecision(6), left - 7, y, "muted", "right");
    }
    sheet.write(unit, left - 7, this.top + 4, "muted", "right");

    const title = this.track.axis;
    const end = right - sheet.widthOf(title) - 44;
    const stride = Math.max(roundStep(((this.to - this.from) * 80) / (right - left)), 1);
    for (let moment = Math.ceil(this.from / stride) * stride; this.xOf(moment) < end; moment += stride) {
      sheet.line(this.xOf(moment), bottom, this.xOf(moment), bottom + 4, "muted");
      sheet.write(this.track.tick(moment), this.xOf(moment), bottom + 14, "muted", "center");
    }
    sheet.write(title, right, bottom + 14, "muted", "right");
  }

  drawPhases() {
    const { sheet } = this;
    for (const { from, to, name } of this.track.phases) {
      if (to <= this.from || from >= this.to) continue;
      const left = this.xOf(Math.max(from, this.from));
      const width = this.xOf(Math.min(to, this.to)) - left;
      sheet.box(left + 0.75, 0, Math.max(width - 1.5, 0.5), PHASE_HEIGHT, "sunken", 4);
      if (from > this.from && width > 24) sheet.line(left, this.top, left, this.bottom, "line");
      const words = [name, SHORT_PHASES[name] ?? name, name[0]].find((words) => sheet.widthOf(words) + 6 < width);
      if (words) sheet.write(words, left + width / 2, PHASE_HEIGHT / 2 + 0.5, "ink", "center");
    }
  }

  drawSeries() {
    const { sheet, track, left, right, bottom } = this;
    if (track.reserved) {
      const heights = this.moments.map((moment) => this.yOf(track.reserved[moment]));
      sheet.area(heights, left, right, bottom, "reserved");
      sheet.trace(heights, left, right);
      sheet.stroke("muted", 1.25);
    }
    // From the top down, each over the last, so that no seam shows between them.
    const stacks = track.stacksAt(this.moments);
    const tops = this.moments.map((moment) => track.totals[moment]);
    for (let i = track.series.length - 1; i >= 0; i--) {
      sheet.area(tops.map((bytes) => this.yOf(bytes)), left, right, bottom, track.series[i].key);
      stacks.forEach((stack, column) => (tops[column] -= stack[i]));
    }
  }

  drawCapacity() {
    const { sheet, track } = this;
    if (!track.capacity) return;
    const words = `capacity ${formatBytes(track.capacity)}`;
    // On the side away from the failure or the peak.
    const x = this.xOf(track.failsAt ?? track.peak) > (this.left + this.right) / 2 ? this.left : this.right;
    if (!this.showsCapacity) return sheet.flag(`↑ ${words}`, x, this.top + 6, "muted", "card");
    const y = this.yOf(track.capacity);
    sheet.line(this.left, y, this.right, y, "ink", 1.5, [6, 4]);
    sheet.flag(words, x, y - 12, "ink", "card");
  }

  drawMarks() {
    const { sheet, track } = this;
    if (!this.shows(track.failsAt)) return;
    const [x, y] = [this.middleOf(track.failsAt), this.yOf(track.totals[track.failsAt])];
    const height = Math.max(Math.min(y, this.showsCapacity ? this.yOf(track.capacity) : y) - 38, this.top + 6);
    sheet.line(x, height, x, y, "red", 1.5);
    sheet.flag("runs out here", x, height, "card", "red");
  }
}

// The whole run in a strip, with the stretch that the chart shows.
function drawOverview(canvas, track, from, to) {
  const sheet = new Sheet(canvas);
  const moments = fullestMoments(track, 0, track.length, sheet.width);
  const heights = moments.map((moment) => sheet.height - ((sheet.height - 4) * track.totals[moment]) / track.totals[track.peak]);
  sheet.area(heights, 0, sheet.width, sheet.height, "context");
  if (to - from === track.length) return;
  const [left, width] = [(from / track.length) * sheet.width, Math.max(((to - from) / track.length) * sheet.width, 3)];
  sheet.box(left, 0.75, width, sheet.height - 1.5, "chosen", 3);
  sheet.stroke("accent", 1.5);
}
