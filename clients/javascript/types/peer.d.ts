/** One peer connection, with the part of a WebSocket's interface that `Connection` uses. */
export class Peer {
    /**
     * @param {string | URL} server
     * @param {string | undefined} token
     * @param {boolean} microphone Whether to keep a place for one.
     */
    constructor(server: string | URL, token: string | undefined, microphone: boolean);
    connection: RTCPeerConnection;
    /** @type {(event: {data: string}) => void} */
    onmessage: (event: {
        data: string;
    }) => void;
    /** @type {(event: {error?: unknown}) => void} */
    onclose: (event: {
        error?: unknown;
    }) => void;
    audio: RTCRtpTransceiver;
    url: string;
    get maxMessageBytes(): number | undefined;
    /** @param {string} message */
    send(message: string): void;
    close(): void;
    #private;
}
