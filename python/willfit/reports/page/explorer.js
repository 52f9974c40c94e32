// The chart with its controls, the figures of one moment, and the tensors alive then.

const FEWEST_MOMENTS = 8;
const SHORTEST_DRAG = 6;
const TENSOR_ROWS = 12;

// Strings become text, never markup.
function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function swatch(key) {
  const made = element("i", "swatch");
  made.style.background = `var(--${key}, var(--other))`;
  return made;
}

function breakable(name) {
  return name.split(/(?<=[./])/).flatMap((piece) => [piece, element("wbr")]);
}

class Explorer {
  #tracks = [];
  #showsAllTensors = false;
  #order = { column: "bytes", sign: -1 };

  constructor(root) {
    this.root = root;
    this.data = JSON.parse(this.find("script").textContent);
    this.plot = this.find(".plot");
    this.listenToButtons();
    this.listenToPointer();
    this.listenToOverview();
    this.plot.addEventListener("keydown", (event) => this.press(event));
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  async start() {
    await this.choose(this.data.first);
    new ResizeObserver(() => this.draw()).observe(this.plot);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  async choose(index) {
    this.wanted = index;
    const track = await (this.#tracks[index] ??= openTrack(this.data.tracks[index]));
    if (this.wanted !== index) return;
    Object.assign(this, { track, from: 0, to: track.length, pinned: track.peak });
    for (const tab of this.root.querySelectorAll("[data-track]")) tab.ariaPressed = +tab.dataset.track === index;
    this.find("[data-action=failure]").hidden = track.failsAt === null;
    this.find(".tensors").hidden = !track.tensorsAt;
    this.find(".tensors").classList.toggle("recorded", track.isRecorded === true);
    this.plot.ariaValueMax = track.length - 1;
    this.root.hidden = false;
    this.draw();
  }

  draw() {
    this.chart = new Chart(this.find(".plot canvas"), this.track, this.from, this.to);
    drawOverview(this.find(".overview"), this.track, this.from, this.to);
    const span = this.to - this.from;
    Object.assign(this.plot.dataset, { from: this.from, to: this.to });
    for (const [action, isSpent] of [["in", span <= FEWEST_MOMENTS], ["out", span === this.track.length], ["all", span === this.track.length]]) {
      this.find(`[data-action=${action}]`).ariaDisabled = isSpent;
    }
    this.show(this.pinned);
  }

  // Moving about

  view(from, span) {
    const { length } = this.track;
    const count = clamp(Math.round(span), Math.min(FEWEST_MOMENTS, length), length);
    this.from = clamp(Math.round(from), 0, length - count);
    this.to = this.from + count;
    this.draw();
  }

  // Narrows to a stretch, and holds its fullest moment.
  focusOn(from, to) {
    this.pinned = highest(this.track.totals, from, to);
    this.view(from, to - from);
  }

  zoom(factor, about = this.chart.shows(this.pinned) ? this.pinned : (this.from + this.to) / 2) {
    const old = this.to - this.from;
    const span = Math.max(factor > 1 ? Math.ceil(old * factor) : Math.floor(old * factor), FEWEST_MOMENTS);
    this.view(about + 0.5 - ((about + 0.5 - this.from) * span) / old, span);
  }

  pin(moment) {
    this.pinned = clamp(moment, 0, this.track.length - 1);
    const span = this.to - this.from;
    if (this.chart.shows(this.pinned)) this.show(this.pinned);
    else this.view(this.pinned - span / 2, span);
  }

  step(columns) {
    const { moments } = this.chart;
    const here = columns > 0 ? moments.findLastIndex((moment) => moment <= this.pinned) : moments.findIndex((moment) => moment >= this.pinned);
    const next = this.chart.shows(this.pinned) && here >= 0 ? moments[here + columns] : undefined;
    this.pin(next ?? this.pinned + columns * Math.ceil((this.to - this.from) / moments.length));
  }

  stepPhase(count) {
    const { phases, totals } = this.track;
    const phase = phases[phases.findLastIndex(({ from }) => from <= this.pinned) + count];
    if (phase) this.pin(highest(totals, phase.from, phase.to));
  }

  actions = {
    in: () => this.zoom(1 / 2),
    out: () => this.zoom(2),
    all: () => this.view(0, this.track.length),
    peak: () => this.pin(this.track.peak),
    failure: () => this.pin(this.track.failsAt ?? this.pinned),
    more: () => {
      this.#showsAllTensors = !this.#showsAllTensors;
      this.show(this.pinned);
    },
  };

  press(event) {
    const columns = event.shiftKey ? 10 : 1;
    const action = {
      ArrowLeft: () => this.step(-columns),
      ArrowRight: () => this.step(columns),
      PageUp: () => this.stepPhase(-1),
      PageDown: () => this.stepPhase(1),
      Home: () => this.pin(0),
      End: () => this.pin(Infinity),
      "+": this.actions.in,
      "=": this.actions.in,
      "-": this.actions.out,
      0: this.actions.all,
      Escape: this.actions.all,
      p: this.actions.peak,
      f: this.actions.failure,
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  listenToButtons() {
    this.root.addEventListener("click", (event) => {
      const { action, track, column } = event.target.closest("button")?.dataset ?? {};
      if (action) this.actions[action]();
      if (track) this.choose(+track);
      if (column) {
        this.#order = { column, sign: sortBy(event.target.closest("th")) };
        this.show(this.pinned);
      }
    });
  }

  // A mouse points, clicks to hold a moment and drags to zoom. A finger drags the moment along.
  listenToPointer() {
    const { plot } = this;
    const band = this.find(".band");
    const xOf = (event) => event.clientX - plot.getBoundingClientRect().left;
    const isOnPhases = (event) => event.clientY - plot.getBoundingClientRect().top < this.chart.top - 8;
    let start = null;
    const endDrag = () => {
      start = null;
      band.hidden = true;
    };

    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      start = xOf(event);
      plot.setPointerCapture(event.pointerId);
    });
    plot.addEventListener("pointermove", (event) => {
      const x = clamp(xOf(event), this.chart.left, this.chart.right);
      if (event.pointerType === "touch") return this.pin(this.chart.momentAt(x));
      plot.style.cursor = isOnPhases(event) ? "zoom-in" : "";
      this.show(this.chart.momentAt(x));
      band.hidden = start === null || Math.abs(x - start) < SHORTEST_DRAG;
      if (!band.hidden) Object.assign(band.style, { left: `${Math.min(x, start)}px`, width: `${Math.abs(x - start)}px` });
    });
    plot.addEventListener("pointerup", (event) => {
      if (start === null) return;
      const [first, last] = [start, xOf(event)].map((x) => this.chart.momentAt(x)).sort((a, b) => a - b);
      const moment = this.chart.momentAt(xOf(event));
      const phase = this.track.phases.findLast(({ from }) => this.chart.xOf(from) <= xOf(event));
      if (!band.hidden) this.focusOn(first, last + 1);
      else if (phase && isOnPhases(event)) this.focusOn(phase.from, phase.to);
      else this.pin(moment);
      endDrag();
    });
    plot.addEventListener("pointercancel", endDrag);
    plot.addEventListener("pointerleave", () => this.show(this.pinned));
    plot.addEventListener("dblclick", this.actions.all);
    plot.addEventListener("wheel", (event) => this.turnWheel(event, xOf(event)), { passive: false });
  }

  // A plain turn of the wheel is left to scroll the page. A pinch on a touchpad arrives with ctrlKey.
  turnWheel(event, x) {
    const span = this.to - this.from;
    if (event.ctrlKey || event.metaKey) this.zoom(2 ** clamp(event.deltaY / 60, -1, 1), this.chart.momentAt(x));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.view(this.from + (event.deltaX * span) / this.chart.right, span);
    else return;
    event.preventDefault();
  }

  listenToOverview() {
    const overview = this.find(".overview");
    const pan = (event) => {
      if (event.buttons !== 1) return;
      overview.setPointerCapture(event.pointerId);
      const span = this.to - this.from;
      this.view((event.offsetX / overview.clientWidth) * this.track.length - span / 2, span);
    };
    overview.addEventListener("pointerdown", pan);
    overview.addEventListener("pointermove", pan);
  }

  // One moment

  show(moment) {
    const { track, chart } = this;
    const { when, what } = track.describe(moment);
    const title = moment === track.peak ? `Peak: ${when}` : moment === track.failsAt ? `Runs out: ${when}` : when;
    this.find(".when").textContent = title;
    Object.assign(this.find(".what"), { textContent: what, title: what });
    this.plot.ariaValueNow = moment;
    this.plot.ariaValueText = `${title}, ${formatBytes(track.totals[moment])}. ${what}`;

    const cursor = this.find(".cursor");
    const x = chart.middleOf(moment);
    cursor.hidden = !chart.shows(moment);
    Object.assign(cursor.style, { left: `${x}px`, top: `${chart.top}px`, height: `${chart.bottom - chart.top}px` });
    cursor.style.setProperty("--level", `${chart.yOf(track.totals[moment]) - chart.top}px`);
    cursor.classList.toggle("leftward", x > chart.right - 90);
    cursor.firstChild.textContent = formatBytes(track.totals[moment]);

    this.showFigures(moment);
    if (track.tensorsAt) this.showTensors(track.tensorsAt(moment));
  }

  showFigures(moment) {
    const { track } = this;
    const figure = ([name, bytes]) => element("div", "", element("dt", "", name), element("dd", "", formatBytes(bytes)));
    this.find(".figures").replaceChildren(...track.figures(moment).map(figure));
    const row = (key, name, bytes) =>
      element("li", bytes > 0 ? "" : "empty", swatch(key), element("span", "", name), element("b", "", bytes > 0 ? formatBytes(bytes) : "–"));
    const [stack] = track.stacksAt([moment]);
    const rows = track.series.map(({ key, name }, i) => row(key, name, stack[i]));
    if (track.reserved) rows.push(row("reserved", "Reserved, unused", track.reserved[moment] - track.totals[moment]));
    this.find(".legend").replaceChildren(...rows.reverse());
  }

  showTensors(tensors) {
    const { column, sign } = this.#order;
    const keyOf = (tensor) => (column === "shape" ? tensor.shape.reduce((all, size) => all * size, 1) : tensor[column]);
    const largest = tensors.reduce((most, { bytes }) => Math.max(most, bytes), 1);
    tensors.sort((a, b) => sign * compare(keyOf(a), keyOf(b)) || b.bytes - a.bytes);
    const rows = (this.#showsAllTensors ? tensors : tensors.slice(0, TENSOR_ROWS)).map((tensor) => {
      const name = element("td", "name", swatch(tensor.part), ...breakable(tensor.name));
      name.title = tensor.name;
      const size = element("td", "number share", formatBytes(tensor.bytes));
      size.style.setProperty("--share", `${(100 * tensor.bytes) / largest}%`);
      const part = this.track.series.find(({ key }) => key === tensor.part).name;
      return element("tr", "", name, element("td", "part", part), element("td", "shape", tensor.shape.join(" × ") || "scalar"),
        element("td", "dtype", tensor.dtype), element("td", "number count", formatCount(tensor.count)), size);
    });
    this.find(".tensors tbody").replaceChildren(...rows);
    const more = this.find("[data-action=more]");
    more.style.visibility = tensors.length > TENSOR_ROWS ? "" : "hidden";
    more.textContent = this.#showsAllTensors ? "Show fewer" : `Show all ${formatCount(tensors.length)}`;
  }
}
