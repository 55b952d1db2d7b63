import { Player, VoxtralClient, WebRTCPlayer } from "./client/index.js";

const AUTO_TIMEOUT_MS = 5000; // blocked UDP gives no error, only silence
const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? undefined;

/**
 * Connect by `webrtc` or `websocket`, or with `auto` by the first of them that works.
 * `options` are `destination`, an audio node, and `onSpeechStart`.
 */
export async function openLink(transport, options) {
  if (transport !== "auto") return open(transport, options);
  try {
    return await open("webrtc", options, AUTO_TIMEOUT_MS);
  } catch (error) {
    if (error.code === "unauthorized") throw error;
    return { ...(await open("websocket", options)), name: "WebSocket (no WebRTC)" };
  }
}

async function open(transport, { destination, onSpeechStart }, timeoutMs) {
  const webrtc = transport === "webrtc";
  const player = webrtc ? new WebRTCPlayer({ destination, microphone: true }) : new Player({ destination });
  const client = new VoxtralClient(".", { output: player, token, timeoutMs, onSpeechStart });
  const close = () => {
    client.close();
    player.close();
  };
  try {
    return { name: webrtc ? "WebRTC" : "WebSocket", client, player, close, info: await client.connect() };
  } catch (error) {
    close();
    throw error;
  }
}
