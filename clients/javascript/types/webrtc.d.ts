/** An output that makes its client connect by WebRTC. The server paces the audio, and says when each turn plays. */
export class WebRTCPlayer {
    /**
     * @param {object} [options]
     * @param {AudioNode} [options.destination] A node of your own context, such as an analyser, in place of the speakers.
     * @param {boolean} [options.microphone] Keep a place in the connection for `setMicrophone`.
     */
    constructor({ destination, microphone }?: {
        destination?: AudioNode | undefined;
        microphone?: boolean | undefined;
    });
    /** @type {Format} */
    format: Format;
    /** How often the server ran out of a turn's audio. A wait for more text counts too. */
    gaps: number;
    context: AudioContext;
    /** The current connection, for `getStats`. */
    get peerConnection(): RTCPeerConnection | undefined;
    /** Once connected: whether the server has agreed to listen to a microphone, for which it needs its `vad` extra. */
    get serverListens(): boolean;
    /**
     * Send this track to the server from now on, or with `null` none. The track stays yours to stop.
     * @param {MediaStreamTrack | null} track
     */
    setMicrophone(track: MediaStreamTrack | null): Promise<void>;
    /** Release the sound device, unless the context is yours. Close the client first. */
    close(): Promise<void>;
    /**
     * Called by the client, in place of opening a WebSocket.
     * @param {string | URL} server
     * @param {string} [token]
     * @returns {object}
     */
    connect(server: string | URL, token?: string): object;
    /** @returns {Track} */
    open(): Track;
    #private;
}
/**
 * A stretch of a turn that the server sent without a break. `at` is when it is heard, on `performance.now`'s clock.
 */
export type Run = {
    at: number;
    fromMs: number;
    toMs: number;
};
import type { Format } from "./output.js";
import type { Track } from "./output.js";
