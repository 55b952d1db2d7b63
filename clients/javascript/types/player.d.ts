/** Plays a client's turns through Web Audio, back to back, and knows how much of each has been heard. */
export class Player {
    /**
     * @param {object} [options]
     * @param {AudioNode} [options.destination] A node of your own context, such as an analyser, in place of the speakers.
     * @param {number} [options.bufferMs] The wait before sound starts, which absorbs the network's jitter. Default 60.
     */
    constructor({ destination, bufferMs }?: {
        destination?: AudioNode | undefined;
        bufferMs?: number | undefined;
    });
    /** How often a turn's audio came too late to follow on. A wait for more text counts too. */
    gaps: number;
    context: AudioContext;
    format: Format;
    /** Hold playback where it is, until `resume` or until nothing is left to play. It suspends the whole context. */
    pause(): Promise<void>;
    /** Play on. Browsers allow sound only after a click or a key press, so a first call belongs in such a handler. */
    resume(): Promise<void>;
    /** Release the sound device, unless the context is yours. Close the client first. */
    close(): Promise<void>;
    /** @returns {Track} */
    open(): Track;
    #private;
}
/**
 * Times are in sample frames of the context's clock, so that rounding can never open a gap between two chunks.
 */
export type Piece = {
    buffer: AudioBuffer;
    turn: Turn;
    start: number;
    source?: AudioBufferSourceNode;
};
/**
 * Times are in sample frames of the context's clock, so that rounding can never open a gap between two chunks.
 */
export type Turn = {
    volume: GainNode;
    written: number;
    stopped: boolean;
};
import type { Format } from "./output.js";
import type { Track } from "./output.js";
