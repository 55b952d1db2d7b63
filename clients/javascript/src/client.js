import { Connection, endpoint } from "./connection.js";
import { VoxtralError } from "./errors.js";
import { Clock } from "./output.js";
import { Speech } from "./speech.js";

/** @import { ConnectionOptions, ServerInfo } from "./connection.js" */
/** @import { Format, Output } from "./output.js" */
/** @import { Result } from "./speech.js" */
/** @import { Segment } from "./transcript.js" */

/**
 * @typedef {object} Settings
 * @property {string} [voice]
 * @property {Uint8Array | ArrayBuffer} [refAudio] Instead of `voice`: an audio file to take the voice from.
 * @property {Format} [format] The default is the output's, or else `pcm_24000`.
 * @property {string} [language]
 * @property {number} [speed]
 * @property {number} [seed]
 * @property {number} [cfg]
 * @property {number} [noiseScale]
 * @property {Record<string, string>} [lexicon]
 * @property {boolean} [interruptible] If false, `interrupt` lets the turn go on.
 * @property {boolean} [live]
 * @property {boolean} [raw]
 */

/** @typedef {Settings & {onTiming?: (segment: Segment) => void}} TurnOptions */
/** @typedef {TurnOptions & ConnectionOptions & {output?: Output, onSpeechStart?: () => void}} ClientOptions */

const REMEMBERED_TURNS = 64; // as on the server
const CALL_ARGUMENTS = 8192; // well within what every engine allows

/** One conversation with a server. It connects when first needed, and again after a connection has ended. */
export class VoxtralClient {
  #server;
  #access;
  #output;
  #defaults;
  #clock = new Clock();
  /** @type {Connection | undefined} */
  #connection;
  /** @type {Speech[]} */
  #turns = [];
  #turnCount = 0;
  #closed = false;

  /**
   * @param {string | URL} server Such as `http://127.0.0.1:8000`. In a browser it may be relative to the page.
   * @param {ClientOptions} [options] Its settings are the defaults of every turn.
   */
  constructor(server, options = {}) {
    const { apiKey, token, timeoutMs, WebSocket = globalThis.WebSocket, output, ...rest } = options;
    const { onSpeechStart = () => void this.interrupt(), ...defaults } = rest;
    if (!WebSocket) {
      throw invalid("There is no WebSocket. Use Node 22, or --experimental-websocket, or pass the WebSocket option.");
    }
    if (apiKey && "document" in globalThis) {
      throw invalid("A page would show apiKey to every visitor. Call createToken on your backend, and pass token.");
    }
    if (timeoutMs !== undefined && !(timeoutMs > 0 && timeoutMs < 2 ** 31)) {
      throw invalid(`timeoutMs must be above 0 and below 2 ** 31; got ${timeoutMs}.`);
    }
    this.#server = endpoint(server, "ws");
    this.#access = { apiKey, token, timeoutMs, WebSocket, connect: output?.connect?.bind(output), onSpeechStart };
    this.#output = output;
    this.#defaults = defaults;
  }

  /**
   * Connect now, so that the first turn does not wait for it.
   * @returns {Promise<ServerInfo>}
   */
  async connect() {
    return this.#connect().ready;
  }

  /**
   * Speak a text, or an LLM's tokens as they come. Returns at once; turns are spoken in order.
   * @param {string | AsyncIterable<string> | Iterable<string>} text
   * @param {TurnOptions} [options]
   */
  say(text, options) {
    const iterable = Symbol.asyncIterator in Object(text) || Symbol.iterator in Object(text);
    if (!iterable) throw new VoxtralError("invalid_text", "say takes a string, or an iterable of strings.");
    return this.#start(options, typeof text === "string" ? [text] : text);
  }

  /**
   * Start a turn whose text you give with `write`, `flush` and `end`.
   * @param {TurnOptions} [options]
   */
  sayStream(options) {
    return this.#start(options);
  }

  /**
   * Barge-in: stop every interruptible turn that is still to be heard. Harmless when there is none.
   * @param {{playedMs?: number}} [options] The position in the first such turn, if you play the audio yourself.
   * @returns {Promise<Result[]>} What was heard of each, in order.
   */
  interrupt({ playedMs } = {}) {
    const turns = this.#turns.filter((turn) => turn.active && turn.interruptible);
    if (playedMs === undefined) return Promise.all(turns.map((turn) => turn.cancel()));
    // The caller's playback may lag behind our clock, which then takes the last turn for finished.
    const cut = turns.length ? turns : this.#turns.slice(-1).filter((turn) => turn.interruptible);
    return Promise.all(cut.map((turn, index) => turn.cancel({ playedMs: index ? 0 : playedMs })));
  }

  /** Stop every turn and disconnect. Without an output, a turn whose audio has all arrived can still be read. */
  close() {
    this.#closed = true;
    for (const turn of this.#turns) if (turn.active && (this.#output || !turn.received)) turn.cancel();
    this.#connection?.close(new VoxtralError("closed", "The client was closed."));
  }

  /**
   * @param {TurnOptions} [options]
   * @param {AsyncIterable<string> | Iterable<string>} [tokens]
   */
  #start(options = {}, tokens) {
    this.#checkOpen();
    const output = this.#output;
    const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
    // A turn's `voice` takes the place of the client's `refAudio`, and the reverse.
    const replaced = (given.voice ?? given.refAudio) == null ? {} : { voice: undefined, refAudio: undefined };
    const merged = { ...this.#defaults, ...replaced, ...given };
    const { onTiming, interruptible = true, format, noiseScale, refAudio, ...settings } = merged;
    if (output && format && format !== output.format)
      throw invalid(`The output plays ${output.format}, not ${format}.`);
    for (const [name, value] of Object.entries({ ...settings, noiseScale })) {
      // JSON would turn it into null, which means the default.
      if (typeof value === "number" && !Number.isFinite(value)) throw invalid(`${name} must be finite; got ${value}.`);
    }
    const paced = !!output && !output.connect;
    const transport = { format: format ?? output?.format ?? "pcm_24000", binary: true, timings: true, paced };
    const speech = new Speech({
      id: `t${++this.#turnCount}`,
      session: { noise_scale: noiseScale, ref_audio: base64(refAudio), ...settings, ...transport },
      tokens,
      connect: () => this.#connect(),
      track: (output ?? this.#clock).open(),
      plays: !!output,
      interruptible,
      onTiming,
    });
    // Without an output, a turn that nobody reads stays active for ever.
    const kept = this.#turns.filter((turn, at, all) => output || !turn.received || all.length - at < REMEMBERED_TURNS);
    this.#turns = [...kept.filter((turn) => turn.active), speech];
    return speech;
  }

  #checkOpen() {
    if (this.#closed) throw new VoxtralError("closed", "The client was closed.");
  }

  #connect() {
    this.#checkOpen();
    if (!this.#connection || this.#connection.closed) this.#connection = new Connection(this.#server, this.#access);
    return this.#connection;
  }
}

/** @param {Settings["refAudio"]} clip */
function base64(clip) {
  if (clip == null) return undefined;
  const bytes = clip instanceof ArrayBuffer ? new Uint8Array(clip) : clip;
  if (!(bytes instanceof Uint8Array)) throw invalid("refAudio must be a file's bytes: a Uint8Array or an ArrayBuffer.");
  if (!bytes.length) throw new VoxtralError("invalid_clip", "The clip is empty.");
  let text = "";
  for (let at = 0; at < bytes.length; at += CALL_ARGUMENTS) {
    text += Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + CALL_ARGUMENTS));
  }
  return btoa(text);
}

/** @param {string} message */
function invalid(message) {
  return new VoxtralError("invalid_option", message);
}
