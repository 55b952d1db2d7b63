/**
 * The address of `path` on a server that may be mounted under a prefix.
 * @param {string | URL} server
 * @param {"http" | "ws"} scheme
 * @param {string} [path]
 */
export function endpoint(server: string | URL, scheme: "http" | "ws", path?: string): string;
/**
 * Exchange the API key, on your backend, for a short-lived token that a browser can connect with.
 * @param {string | URL} server
 * @param {{apiKey?: string, expiresInSeconds?: number, timeoutMs?: number}} [options]
 * @returns {Promise<string>}
 */
export function createToken(server: string | URL, { apiKey, expiresInSeconds, timeoutMs }?: {
    apiKey?: string;
    expiresInSeconds?: number;
    timeoutMs?: number;
}): Promise<string>;
/**
 * @param {{url: string, status: number}} response
 * @param {any} body The reply's JSON, if it was JSON.
 */
export function refusal({ url, status }: {
    url: string;
    status: number;
}, body: any): VoxtralError;
/** One WebSocket or data channel, which hands each event to the turn that it names. Once closed, it stays closed. */
export class Connection {
    /**
     * @param {string | URL} server
     * @param {ConnectionOptions & Hooks} options
     */
    constructor(server: string | URL, options: ConnectionOptions & Hooks);
    /** @type {Map<string, Listener>} The turns that await an event. */
    listeners: Map<string, Listener>;
    closed: boolean;
    /** @type {ServerInfo | undefined} Set once the server has greeted us. */
    info: ServerInfo | undefined;
    /** @type {Promise<ServerInfo>} */
    ready: Promise<ServerInfo>;
    /** @param {object} message */
    send(message: object): void;
    /** @param {VoxtralError} error What the turns that are left are told. */
    close(error: VoxtralError): void;
    #private;
}
export type ServerInfo = {
    model: string;
    /**
     * The default one.
     */
    voice: string;
    voices: string[];
    languages: string[];
    formats: string[];
    /**
     * Named as in the protocol, such as `max_text_chars`.
     */
    limits: Record<string, number>;
};
export type ConnectionOptions = {
    /**
     * For backends only.
     */
    apiKey?: string | undefined;
    /**
     * For browsers. A function is called for each connection.
     */
    token?: string | (() => string | Promise<string>) | undefined;
    /**
     * How long the server may take to connect or to answer a ping. The default is 10,000.
     */
    timeoutMs?: number | undefined;
    /**
     * Where there is no global one, as in Node 20.
     */
    WebSocket?: (new (url: string, protocols: string[]) => any) | undefined;
};
export type Hooks = {
    /**
     * Gives something to use in place of a WebSocket.
     */
    connect?: ((server: string | URL, token?: string) => any) | undefined;
    onSpeechStart?: (() => void) | undefined;
};
/**
 * A turn, as its connection sees it.
 */
export type Listener = {
    receive: (event: any) => void;
    /**
     * With `resend`, no audio was under way.
     */
    lost: (error: VoxtralError, resend: boolean) => void;
    started: () => boolean;
};
import { VoxtralError } from "./errors.js";
