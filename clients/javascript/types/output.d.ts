/**
 * @typedef {`pcm_${8000 | 16000 | 22050 | 24000 | 44100 | 48000}` | "float32_24000" | "mulaw_8000" | "alaw_8000"
 *   | "opus_24000" | "wav" | "flac" | "mp3" | "aac" | "ogg"} Format
 */
/**
 * @typedef {object} Chunk
 * @property {Uint8Array} data Whole samples, alone in their buffer, so `new Int16Array(data.buffer)` works.
 * @property {number} startMs From the start of the turn.
 * @property {number} durationMs
 */
/**
 * @typedef {object} Track One turn's audio in an output.
 * @property {(chunk: Chunk) => void} write Queue a chunk behind all that was written before.
 * @property {() => void} stop Drop what is left of this turn. `playedMs` is then final.
 * @property {number} playedMs How much of the turn the listener has heard.
 * @property {(positionMs: number, playing: boolean) => void} [follow] In place of `write`, where the server paces.
 */
/**
 * @typedef {object} Output Something that plays turns, such as a `Player`.
 * @property {Format} format
 * @property {() => Track} open Called once for each turn.
 * @property {(server: string | URL, token?: string) => object} [connect] A transport of its own, as `WebRTCPlayer` has.
 */
/** Stands in for an output where the caller plays the audio: each chunk taken plays in real time after the last. */
export class Clock {
    /** @returns {Track} */
    open(): Track;
    #private;
}
export type Format = `pcm_${8000 | 16000 | 22050 | 24000 | 44100 | 48000}` | "float32_24000" | "mulaw_8000" | "alaw_8000" | "opus_24000" | "wav" | "flac" | "mp3" | "aac" | "ogg";
export type Chunk = {
    /**
     * Whole samples, alone in their buffer, so `new Int16Array(data.buffer)` works.
     */
    data: Uint8Array;
    /**
     * From the start of the turn.
     */
    startMs: number;
    durationMs: number;
};
/**
 * One turn's audio in an output.
 */
export type Track = {
    /**
     * Queue a chunk behind all that was written before.
     */
    write: (chunk: Chunk) => void;
    /**
     * Drop what is left of this turn. `playedMs` is then final.
     */
    stop: () => void;
    /**
     * How much of the turn the listener has heard.
     */
    playedMs: number;
    /**
     * In place of `write`, where the server paces.
     */
    follow?: ((positionMs: number, playing: boolean) => void) | undefined;
};
/**
 * Something that plays turns, such as a `Player`.
 */
export type Output = {
    format: Format;
    /**
     * Called once for each turn.
     */
    open: () => Track;
    /**
     * A transport of its own, as `WebRTCPlayer` has.
     */
    connect?: ((server: string | URL, token?: string) => object) | undefined;
};
