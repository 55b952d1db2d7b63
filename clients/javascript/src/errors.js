/** Every failure of the client or the server. */
export class VoxtralError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {{retryable?: boolean, retryAfterMs?: number, cause?: unknown}} [details]
   */
  constructor(code, message, { retryable = false, retryAfterMs, cause } = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.name = "VoxtralError";
    /** The stable name of the failure, such as "overloaded". */
    this.code = code;
    /** Whether the same request may succeed later. */
    this.retryable = retryable;
    this.retryAfterMs = retryAfterMs;
  }
}

/** @param {{name: string, message: string, retryable?: boolean, retry_after_ms?: number | null}} error */
export function fromServer({ name, message, retryable, retry_after_ms }) {
  return new VoxtralError(name, message, { retryable, retryAfterMs: retry_after_ms ?? undefined });
}
