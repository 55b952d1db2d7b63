/** One turn. Get it from `say` or `sayStream`. */
export class Speech {
    /** @param {TurnSetup} setup */
    constructor(setup: TurnSetup);
    /**
     * Settles when the output has played the turn or, without an output, when all its audio has arrived.
     * A failure rejects it; an interruption does not.
     */
    get result(): Promise<Result>;
    /** All the text so far. */
    get text(): string;
    /** @returns {readonly Segment[]} The timings so far. */
    get segments(): readonly Segment[];
    get playedMs(): number;
    /** The text up to `playedMs`, estimated from the timings: for captions, or after a failure. */
    get textHeard(): string;
    /** From the turn's first text to the arrival of its first audio, once that has come. */
    get firstAudioMs(): number | undefined;
    get interruptible(): boolean;
    /** Whether all of the turn's audio has arrived. */
    get received(): boolean;
    /** Whether any of the turn is still to be heard. */
    get active(): boolean;
    /**
     * Add a raw token. Text for a turn that was cancelled or has failed is dropped.
     * @param {string} token
     */
    write(token: string): void;
    /** Speak all the text so far and keep the turn open, for example before a tool call. */
    flush(): void;
    /** End the turn's text. */
    end(): void;
    /**
     * Stop this turn now, even if it is not `interruptible`, and learn what was heard. Harmless when repeated or late.
     * @param {{playedMs?: number}} [options] The position reached, if you play the audio yourself.
     * @returns {Promise<Result>}
     */
    cancel({ playedMs }?: {
        playedMs?: number;
    }): Promise<Result>;
    /**
     * The audio, as fast as it is made. Leaving the loop early cancels the turn.
     * @returns {AsyncGenerator<Chunk, void>}
     */
    [Symbol.asyncIterator](): AsyncGenerator<Chunk, void>;
    #private;
}
export type Deferred = {
    promise: Promise<Result>;
    resolve(result: Result): void;
    reject(error: unknown): void;
};
export type Result = {
    status: "completed" | "truncated" | "interrupted";
    /**
     * In your original words.
     */
    textHeard: string;
    textRemaining: string;
    playedMs: number;
};
export type TurnSetup = {
    id: string;
    /**
     * The settings, as the server names them.
     */
    session: Record<string, unknown>;
    /**
     * Without them, the caller writes the text.
     */
    tokens?: Iterable<string> | AsyncIterable<string> | undefined;
    connect: () => Connection;
    track: Track;
    /**
     * Whether `track` is an output's, or only follows the chunks that the caller takes.
     */
    plays: boolean;
    interruptible: boolean;
    onTiming?: ((segment: Segment) => void) | undefined;
};
import type { Segment } from "./transcript.js";
import type { Chunk } from "./output.js";
import type { Connection } from "./connection.js";
import type { Track } from "./output.js";
