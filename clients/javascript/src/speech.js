import { fromServer, VoxtralError } from "./errors.js";
import { Transcript } from "./transcript.js";

/** @import { Connection } from "./connection.js" */
/** @import { Chunk, Track } from "./output.js" */
/** @import { Segment } from "./transcript.js" */

/**
 * @typedef {object} Result
 * @property {"completed" | "truncated" | "interrupted"} status
 * @property {string} textHeard In your original words.
 * @property {string} textRemaining
 * @property {number} playedMs
 */

/**
 * @typedef {object} TurnSetup
 * @property {string} id
 * @property {Record<string, unknown>} session The settings, as the server names them.
 * @property {AsyncIterable<string> | Iterable<string>} [tokens] Without them, the caller writes the text.
 * @property {() => Connection} connect
 * @property {Track} track
 * @property {boolean} plays Whether `track` is an output's, or only follows the chunks that the caller takes.
 * @property {boolean} interruptible
 * @property {(segment: Segment) => void} [onTiming]
 */

const POLL_MS = 40;
const ROUNDING_MS = 0.5; // an output may round its position
const REPORT_EVERY_MS = 200;

/** One turn. Get it from `say` or `sayStream`. */
export class Speech {
  #setup;
  #transcript = new Transcript();
  /** @type {Connection | undefined} Set once the turn has been sent. */
  #connection;
  /** @type {object[]} The messages so far, kept until the server starts the turn in case they must be sent again. */
  #outbox = [];
  #started = false;
  #resent = false;
  #textEnded = false;
  #samplesPerMs = 24;
  #receivedMs = 0;
  #reportedMs = 0;
  /** @type {number | undefined} */
  #askedAt;
  /** @type {number | undefined} */
  #firstAudioMs;
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #poll;
  /** @type {Chunk[]} */
  #unread = [];
  #reading = false;
  #takenMs = 0;
  #wakeReader = () => {};
  /** @type {Result | undefined} Set once all the audio has arrived. */
  #delivered;
  /** Whether the turn was cancelled or has failed. No audio passes from then on. */
  #stopped = false;
  /** @type {{error: unknown} | undefined} */
  #failure;
  /** @type {Deferred | undefined} */
  #cancellation;
  #cutAt = 0;
  #outcome = deferred();
  #observed = false;

  /** @param {TurnSetup} setup */
  constructor(setup) {
    this.#setup = setup;
    this.#send({ type: "turn.start", session: setup.session });
    this.#attach();
    if (setup.tokens) this.#pump(setup.tokens);
    this.#outcome.promise.catch((error) => this.#observed || console.error("A voxtral-rt turn failed:", error));
  }

  /**
   * Settles when the output has played the turn or, without an output, when all its audio has arrived.
   * A failure rejects it; an interruption does not.
   */
  get result() {
    this.#observed = true;
    return this.#outcome.promise;
  }

  /** All the text so far. */
  get text() {
    return this.#transcript.text;
  }

  /** @returns {readonly Segment[]} The timings so far. */
  get segments() {
    return this.#transcript.segments;
  }

  get playedMs() {
    return this.#setup.track.playedMs;
  }

  /** The text up to `playedMs`, estimated from the timings: for captions, or after a failure. */
  get textHeard() {
    return this.#delivered && !this.#unplayed() ? this.text : this.#transcript.heardBy(this.playedMs);
  }

  /** From the turn's first text to the arrival of its first audio, once that has come. */
  get firstAudioMs() {
    return this.#firstAudioMs;
  }

  get interruptible() {
    return this.#setup.interruptible;
  }

  /** Whether all of the turn's audio has arrived. */
  get received() {
    return !!this.#delivered;
  }

  /** Whether any of the turn is still to be heard. */
  get active() {
    return !this.#stopped && (!this.#delivered || this.#unplayed());
  }

  /**
   * Add a raw token. Text for a turn that was cancelled or has failed is dropped.
   * @param {string} token
   */
  write(token) {
    if (this.#stopped) return;
    if (this.#textEnded) throw new VoxtralError("out_of_order", "This turn's text has ended. Start another turn.");
    if (typeof token !== "string")
      throw new VoxtralError("invalid_text", `Text must be a string, not ${typeof token}.`);
    const text = this.#transcript.append(token);
    if (text) this.#askedAt ??= performance.now();
    if (text && this.#withinLimit()) this.#send({ type: "input_text.append", text });
  }

  /** Speak all the text so far and keep the turn open, for example before a tool call. */
  flush() {
    if (!this.#stopped && !this.#textEnded) this.#send({ type: "input_text.commit" });
  }

  /** End the turn's text. */
  end() {
    if (!this.#stopped && !this.#textEnded) this.#send({ type: "input_text.flush" });
    this.#textEnded = true;
  }

  /**
   * Stop this turn now, even if it is not `interruptible`, and learn what was heard. Harmless when repeated or late.
   * @param {{playedMs?: number}} [options] The position reached, if you play the audio yourself.
   * @returns {Promise<Result>}
   */
  cancel({ playedMs } = {}) {
    if (playedMs !== undefined && !(Number.isFinite(playedMs) && playedMs >= 0)) {
      throw new VoxtralError("invalid_option", `playedMs must be a number from 0 up; got ${playedMs}.`);
    }
    if (this.#cancellation) return this.#cancellation.promise;
    const awaitsServer = !this.#stopped && this.#connection && !this.#connection.closed;
    this.#stop();
    const position = Math.min(playedMs ?? this.playedMs, this.#receivedMs);
    this.#cancellation = deferred();
    this.#cutAt = position;
    if (this.#delivered && position >= this.#receivedMs - ROUNDING_MS) {
      this.#finish(this.#delivered);
    } else if (awaitsServer) {
      this.#connection?.listeners.set(this.#setup.id, this.#listener());
      this.#connection?.send({ type: "turn.cancel", turn_id: this.#setup.id, played_ms: position });
    } else {
      this.#finishUnanswered();
    }
    return this.#cancellation.promise;
  }

  /**
   * The audio, as fast as it is made. Leaving the loop early cancels the turn.
   * @returns {AsyncGenerator<Chunk, void>}
   */
  async *[Symbol.asyncIterator]() {
    if (this.#setup.plays || this.#reading) {
      throw new VoxtralError("out_of_order", "This turn's audio already goes to an output or to another loop.");
    }
    this.#observed = this.#reading = true;
    try {
      while (!this.#stopped && (this.#unread.length || !this.#delivered)) {
        if (!this.#unread.length) await new Promise((resolve) => (this.#wakeReader = () => resolve(undefined)));
        for (const chunk of this.#unread.splice(0)) {
          if (this.#stopped) break;
          this.#setup.track.write(chunk);
          this.#takenMs += chunk.durationMs;
          yield chunk;
        }
      }
      if (this.#failure) throw this.#failure.error;
    } finally {
      if (!this.#stopped && (!this.#delivered || this.#takenMs < this.#receivedMs)) this.cancel();
    }
  }

  /**
   * Write the tokens as they come, and stop reading them when the turn stops.
   * @param {AsyncIterable<string> | Iterable<string>} tokens
   */
  async #pump(tokens) {
    try {
      for await (const token of tokens) {
        this.write(token);
        if (this.#stopped) return;
      }
      this.end();
    } catch (error) {
      this.#abandon(error);
    }
  }

  /** @returns {Promise<void>} */
  async #attach() {
    this.#connection = undefined;
    const connection = this.#setup.connect();
    try {
      await connection.ready;
    } catch (error) {
      return this.#fail(error);
    }
    if (this.#stopped || !this.#withinLimit(connection) || !this.#clipFits(connection)) return;
    if (connection.closed) return this.#attach();
    this.#connection = connection;
    connection.listeners.set(this.#setup.id, this.#listener());
    for (const message of this.#outbox) connection.send(message);
  }

  /** The server would refuse it too, but a message past its size limit would cost the other turns their connection. */
  #withinLimit(connection = this.#connection) {
    const limit = connection?.info?.limits.max_text_chars ?? Infinity;
    if (this.#transcript.codePoints <= limit) return true;
    this.#abandon(new VoxtralError("text_too_long", `A turn's text can be at most ${limit} characters.`));
    return false;
  }

  /** @param {Connection} connection */
  #clipFits(connection) {
    const limit = connection.info?.limits.max_message_bytes ?? Infinity;
    const size = () => new TextEncoder().encode(JSON.stringify(this.#outbox[0])).length;
    if (!this.#setup.session.ref_audio || size() <= limit) return true;
    const message = `refAudio must be under ${Math.floor((limit * 3) / 4096)} KiB. Compress it, or store the voice.`;
    this.#abandon(new VoxtralError("clip_too_large", message));
    return false;
  }

  /** @param {object} fields */
  #send(fields) {
    const message = { ...fields, turn_id: this.#setup.id };
    if (!this.#started) this.#outbox.push(message);
    this.#connection?.send(message);
  }

  #listener() {
    return {
      receive: (/** @type {any} */ event) => this.#receive(event),
      lost: (/** @type {VoxtralError} */ error, /** @type {boolean} */ resend) => {
        if (!resend || this.#resent || this.#stopped) return this.#fail(error);
        this.#resent = true;
        this.#attach();
      },
      started: () => this.#started,
    };
  }

  /** @param {any} event */
  #receive(event) {
    if (event.type === "turn.cancelled") {
      const { text_heard: textHeard, text_remaining: textRemaining, played_ms: playedMs } = event;
      this.#finish({ status: "interrupted", textHeard, textRemaining, playedMs });
    } else if (event.type === "error") {
      if (event.final || this.#cancellation) this.#fail(fromServer(event.error));
    } else if (this.#stopped) {
      // It was on its way when the turn was cancelled.
    } else if (event.type === "turn.started") {
      this.#started = true;
      this.#outbox = [];
      this.#samplesPerMs = event.sample_rate / 1000;
      if (this.#setup.plays) this.#poll = setInterval(() => this.#followPlayback(), POLL_MS);
    } else if (event.type === "speech.audio.delta") {
      const [startMs, durationMs] = [event.offset / this.#samplesPerMs, event.samples / this.#samplesPerMs];
      this.#receivedMs += durationMs;
      this.#noteAudio();
      this.#deliver({ data: event.data, startMs, durationMs });
    } else if (event.type === "turn.playing" || event.type === "turn.waiting") {
      this.#receivedMs = Infinity; // the audio goes past us, and only its end tells how much there was
      this.#noteAudio();
      this.#setup.track.follow?.(event.played_ms, event.type === "turn.playing");
    } else if (event.type === "speech.timings") {
      const segment = this.#transcript.update(event.segment);
      this.#guard(() => this.#setup.onTiming?.(segment));
    } else if (event.type === "speech.audio.done") {
      this.#connection?.listeners.delete(this.#setup.id);
      if (this.#setup.track.follow) this.#setup.track.follow((this.#receivedMs = event.audio_ms), false);
      this.#delivered = { status: event.status, textHeard: this.text, textRemaining: "", playedMs: this.#receivedMs };
      if (!this.#setup.plays || !this.#unplayed()) this.#finish(this.#delivered);
    }
  }

  #noteAudio() {
    this.#firstAudioMs ??= performance.now() - (this.#askedAt ?? performance.now());
  }

  /** @param {Chunk} chunk */
  #deliver(chunk) {
    if (this.#setup.plays) return this.#guard(() => this.#setup.track.write(chunk));
    this.#unread.push(chunk);
    this.#wakeReader();
  }

  /** @param {() => void} callersCode */
  #guard(callersCode) {
    try {
      callersCode();
    } catch (error) {
      this.#abandon(error);
    }
  }

  #followPlayback() {
    const played = Math.round(this.playedMs);
    if (this.#delivered) {
      if (!this.#unplayed()) this.#finish(this.#delivered);
    } else if (!this.#setup.track.follow && played >= this.#reportedMs + REPORT_EVERY_MS) {
      this.#send({ type: "turn.played", played_ms: (this.#reportedMs = played) });
    }
  }

  #unplayed() {
    return this.playedMs < this.#receivedMs - ROUNDING_MS;
  }

  #stop() {
    this.#stopped = true;
    this.#setup.track.stop();
    this.#unread = [];
    clearInterval(this.#poll);
    this.#wakeReader();
  }

  /**
   * Fail for a cause on our side, of which the server knows nothing.
   * @param {unknown} error
   */
  #abandon(error) {
    if (this.#stopped) return;
    this.#connection?.send({ type: "turn.cancel", turn_id: this.#setup.id });
    this.#fail(error);
  }

  /** @param {unknown} error */
  #fail(error) {
    if (this.#cancellation) return this.#finishUnanswered();
    this.#failure = { error };
    this.#stop();
    this.#connection?.listeners.delete(this.#setup.id);
    this.#outcome.reject(error);
  }

  /** The server cannot say what was heard, so the timings do. */
  #finishUnanswered() {
    const textHeard = this.#transcript.heardBy(this.#cutAt);
    const textRemaining = this.text.slice(textHeard.length);
    this.#finish({ status: "interrupted", textHeard, textRemaining, playedMs: this.#cutAt });
  }

  /** @param {Result} result */
  #finish(result) {
    this.#connection?.listeners.delete(this.#setup.id);
    clearInterval(this.#poll);
    this.#wakeReader();
    this.#cancellation?.resolve(result);
    this.#outcome.resolve(result);
  }
}

/** @typedef {{promise: Promise<Result>, resolve(result: Result): void, reject(error: unknown): void}} Deferred */

/** @returns {Deferred} */
function deferred() {
  const parts = /** @type {Deferred} */ ({});
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
}
