import { VoxtralError } from "./errors.js";
import { Peer } from "./peer.js";

/** @import { Format, Track } from "./output.js" */

/**
 * A stretch of a turn that the server sent without a break. `at` is when it is heard, on `performance.now`'s clock.
 * @typedef {{at: number, fromMs: number, toMs: number}} Run
 */

const FADE_SECONDS = 0.004;
const PACKET_MS = 20;
const USUAL_BUFFER_MS = 60; // until the jitter buffer has been measured
const STATS_MS = 500;
const TAIL_MS = 400; // how long a stopped turn may still be coming out of the jitter buffer

/** An output that makes its client connect by WebRTC. The server paces the audio, and says when each turn plays. */
export class WebRTCPlayer {
  /** @type {Format} */
  format = "opus_24000";
  /** How often the server ran out of a turn's audio. A wait for more text counts too. */
  gaps = 0;
  #volume;
  #ownsContext;
  #wantsMicrophone;
  /** @type {MediaStreamTrack | null} */
  #microphone = null;
  /** @type {Peer | undefined} */
  #peer;
  #release = () => {};
  #bufferMs = USUAL_BUFFER_MS;
  #stoppedAt = -Infinity;
  /** @type {Run[] | undefined} Those of the turn that began last, unless it was stopped. */
  #latest;

  /**
   * @param {object} [options]
   * @param {AudioNode} [options.destination] A node of your own context, such as an analyser, in place of the speakers.
   * @param {boolean} [options.microphone] Keep a place in the connection for `setMicrophone`.
   */
  constructor({ destination, microphone = false } = {}) {
    if (!globalThis.AudioContext || !globalThis.RTCPeerConnection) {
      throw new VoxtralError("playback_error", "WebRTCPlayer needs a browser's WebRTC and Web Audio.");
    }
    this.context = /** @type {AudioContext} */ (destination?.context ?? new AudioContext());
    this.#volume = new GainNode(this.context);
    this.#volume.connect(destination ?? this.context.destination);
    this.#ownsContext = !destination;
    this.#wantsMicrophone = microphone;
  }

  /** The current connection, for `getStats`. */
  get peerConnection() {
    return this.#peer?.connection;
  }

  /** Once connected: whether the server has agreed to listen to a microphone, for which it needs its `vad` extra. */
  get serverListens() {
    return this.#peer?.audio.currentDirection === "sendrecv";
  }

  /**
   * Send this track to the server from now on, or with `null` none. The track stays yours to stop.
   * @param {MediaStreamTrack | null} track
   */
  async setMicrophone(track) {
    if (track && !this.serverListens) {
      const needs = "the option microphone: true, a connected client, and a server with the vad extra";
      throw new VoxtralError("invalid_option", `Sending a microphone needs ${needs}.`);
    }
    this.#microphone = track;
    if (this.#peer?.connection.signalingState !== "closed") await this.#peer?.audio.sender.replaceTrack(track);
  }

  /** Release the sound device, unless the context is yours. Close the client first. */
  async close() {
    this.#release();
    this.#volume.disconnect();
    if (this.#ownsContext && this.context.state !== "closed") await this.context.close();
  }

  /**
   * Called by the client, in place of opening a WebSocket.
   * @param {string | URL} server
   * @param {string} [token]
   * @returns {object}
   */
  connect(server, token) {
    this.#release();
    const peer = (this.#peer = new Peer(server, token, this.#wantsMicrophone));
    if (this.#microphone) peer.audio.sender.replaceTrack(this.#microphone).catch(() => {}); // it has closed already
    const stream = new MediaStream([peer.audio.receiver.track]);
    // Chromium decodes a remote track only while a media element plays it.
    /** @type {HTMLAudioElement} */
    const element = Object.assign(new Audio(), { srcObject: stream, muted: true, autoplay: true });
    const source = new MediaStreamAudioSourceNode(this.context, { mediaStream: stream });
    source.connect(this.#volume);
    const measuring = this.#measureBuffer(peer);
    this.#release = () => {
      clearInterval(measuring);
      source.disconnect();
      element.srcObject = null;
      this.#release = () => {};
    };
    return peer;
  }

  /** @returns {Track} */
  open() {
    if (this.context.state === "closed") throw new VoxtralError("playback_error", "The player was closed.");
    this.context.resume().catch(() => {}); // refused only if the context closes first
    /** @type {Run[]} */
    const runs = [];
    let played = 0;
    let stopped = false;
    const playedMs = () => (played = stopped ? played : Math.max(played, positionIn(runs)));
    return {
      write: () => {},
      follow: (positionMs, playing) => {
        if (playing) return this.#play(runs, positionMs);
        if (runs.length) runs[runs.length - 1].toMs = positionMs;
      },
      stop: () => {
        if (stopped) return;
        playedMs();
        stopped = true;
        this.#silence(runs);
      },
      get playedMs() {
        return playedMs();
      },
    };
  }

  /**
   * @param {Run[]} runs
   * @param {number} fromMs
   */
  #play(runs, fromMs) {
    const { currentTime, baseLatency, outputLatency = 0 } = this.context;
    const now = performance.now();
    if (runs.length) this.gaps++;
    runs.push({ at: now + this.#bufferMs + 1000 * (baseLatency + outputLatency), fromMs, toMs: Infinity });
    this.#latest = runs;
    const waitMs = Math.max(Math.min(this.#bufferMs - PACKET_MS, this.#stoppedAt + TAIL_MS - now), 0);
    this.#volume.gain.setTargetAtTime(1, currentTime + waitMs / 1000, FADE_SECONDS);
  }

  /**
   * Audio in the jitter buffer cannot be recalled, so it is muted, unless another turn is being heard.
   * @param {Run[]} runs
   */
  #silence(runs) {
    if (this.#latest === runs) this.#latest = undefined;
    if (this.#latest && positionIn(this.#latest) < this.#latest[this.#latest.length - 1].toMs) return;
    this.#stoppedAt = performance.now();
    this.#volume.gain.cancelScheduledValues(this.context.currentTime);
    this.#volume.gain.setTargetAtTime(0, this.context.currentTime, FADE_SECONDS);
  }

  /** @param {Peer} peer */
  #measureBuffer(peer) {
    let before = { jitterBufferDelay: 0, jitterBufferEmittedCount: 0 };
    const timer = setInterval(async () => {
      if (peer.connection.signalingState === "closed") return clearInterval(timer);
      (await peer.audio.receiver.getStats().catch(() => undefined))?.forEach((report) => {
        if (report.type !== "inbound-rtp") return;
        const samples = report.jitterBufferEmittedCount - before.jitterBufferEmittedCount;
        if (samples > 0) this.#bufferMs = (1000 * (report.jitterBufferDelay - before.jitterBufferDelay)) / samples;
        before = report;
      });
    }, STATS_MS);
    return timer;
  }
}

/** @param {Run[]} runs */
function positionIn(runs) {
  const now = performance.now();
  const run = runs.filter(({ at }) => at <= now).at(-1);
  return run ? Math.min(run.fromMs + now - run.at, run.toMs) : 0;
}
