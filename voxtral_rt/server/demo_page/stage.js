import { Waveform } from "./waveform.js";

const $ = (id) => document.getElementById(id);
const MODEL_NOTES = {
  mini: "A small development voice. It is not Mistral’s model, and does not sound like it.",
  "mistralai/Voxtral-4B-TTS-2603": "Mistral’s Voxtral TTS.",
};
const ENDINGS = { completed: "Finished", truncated: "Cut at a length limit", interrupted: "Interrupted" };

/** Shows one turn at a time: its words, its waveform and its figures. */
export class Stage {
  #waveform;
  #speech;
  #frame;

  constructor(analyser) {
    this.#waveform = new Waveform($("waveform"), analyser);
  }

  showModel(name) {
    $("model").textContent = `Model: ${name}`;
    $("model-note").textContent = Object.hasOwn(MODEL_NOTES, name)
      ? MODEL_NOTES[name]
      : "This server’s own checkpoint.";
  }

  /** Resolves when the turn has ended, and rejects if it fails. `cause()` may say what interrupted it. */
  async follow(speech, player, { language, cause }) {
    const [askedAt, gapsBefore] = [performance.now(), player.gaps];
    let firstSoundMs;
    const showFigures = (playedMs) => {
      if (playedMs > 0) firstSoundMs ??= performance.now() - playedMs - askedAt;
      setText("first-audio", inMs(speech.firstAudioMs));
      setText("first-sound", inMs(firstSoundMs));
      setText("played", `${(playedMs / 1000).toFixed(1)} s`);
      setText("gaps", String(player.gaps - gapsBefore));
    };
    const draw = () => {
      const { playedMs, segments, text } = speech;
      const segment = playedMs > 0 ? segments.findLast(({ startMs }) => startMs <= playedMs) : undefined;
      const word = segment?.words.findLast(({ startMs }) => startMs <= playedMs);
      showWords(text, word?.start ?? segment?.start ?? 0, word?.end ?? segment?.start ?? 0);
      showFigures(playedMs);
      if (playedMs > 0) setState("speaking", "Speaking");
      this.#frame = requestAnimationFrame(draw);
    };
    this.#speech = speech;
    $("captions").lang = language ?? "";
    $("captions").scrollTop = 0;
    setState("starting", "Starting");
    cancelAnimationFrame(this.#frame);
    draw();
    this.#waveform.start();

    let result = { status: "failed" };
    try {
      result = await speech.result;
    } finally {
      if (this.#speech === speech) {
        cancelAnimationFrame(this.#frame);
        this.#waveform.stop();
        const { status, textHeard = speech.textHeard, playedMs = speech.playedMs } = result;
        showWords(speech.text, textHeard.length, textHeard.length);
        showFigures(playedMs);
        setState(status, (status === "interrupted" && cause()) || ENDINGS[status] || "Failed");
      }
    }
  }
}

function showWords(text, start, end) {
  const moved = setText("heard", text.slice(0, start));
  setText("word", text.slice(start, end));
  setText("rest", text.slice(end));
  const captions = $("captions");
  if (moved && end > start) captions.scrollTop = $("word").offsetTop - captions.clientHeight / 3;
}

function setState(state, label) {
  $("stage").dataset.state = state;
  setText("state", label);
}

/** Unchanged text is left alone, or a screen reader would repeat it. */
function setText(id, text) {
  const changed = $(id).textContent !== text;
  if (changed) $(id).textContent = text;
  return changed;
}

function inMs(ms) {
  return ms === undefined ? "–" : `${Math.round(ms)} ms`;
}
