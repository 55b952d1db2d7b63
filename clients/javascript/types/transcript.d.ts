/**
 * @typedef {object} Word Its times are estimates, in milliseconds from the start of the turn.
 * @property {string} text Equal to `speech.text.slice(start, end)`.
 * @property {number} start
 * @property {number} end
 * @property {number} startMs
 * @property {number} endMs
 */
/**
 * @typedef {Word & {index: number, spoken: string, final: boolean, words: Word[]}} Segment
 * `spoken` is what the model was given. Once `final`, the segment's own times are exact.
 */
/** A turn's text and timings. The server counts code points, and JavaScript's strings count UTF-16 units. */
export class Transcript {
    text: string;
    /** @type {Segment[]} */
    segments: Segment[];
    get codePoints(): number;
    /**
     * Add a token, and give the part of it that can be sent: a character that was cut in two waits for its other half.
     * @param {string} token
     */
    append(token: string): string;
    /**
     * @param {any} timing The `segment` of a `speech.timings` event.
     * @returns {Segment}
     */
    update(timing: any): Segment;
    /**
     * The text up to the last word that had ended by this position.
     * @param {number} playedMs
     */
    heardBy(playedMs: number): string;
    #private;
}
/**
 * Its times are estimates, in milliseconds from the start of the turn.
 */
export type Word = {
    /**
     * Equal to `speech.text.slice(start, end)`.
     */
    text: string;
    start: number;
    end: number;
    startMs: number;
    endMs: number;
};
/**
 * `spoken` is what the model was given. Once `final`, the segment's own times are exact.
 */
export type Segment = Word & {
    index: number;
    spoken: string;
    final: boolean;
    words: Word[];
};
