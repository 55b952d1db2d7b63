/** One conversation with a server. It connects when first needed, and again after a connection has ended. */
export class VoxtralClient {
    /**
     * @param {string | URL} server Such as `http://127.0.0.1:8000`. In a browser it may be relative to the page.
     * @param {ClientOptions} [options] Its settings are the defaults of every turn.
     */
    constructor(server: string | URL, options?: ClientOptions);
    /**
     * Connect now, so that the first turn does not wait for it.
     * @returns {Promise<ServerInfo>}
     */
    connect(): Promise<ServerInfo>;
    /**
     * Speak a text, or an LLM's tokens as they come. Returns at once; turns are spoken in order.
     * @param {string | AsyncIterable<string> | Iterable<string>} text
     * @param {TurnOptions} [options]
     */
    say(text: string | AsyncIterable<string> | Iterable<string>, options?: TurnOptions): Speech;
    /**
     * Start a turn whose text you give with `write`, `flush` and `end`.
     * @param {TurnOptions} [options]
     */
    sayStream(options?: TurnOptions): Speech;
    /**
     * Barge-in: stop every interruptible turn that is still to be heard. Harmless when there is none.
     * @param {{playedMs?: number}} [options] The position in the first such turn, if you play the audio yourself.
     * @returns {Promise<Result[]>} What was heard of each, in order.
     */
    interrupt({ playedMs }?: {
        playedMs?: number;
    }): Promise<Result[]>;
    /** Stop every turn and disconnect. Without an output, a turn whose audio has all arrived can still be read. */
    close(): void;
    #private;
}
export type Settings = {
    voice?: string | undefined;
    /**
     * Instead of `voice`: an audio file to take the voice from.
     */
    refAudio?: ArrayBuffer | Uint8Array<ArrayBufferLike> | undefined;
    /**
     * The default is the output's, or else `pcm_24000`.
     */
    format?: Format | undefined;
    language?: string | undefined;
    speed?: number | undefined;
    seed?: number | undefined;
    cfg?: number | undefined;
    noiseScale?: number | undefined;
    lexicon?: Record<string, string> | undefined;
    /**
     * If false, `interrupt` lets the turn go on.
     */
    interruptible?: boolean | undefined;
    live?: boolean | undefined;
    raw?: boolean | undefined;
};
export type TurnOptions = Settings & {
    onTiming?: (segment: Segment) => void;
};
export type ClientOptions = TurnOptions & ConnectionOptions & {
    output?: Output;
    onSpeechStart?: () => void;
};
import type { ServerInfo } from "./connection.js";
import { Speech } from "./speech.js";
import type { Result } from "./speech.js";
import type { Format } from "./output.js";
import type { Segment } from "./transcript.js";
import type { ConnectionOptions } from "./connection.js";
import type { Output } from "./output.js";
