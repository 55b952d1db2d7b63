export { VoxtralClient } from "./client.js";
export { createToken } from "./connection.js";
export { VoxtralError } from "./errors.js";
export { Player } from "./player.js";
export { WebRTCPlayer } from "./webrtc.js";

/** @typedef {import("./client.js").ClientOptions} ClientOptions */
/** @typedef {import("./client.js").Settings} Settings */
/** @typedef {import("./client.js").TurnOptions} TurnOptions */
/** @typedef {import("./connection.js").ServerInfo} ServerInfo */
/** @typedef {import("./output.js").Chunk} Chunk */
/** @typedef {import("./output.js").Format} Format */
/** @typedef {import("./output.js").Output} Output */
/** @typedef {import("./output.js").Track} Track */
/** @typedef {import("./speech.js").Result} Result */
/** @typedef {import("./speech.js").Speech} Speech */
/** @typedef {import("./transcript.js").Segment} Segment */
/** @typedef {import("./transcript.js").Word} Word */
