const TICK_MS = 20;
const ROOM_TICKS = 100; // the room's level is the lowest of the last two seconds
const ABOVE_ROOM_DB = 15;
const QUIETEST_SPEECH_DB = -45;
const SPEECH_MS = 260; // longer than a click or a knock
const BREAK_MS = 140; // before speech is confirmed, this much quiet restarts the count
const END_MS = 500;

/** The microphone, with a level detector for where the server cannot listen. It cannot tell speech from music. */
export class Microphone {
  #context = new AudioContext();
  #timer;
  #levels = [];
  #loudMs = 0;
  #quietMs = 0;

  static async open(handlers) {
    if (!navigator.mediaDevices) throw new Error("Browsers give the microphone only to pages on HTTPS or localhost.");
    // Gain control would raise a quiet room, and what is left of our own echo, to the level of speech.
    const audio = { echoCancellation: true, noiseSuppression: true, autoGainControl: false };
    return new Microphone(await navigator.mediaDevices.getUserMedia({ audio }), handlers);
  }

  /** `onLevel` gets a number from 0 to 1. */
  constructor(mediaStream, { onLevel, onSpeechStart }) {
    [this.track] = mediaStream.getAudioTracks();
    const analyser = new AnalyserNode(this.#context, { fftSize: 1024 });
    new MediaStreamAudioSourceNode(this.#context, { mediaStream })
      .connect(new BiquadFilterNode(this.#context, { type: "highpass", frequency: 150 }))
      .connect(new BiquadFilterNode(this.#context, { type: "lowpass", frequency: 3400 }))
      .connect(analyser);
    const samples = new Float32Array(analyser.fftSize);
    this.#timer = setInterval(() => {
      analyser.getFloatTimeDomainData(samples);
      const power = samples.reduce((sum, sample) => sum + sample ** 2, 0) / samples.length;
      const decibels = 10 * Math.log10(power + 1e-10);
      onLevel(1 + decibels / 60);
      if (this.#startsSpeech(decibels)) onSpeechStart();
    }, TICK_MS);
  }

  close() {
    clearInterval(this.#timer);
    this.track.stop();
    this.#context.close();
  }

  #startsSpeech(decibels) {
    this.#levels = [...this.#levels.slice(1 - ROOM_TICKS), decibels];
    const speaking = this.#loudMs >= SPEECH_MS;
    if (decibels > Math.max(Math.min(...this.#levels) + ABOVE_ROOM_DB, QUIETEST_SPEECH_DB)) {
      this.#loudMs += TICK_MS;
      this.#quietMs = 0;
    } else if ((this.#quietMs += TICK_MS) >= (speaking ? END_MS : BREAK_MS)) {
      this.#loudMs = 0;
    }
    return !speaking && this.#loudMs >= SPEECH_MS;
  }
}
