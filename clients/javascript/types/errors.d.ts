/** @param {{name: string, message: string, retryable?: boolean, retry_after_ms?: number | null}} error */
export function fromServer({ name, message, retryable, retry_after_ms }: {
    name: string;
    message: string;
    retryable?: boolean;
    retry_after_ms?: number | null;
}): VoxtralError;
/** Every failure of the client or the server. */
export class VoxtralError extends Error {
    /**
     * @param {string} code
     * @param {string} message
     * @param {{retryable?: boolean, retryAfterMs?: number, cause?: unknown}} [details]
     */
    constructor(code: string, message: string, { retryable, retryAfterMs, cause }?: {
        retryable?: boolean;
        retryAfterMs?: number;
        cause?: unknown;
    });
    /** The stable name of the failure, such as "overloaded". */
    code: string;
    /** Whether the same request may succeed later. */
    retryable: boolean;
    retryAfterMs: number | undefined;
}
