const BAR_MS = 20;
const BAR_PIXELS = 5;
const MAX_BARS = 400;
const RUN_ON_MS = 400; // to show the silence that ends a turn

/** The level of what passes through an analyser, as bars that scroll while a turn plays. */
export class Waveform {
  #canvas;
  #analyser;
  #samples;
  #levels = [];
  #drawnUntil = 0;
  #stopsAt = 0;
  #frame;

  constructor(canvas, analyser) {
    this.#canvas = canvas;
    this.#analyser = analyser;
    this.#samples = new Float32Array(analyser.fftSize);
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  start() {
    this.#stopsAt = Infinity;
    cancelAnimationFrame(this.#frame);
    this.#advance(performance.now());
  }

  stop() {
    this.#stopsAt = performance.now() + RUN_ON_MS;
  }

  #advance(now) {
    if (now < this.#stopsAt) this.#frame = requestAnimationFrame((next) => this.#advance(next));
    this.#analyser.getFloatTimeDomainData(this.#samples);
    const level = Math.sqrt(this.#samples.reduce((sum, sample) => sum + sample ** 2, 0) / this.#samples.length);
    if (now - this.#drawnUntil > 10 * BAR_MS) this.#drawnUntil = now - BAR_MS;
    for (; this.#drawnUntil + BAR_MS <= now; this.#drawnUntil += BAR_MS) this.#levels.push(level);
    this.#levels = this.#levels.slice(-MAX_BARS);
    this.#draw();
  }

  #draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { strokeStyle: getComputedStyle(canvas).color, lineWidth: 3, lineCap: "round" });
    for (let age = 0, x = width - 2; x > 1; age++, x -= BAR_PIXELS) {
      const level = this.#levels.at(-1 - age) ?? 0;
      const half = Math.max(Math.tanh(5 * level) * (height / 2 - 2), 0.01);
      pen.globalAlpha = (0.25 + (0.75 * x) / width) * (half > 1 ? 1 : 0.4);
      pen.beginPath();
      pen.moveTo(x, height / 2 - half);
      pen.lineTo(x, height / 2 + half);
      pen.stroke();
    }
  }
}
