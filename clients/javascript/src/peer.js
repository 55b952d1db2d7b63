import { endpoint, refusal } from "./connection.js";
import { VoxtralError } from "./errors.js";

const WEBRTC = "/v1/audio/speech/webrtc";
const GATHER_MS = 2000; // for a STUN or TURN server that does not answer
const ICE_LINK = /<([^>]+)>; rel="ice-server"(?:; username="([^"]*)"; credential="([^"]*)")?/g;

/** One peer connection, with the part of a WebSocket's interface that `Connection` uses. */
export class Peer {
  connection = new RTCPeerConnection({ bundlePolicy: "max-bundle" });
  /** @type {(event: {data: string}) => void} */
  onmessage = () => {};
  /** @type {(event: {error?: unknown}) => void} */
  onclose = () => {};
  #channel;
  #aborter = new AbortController();
  #greeted = false;
  #hangUp = () => {};

  /**
   * @param {string | URL} server
   * @param {string | undefined} token
   * @param {boolean} microphone Whether to keep a place for one.
   */
  constructor(server, token, microphone) {
    this.audio = this.connection.addTransceiver("audio", { direction: microphone ? "sendrecv" : "recvonly" });
    this.#channel = this.connection.createDataChannel("voxtral-rt");
    this.#channel.onmessage = (event) => {
      this.#greeted = true;
      this.onmessage(event);
    };
    this.#channel.onclose = () => this.onclose({});
    this.connection.onconnectionstatechange = () => this.connection.connectionState === "failed" && this.onclose({});
    this.url = endpoint(server, "http", WEBRTC);
    this.#negotiate(token ? { Authorization: `Bearer ${token}` } : {}).catch((error) => this.onclose({ error }));
  }

  get maxMessageBytes() {
    return this.connection.sctp?.maxMessageSize;
  }

  /** @param {string} message */
  send(message) {
    if (this.#channel.readyState === "open") this.#channel.send(message);
  }

  close() {
    this.#aborter.abort();
    this.connection.close();
    if (!this.#greeted) this.#hangUp(); // or the server would keep waiting for us
  }

  /** @param {Record<string, string>} headers */
  async #negotiate(headers) {
    const links = (await this.#request({ headers })).headers.get("Link") ?? "";
    const iceServers = [...links.matchAll(ICE_LINK)].map(([, urls, username, credential]) => ({
      urls,
      username,
      credential,
    }));
    this.connection.setConfiguration({ ...this.connection.getConfiguration(), iceServers });
    await this.connection.setLocalDescription();
    if (iceServers.length) await this.#gathered(); // otherwise the server has no use for our candidates
    const body = this.connection.localDescription?.sdp;
    const reply = await this.#request({
      method: "POST",
      headers: { ...headers, "Content-Type": "application/sdp" },
      body,
    });
    const resource = new URL(reply.headers.get("Location") ?? "", this.url);
    this.#hangUp = () => void fetch(resource, { method: "DELETE", headers, keepalive: true }).catch(() => {});
    const sdp = await reply.text();
    if (!sdp.includes("a=candidate:")) {
      throw new VoxtralError("connection_failed", "The server has no network address for WebRTC. Use the WebSocket.");
    }
    await this.connection.setRemoteDescription({ type: "answer", sdp });
  }

  /** @param {RequestInit} options */
  async #request(options) {
    const response = await fetch(this.url, { ...options, signal: this.#aborter.signal });
    if (!response.ok) throw refusal(response, await response.json().catch(() => undefined));
    return response;
  }

  #gathered() {
    return new Promise((resolve) => {
      setTimeout(resolve, GATHER_MS);
      this.connection.onicecandidate = ({ candidate }) => candidate || resolve(undefined);
    });
  }
}
