import { fromServer, VoxtralError } from "./errors.js";

/**
 * @typedef {object} ServerInfo
 * @property {string} model
 * @property {string} voice The default one.
 * @property {string[]} voices
 * @property {string[]} languages
 * @property {string[]} formats
 * @property {Record<string, number>} limits Named as in the protocol, such as `max_text_chars`.
 */

/**
 * @typedef {object} ConnectionOptions
 * @property {string} [apiKey] For backends only.
 * @property {string | (() => string | Promise<string>)} [token] For browsers. A function is called for each connection.
 * @property {number} [timeoutMs] How long the server may take to connect or to answer a ping. The default is 10,000.
 * @property {new (url: string, protocols: string[]) => any} [WebSocket] Where there is no global one, as in Node 20.
 */

/**
 * @typedef {object} Hooks
 * @property {(server: string | URL, token?: string) => any} [connect] Gives something to use in place of a WebSocket.
 * @property {() => void} [onSpeechStart]
 */

/**
 * @typedef {object} Listener A turn, as its connection sees it.
 * @property {(event: any) => void} receive
 * @property {(error: VoxtralError, resend: boolean) => void} lost With `resend`, no audio was under way.
 * @property {() => boolean} started
 */

const REALTIME = "/v1/audio/speech/realtime";
const TIMEOUT_MS = 10_000;
const ids = new TextDecoder();

/**
 * The address of `path` on a server that may be mounted under a prefix.
 * @param {string | URL} server
 * @param {"http" | "ws"} scheme
 * @param {string} [path]
 */
export function endpoint(server, scheme, path = REALTIME) {
  let url;
  try {
    url = new URL(server, globalThis.location?.href);
  } catch {
    // Refused below.
  }
  if (!url || !/^(http|ws)s?:$/.test(url.protocol) || url.username || url.password) {
    throw new VoxtralError("invalid_option", "The server's URL must look like http://host:8000 or wss://host.");
  }
  const prefix = url.pathname.replace(/(\/v1(\/audio\/speech\/realtime)?)?\/*$/, "");
  return `${scheme}${/^(https|wss):/.test(url.protocol) ? "s" : ""}://${url.host}${prefix}${path}`;
}

/**
 * Exchange the API key, on your backend, for a short-lived token that a browser can connect with.
 * @param {string | URL} server
 * @param {{apiKey?: string, expiresInSeconds?: number, timeoutMs?: number}} [options]
 * @returns {Promise<string>}
 */
export async function createToken(server, { apiKey, expiresInSeconds, timeoutMs = TIMEOUT_MS } = {}) {
  const url = endpoint(server, "http", "/v1/audio/tokens");
  if (apiKey && !/^[ -~]+$/.test(apiKey.trim())) {
    // fetch would refuse it too, but with the key in its message.
    throw new VoxtralError("invalid_option", "apiKey must be printable ASCII on one line.");
  }
  const signal = AbortSignal.timeout(timeoutMs);
  const post = () =>
    fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey.trim()}` }) },
      body: JSON.stringify({ expires_in: expiresInSeconds }),
      signal,
    });
  // The first try may meet a kept-alive connection that has died, as after a restart.
  const response = await post()
    .catch(post)
    .catch((cause) => {
      throw new VoxtralError("connection_failed", `Cannot reach ${url}.`, { retryable: true, cause });
    });
  const body = await response.json().catch(() => undefined);
  if (response.ok && body?.token) return body.token;
  throw refusal(response, body);
}

/**
 * @param {{url: string, status: number}} response
 * @param {any} body The reply's JSON, if it was JSON.
 */
export function refusal({ url, status }, body) {
  const { code = "connection_failed", message = `${url} gave an unexpected reply (HTTP ${status}).` } =
    body?.error ?? {};
  return new VoxtralError(code, message, { retryable: status === 429 || status >= 500 });
}

/** One WebSocket or data channel, which hands each event to the turn that it names. Once closed, it stays closed. */
export class Connection {
  /** @type {Map<string, Listener>} The turns that await an event. */
  listeners = new Map();
  closed = false;
  /** @type {ServerInfo | undefined} Set once the server has greeted us. */
  info;
  /** @type {Promise<ServerInfo>} */
  ready;
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {VoxtralError | undefined} What the server last said, if that was an error about the whole connection. */
  #reason;
  /** @type {(error: unknown) => void} */
  #reject = () => {};
  #watchdog;
  #quietTicks = 0;

  /**
   * @param {string | URL} server
   * @param {ConnectionOptions & Hooks} options
   */
  constructor(server, options) {
    const timeoutMs = options.timeoutMs ?? TIMEOUT_MS;
    this.#watchdog = setInterval(() => this.#watch(timeoutMs), timeoutMs / 2);
    this.ready = new Promise((resolve, reject) => {
      this.#reject = reject;
      this.#open(server, options, resolve).catch((cause) => {
        const failed = new VoxtralError("connection_failed", `Cannot connect: ${cause?.message}`, { cause });
        this.close(cause instanceof VoxtralError ? cause : failed);
      });
    });
  }

  /** @param {object} message */
  send(message) {
    if (!this.closed) this.#socket?.send(JSON.stringify(message));
  }

  /** @param {VoxtralError} error What the turns that are left are told. */
  close(error) {
    if (this.closed) return;
    this.closed = true;
    clearInterval(this.#watchdog);
    this.#socket?.close();
    this.#reject(error);
    const turns = [...this.listeners.values()];
    const resend = error.retryable && turns.every((turn) => !turn.started());
    for (const turn of turns) turn.lost(error, resend);
  }

  /**
   * @param {string | URL} server
   * @param {ConnectionOptions & Hooks} options
   * @param {(info: ServerInfo) => void} greeted
   */
  async #open(server, { apiKey, token, timeoutMs, WebSocket = globalThis.WebSocket, connect, onSpeechStart }, greeted) {
    // The standard WebSocket cannot send a header, so a key too is exchanged for a token.
    if (apiKey) token = await createToken(server, { apiKey, timeoutMs });
    if (typeof token === "function") token = await token();
    if (this.closed) return;
    const protocols = token ? ["voxtral-rt", `voxtral-rt.token.${token}`] : [];
    /** @type {WebSocket & {maxMessageBytes?: number}} */
    const socket = (this.#socket = connect?.(server, token) ?? new WebSocket(endpoint(server, "ws"), protocols));
    const url = socket.url;
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => {
      if (this.closed) return;
      const event = typeof data === "string" ? JSON.parse(data) : audioEvent(data);
      this.#quietTicks = 0;
      this.#reason = event.type === "error" && !event.turn_id ? fromServer(event.error) : undefined;
      if (event.type === "session.created") {
        const { session, voices, languages, formats, limits } = event;
        if ((socket.maxMessageBytes ?? Infinity) < limits.max_message_bytes) {
          limits.max_message_bytes = socket.maxMessageBytes;
        }
        greeted((this.info = { model: session.model, voice: session.voice, voices, languages, formats, limits }));
      }
      if (event.type === "input_audio.speech_started") onSpeechStart?.();
      this.listeners.get(event.turn_id)?.receive(event);
    };
    // Node reports a failed handshake with an error alone, and browsers hide its status.
    socket.onclose = socket.onerror = (/** @type {any} */ event) => {
      const hint = "Check that the server is running, that the key or token is valid and that the origin is allowed.";
      const [code, message] = this.info
        ? ["connection_lost", `The connection to ${url} was lost.`]
        : ["connection_failed", `Cannot connect to ${url}. ${hint}`];
      const reason = this.#reason;
      if (event?.error instanceof VoxtralError) return this.close(event.error);
      this.close(new VoxtralError(reason?.code ?? code, reason?.message ?? message, { ...reason, retryable: true }));
    };
  }

  /**
   * A network that has gone away closes nothing, so ask for a sign of life while anything waits on the server.
   * @param {number} timeoutMs
   */
  #watch(timeoutMs) {
    this.#quietTicks = this.info && !this.listeners.size ? 0 : this.#quietTicks + 1;
    if (this.info && this.#quietTicks === 1) this.send({ type: "ping" });
    if (this.#quietTicks < (this.info ? 3 : 2)) return;
    const code = this.info ? "connection_lost" : "connection_failed";
    this.close(new VoxtralError(code, `The server did not answer within ${timeoutMs} ms.`, { retryable: true }));
  }
}

/** @param {ArrayBuffer} frame */
function audioEvent(frame) {
  const header = new DataView(frame);
  const start = 9 + header.getUint8(8);
  return {
    type: "speech.audio.delta",
    offset: header.getUint32(0, true),
    samples: header.getUint32(4, true),
    turn_id: ids.decode(frame.slice(9, start)),
    data: new Uint8Array(frame.slice(start)),
  };
}
