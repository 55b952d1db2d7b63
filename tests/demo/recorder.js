// Runs before the page. It notes the page's peer connections, and records what the page sends to the speakers.
window.peers = [];
window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(...options) {
    super(...options);
    peers.push(this);
  }
};

const connect = AudioNode.prototype.connect;
AudioNode.prototype.connect = function (target, ...rest) {
  if (target instanceof AudioDestinationNode) window.speakers ??= this;
  return connect.call(this, target, ...rest);
};

/** Gives a function that stops recording, and gives the samples. Times are on the audio clock, so load cannot skew them. */
window.record = () => {
  const { context } = speakers;
  const tap = new AnalyserNode(context, { fftSize: 32768 });
  speakers.connect(tap);
  const blocks = [];
  const read = () => {
    const [before, samples] = [context.currentTime, new Float32Array(tap.fftSize)];
    tap.getFloatTimeDomainData(samples);
    if (context.currentTime === before) blocks.push([Math.round(before * context.sampleRate), samples]);
  };
  const timer = setInterval(read, 100);
  return () => {
    clearInterval(timer);
    read();
    const all = new Float32Array(blocks.at(-1)[0] + tap.fftSize);
    for (const [end, samples] of blocks) all.set(samples, end);
    const bytes = new Uint8Array(Int16Array.from(all.subarray(tap.fftSize), (sample) => 32767 * sample).buffer);
    return bytes.toBase64();
  };
};
