// A track is memory over time. A moment is an index into it. Both kinds have:
//   label, length, series [{key, name}], totals, peak, capacity, phases, failsAt, reserved, axis,
//   stacksAt(moments), describe(moment), figures(moment), tick(moment), and tensorsAt(moment) where it is known.

const GIB = 2 ** 30;
// A run that ends on its peak is drawn this much longer, or the peak would be a sliver at the edge.
const HELD_SHARE = 0.1;
const FEWEST_TIME_STEPS = 1000;

function formatBytes(bytes) {
  const units = [["GiB", GIB], ["MiB", 2 ** 20], ["KiB", 2 ** 10]];
  const [unit, size] = units.find(([, size]) => bytes >= size) ?? ["B", 1];
  const digits = size === 1 || bytes >= 100 * size ? 0 : bytes >= 10 * size ? 1 : 2;
  return `${(bytes / size).toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })} ${unit}`;
}

function formatCount(count) {
  return count.toLocaleString("en-US");
}

function formatSeconds(seconds) {
  if (seconds < 60) return `${+seconds.toFixed(2)} s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return hours ? `${hours} h ${minutes} min` : `${minutes} min ${whole % 60} s`;
}

// The first moment of the highest value in [from, to).
function highest(values, from, to) {
  let best = from;
  for (let moment = from + 1; moment < to; moment++) if (values[moment] > values[best]) best = moment;
  return best;
}

async function unpackIntegers(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Int32Array(await new Response(stream).arrayBuffer());
}

// Every allocation of a run. core/timeline/timeline.h describes the data.
class AllocationTrack {
  axis = "allocations, in order";

  constructor(data, events, layers) {
    Object.assign(this, { events, layers, label: data.label, series: data.series, groups: data.groups });
    this.capacity = data.capacity_bytes;
    this.failsAt = data.fails_at;
    this.isRecorded = data.recorded;
    this.steady = data.series.map((series) => series.bytes ?? 0);
    this.floor = this.steady.reduce((sum, bytes) => sum + bytes, 0);

    const keys = data.series.map((series) => series.key);
    this.groupOf = Int32Array.from(data.blocks, ([group]) => group);
    this.bytesOf = Float64Array.from(data.blocks, ([, bytes]) => bytes);
    this.seriesOf = this.groupOf.map((group) => keys.indexOf(data.groups[group][3]));

    const last = layers.length - 1;
    const room = layers.length + Math.ceil(layers.length * HELD_SHARE);
    const totals = new Float64Array(room);
    this.eventAt = new Int32Array(room).fill(events.length - 1);
    for (let i = 0, moment = 0, total = this.floor; i < events.length; i++) {
      const block = events[i];
      total += block < 0 ? -this.bytesOf[~block] : this.bytesOf[block];
      if (block < 0) continue;
      totals[moment] = total;
      this.eventAt[moment++] = i;
    }
    this.peak = highest(totals, 0, layers.length);
    this.length = this.peak === last ? room : layers.length;
    this.totals = totals.fill(totals[last], last).subarray(0, this.length);
    this.phases = data.phases.map(([from, name], i) => ({ from, name, to: data.phases[i + 1]?.[0] ?? this.length }));
    this.reserved = new Float64Array(this.length);
    data.reserved.forEach(([from, bytes], i) => this.reserved.fill(this.floor + bytes, from, data.reserved[i + 1]?.[0]));
  }

  // The bytes of each series, at moments that never go back.
  stacksAt(moments) {
    const { events, seriesOf, bytesOf } = this;
    const stack = Float64Array.from(this.steady);
    let next = 0;
    return moments.map((moment) => {
      for (const last = this.eventAt[moment]; next <= last; next++) {
        const block = events[next];
        if (block < 0) stack[seriesOf[~block]] -= bytesOf[~block];
        else stack[seriesOf[block]] += bytesOf[block];
      }
      return stack.slice();
    });
  }

  tensorsAt(moment) {
    const counts = new Int32Array(this.bytesOf.length);
    for (let i = 0, last = this.eventAt[moment]; i <= last; i++) {
      const block = this.events[i];
      if (block < 0) counts[~block]--;
      else counts[block]++;
    }
    const tensors = this.groups.map(([name, shape, dtype, part]) => ({ name, shape, dtype, part, count: 0, bytes: 0 }));
    counts.forEach((count, block) => {
      tensors[this.groupOf[block]].count += count;
      tensors[this.groupOf[block]].bytes += count * this.bytesOf[block];
    });
    return tensors.filter((tensor) => tensor.count > 0);
  }

  describe(moment) {
    const block = this.events[this.eventAt[moment]];
    const [group] = this.groups[this.groupOf[block]];
    const layer = this.layers[Math.min(moment, this.layers.length - 1)];
    const name = layer < 0 ? group : group.replace("*", layer);
    const phase = this.phases.findLast(({ from }) => from <= moment);
    return {
      when: phase?.name ?? `allocation ${this.tick(moment)}`,
      what: `Last allocated: ${formatBytes(this.bytesOf[block])} for ${name}`,
    };
  }

  figures(moment) {
    return [["Allocated", this.totals[moment] - this.floor], ["Reserved", this.reserved[moment] - this.floor]];
  }

  tick(moment) {
    return formatCount(Math.min(moment, this.layers.length - 1));
  }
}

// Samples of a run that was watched. They come at uneven times, so each is held for as many moments as it lasted.
class SampleTrack {
  axis = "time";
  phases = [];
  failsAt = null;
  reserved = null;

  constructor({ label, series, seconds, capacity_bytes }) {
    Object.assign(this, { label, series, seconds, capacity: capacity_bytes });
    this.step = 10 ** Math.floor(Math.log10(Math.max(seconds.at(-1), 1) / FEWEST_TIME_STEPS));
    this.samples = [];
    seconds.forEach((time, sample) => {
      const end = seconds[sample + 1] ?? 2 * time - (seconds[sample - 1] ?? 0);
      do this.samples.push(sample);
      while (this.samples.length * this.step < end);
    });
    this.length = this.samples.length;
    this.totals = Float64Array.from(this.samples, (i) => series.reduce((sum, { values }) => sum + values[i], 0));
    this.peak = highest(this.totals, 0, this.length);
  }

  stacksAt(moments) {
    return moments.map((moment) => this.series.map(({ values }) => values[this.samples[moment]]));
  }

  describe(moment) {
    return { when: `after ${formatSeconds(this.seconds[this.samples[moment]])}`, what: "" };
  }

  figures(moment) {
    return [["In use", this.totals[moment]]];
  }

  tick(moment) {
    return formatSeconds(moment * this.step);
  }
}

async function openTrack(data) {
  if (data.seconds) return new SampleTrack(data);
  return new AllocationTrack(data, await unpackIntegers(data.events), await unpackIntegers(data.layers));
}
