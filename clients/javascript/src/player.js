import { VoxtralError } from "./errors.js";

/** @import { Chunk, Format, Track } from "./output.js" */

/**
 * Times are in sample frames of the context's clock, so that rounding can never open a gap between two chunks.
 * @typedef {{buffer: AudioBuffer, turn: Turn, start: number, source?: AudioBufferSourceNode}} Piece
 * @typedef {{volume: GainNode, written: number, stopped: boolean}} Turn
 */

const RATES = [8000, 16000, 22050, 24000, 44100, 48000];
const FADE_SECONDS = 0.004; // a time constant: a stopped turn is 26 dB down after three
/** The audio thread may be this far past `currentTime` before it sees what we schedule. */
const MARGIN_SECONDS = 0.02;

/** Plays a client's turns through Web Audio, back to back, and knows how much of each has been heard. */
export class Player {
  /** How often a turn's audio came too late to follow on. A wait for more text counts too. */
  gaps = 0;
  #destination;
  #ownsContext;
  #bufferSeconds;
  #paused = false;
  /** @type {Piece[]} In order, from the first that may still be audible. */
  #pieces = [];

  /**
   * @param {object} [options]
   * @param {AudioNode} [options.destination] A node of your own context, such as an analyser, in place of the speakers.
   * @param {number} [options.bufferMs] The wait before sound starts, which absorbs the network's jitter. Default 60.
   */
  constructor({ destination, bufferMs = 60 } = {}) {
    if (!(Number.isFinite(bufferMs) && bufferMs >= 0)) {
      throw new VoxtralError("invalid_option", `bufferMs must be a number from 0 up; got ${bufferMs}.`);
    }
    if (!globalThis.AudioContext) throw new VoxtralError("playback_error", "Player needs a browser's Web Audio.");
    this.context = /** @type {AudioContext} */ (destination?.context ?? new AudioContext({ sampleRate: 24000 }));
    // A browser would resample each chunk by itself, and click at the seams. So the server sends the context's rate.
    if (!RATES.includes(this.context.sampleRate)) {
      throw new VoxtralError("invalid_option", `The context's sampleRate must be one of ${RATES.join(", ")}.`);
    }
    this.format = /** @type {Format} */ (`pcm_${this.context.sampleRate}`);
    this.#destination = destination ?? this.context.destination;
    this.#ownsContext = !destination;
    this.#bufferSeconds = Math.max(bufferMs / 1000, MARGIN_SECONDS);
  }

  /** Hold playback where it is, until `resume` or until nothing is left to play. It suspends the whole context. */
  pause() {
    this.#paused = true;
    return this.context.suspend();
  }

  /** Play on. Browsers allow sound only after a click or a key press, so a first call belongs in such a handler. */
  resume() {
    this.#paused = false;
    return this.context.resume();
  }

  /** Release the sound device, unless the context is yours. Close the client first. */
  async close() {
    if (this.#ownsContext && this.context.state !== "closed") await this.context.close();
  }

  /** @returns {Track} */
  open() {
    if (this.context.state === "closed") throw new VoxtralError("playback_error", "The player was closed.");
    if (!this.#paused) this.resume().catch(() => {}); // refused only if the context closes first
    const turn = { volume: new GainNode(this.context), written: 0, stopped: false };
    let played = 0;
    const playedMs = () => {
      const unheard = turn.stopped ? 0 : this.#framesAfter(this.#heardFrame(), turn);
      played = Math.max(played, turn.written - unheard); // the output's latency varies
      return (1000 * played) / this.context.sampleRate;
    };
    return {
      write: (chunk) => this.#write(turn, chunk),
      stop: () => this.#stop(turn),
      get playedMs() {
        return playedMs();
      },
    };
  }

  /**
   * @param {Turn} turn
   * @param {Chunk} chunk
   */
  #write(turn, { data }) {
    const samples = new Int16Array(data.buffer, data.byteOffset, data.length / 2);
    if (turn.stopped || !samples.length) return;
    const buffer = this.context.createBuffer(1, samples.length, this.context.sampleRate);
    const channel = buffer.getChannelData(0);
    for (let index = 0; index < samples.length; index++) channel[index] = samples[index] / 32768;
    const heard = this.#heardFrame();
    while (this.#pieces.length && endOf(this.#pieces[0]) < heard) this.#pieces.shift();
    if (!this.#schedule({ buffer, turn, start: 0 }) && turn.written) this.gaps++;
    turn.written += samples.length;
  }

  /**
   * Queue a piece, and say whether it was in time to follow the last one.
   * @param {Piece} piece
   */
  #schedule(piece) {
    const last = this.#pieces.at(-1);
    const followsOn = !!last && endOf(last) >= this.#frameIn(MARGIN_SECONDS);
    piece.start = followsOn ? endOf(last) : this.#frameIn(this.#bufferSeconds);
    piece.source = new AudioBufferSourceNode(this.context, { buffer: piece.buffer });
    piece.source.connect(piece.turn.volume).connect(this.#destination);
    piece.source.start(piece.start / this.context.sampleRate);
    this.#pieces.push(piece);
    return followsOn;
  }

  /** @param {Turn} turn */
  #stop(turn) {
    if (turn.stopped) return;
    turn.stopped = true;
    // What the context has already rendered is on its way to the speakers, and will be heard.
    turn.written -= this.#framesAfter(this.#frameIn(0), turn);
    const running = this.context.state === "running";
    const silentAt = this.context.currentTime + (running ? 12 * FADE_SECONDS : 0);
    if (running) turn.volume.gain.setTargetAtTime(0, this.context.currentTime, FADE_SECONDS);
    else turn.volume.disconnect();

    const first = this.#pieces.findIndex((piece) => piece.turn === turn);
    for (const piece of first < 0 ? [] : this.#pieces.splice(first)) {
      if (piece.turn === turn) {
        piece.source?.stop(silentAt);
      } else if (piece.start < this.#frameIn(MARGIN_SECONDS)) {
        this.#pieces.push(piece); // too late to move
      } else {
        piece.source?.stop();
        this.#schedule(piece);
      }
    }
    if (this.#paused && this.#pieces.every((piece) => endOf(piece) <= this.#frameIn(0))) this.#paused = false;
  }

  /**
   * @param {number} frame
   * @param {Turn} turn
   */
  #framesAfter(frame, turn) {
    const pieces = this.#pieces.filter((piece) => piece.turn === turn);
    return pieces.reduce((sum, piece) => sum + Math.min(Math.max(endOf(piece) - frame, 0), piece.buffer.length), 0);
  }

  #heardFrame() {
    return this.#frameIn(-(this.context.baseLatency + (this.context.outputLatency ?? 0)));
  }

  /** @param {number} seconds From now. */
  #frameIn(seconds) {
    return Math.round((this.context.currentTime + seconds) * this.context.sampleRate);
  }
}

/** @param {Piece} piece */
function endOf(piece) {
  return piece.start + piece.buffer.length;
}
