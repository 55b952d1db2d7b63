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
  text = "";
  /** @type {Segment[]} */
  segments = [];
  /** @type {number[]} The offsets, in code points, of the characters that take two units. */
  #pairs = [];
  #halfPair = "";

  get codePoints() {
    return this.text.length - this.#pairs.length;
  }

  /**
   * Add a token, and give the part of it that can be sent: a character that was cut in two waits for its other half.
   * @param {string} token
   */
  append(token) {
    const joined = this.#halfPair + token;
    this.#halfPair = /[\ud800-\udbff]$/.test(joined) ? joined.slice(-1) : "";
    const text = joined.slice(0, joined.length - this.#halfPair.length).replace(/\p{Surrogate}/gu, "\ufffd");
    for (const { index } of text.matchAll(/[\u{10000}-\u{10ffff}]/gu)) {
      this.#pairs.push(this.text.length + index - this.#pairs.length);
    }
    this.text += text;
    return text;
  }

  /**
   * @param {any} timing The `segment` of a `speech.timings` event.
   * @returns {Segment}
   */
  update(timing) {
    const { index, spoken, final } = timing;
    const words = timing.words.map((/** @type {any} */ word) => this.#span(word));
    return (this.segments[index] = { ...this.#span(timing), index, spoken, final, words });
  }

  /**
   * The text up to the last word that had ended by this position.
   * @param {number} playedMs
   */
  heardBy(playedMs) {
    const spans = this.segments.flatMap((segment) => [...segment.words, segment]);
    return this.text.slice(0, spans.filter((span) => span.endMs <= playedMs).at(-1)?.end ?? 0);
  }

  /** @param {any} span */
  #span(span) {
    const [start, end] = [span.start, span.end].map((offset) => offset + this.#pairsBefore(offset));
    return { text: this.text.slice(start, end), start, end, startMs: span.start_ms, endMs: span.end_ms };
  }

  /** @param {number} offset */
  #pairsBefore(offset) {
    const count = this.#pairs.findIndex((pair) => pair >= offset);
    return count < 0 ? this.#pairs.length : count;
  }
}
