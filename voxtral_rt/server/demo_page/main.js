import { openLink } from "./link.js";
import { Microphone } from "./microphone.js";
import { asTokens, SAMPLES } from "./samples.js";
import { Stage } from "./stage.js";

const $ = (id) => document.getElementById(id);
const context = new AudioContext({ sampleRate: 48000 });
const analyser = new AnalyserNode(context, { fftSize: 1024 });
analyser.connect(context.destination);
const stage = new Stage(analyser);

/** A promise of the link for the chosen transport, or of nothing if it could not be made. */
let linking;
let link;
let microphone;
/** The turn that was asked for last, until it ends: `{speech?, cause?}`. */
let turn;

function connect() {
  link?.close();
  link = undefined;
  showLink("connecting", "Connecting…");
  const transport = $("transport").querySelector(":checked").value;
  const attempt = openLink(transport, { destination: analyser, onSpeechStart: interruptByVoice }).then(
    (opened) => {
      if (linking !== attempt) return opened.close();
      link = opened;
      showLink("connected", link.name);
      showServer(link.info);
      routeMicrophone();
      return link;
    },
    (error) => {
      if (linking === attempt) showDisconnected(error);
    },
  );
  return (linking = attempt);
}

async function speak(streamed) {
  const [text, mine] = [$("text").value, {}];
  interrupt();
  setTurn(mine);
  showProblem();
  context.resume(); // browsers allow it only in the click
  try {
    const ready = await (linking ?? connect());
    await ready?.client.connect(); // again after an idle spell, so that the figures leave it out
    if (!ready || turn !== mine) return;
    const settings = { voice: $("voice").value, language: $("language").value || undefined };
    mine.speech = ready.client.say(streamed ? asTokens(text) : text, settings);
    await stage.follow(mine.speech, ready.player, { language: settings.language, cause: () => mine.cause });
  } catch (error) {
    if (/^(connection_|shutting_down)/.test(error.code)) return showDisconnected(error);
    if (error.code !== "closed") showProblem(error); // by a change of transport
  } finally {
    if (turn === mine) setTurn(undefined);
  }
}

function interrupt(cause) {
  if (!turn) return;
  turn.cause = cause;
  turn.speech?.cancel();
  setTurn(undefined);
}

function interruptByVoice() {
  interrupt("Interrupted by your voice");
}

function setTurn(next) {
  turn = next;
  $("interrupt").ariaDisabled = String(!turn); // `disabled` would throw the keyboard's focus away
}

async function switchMicrophone() {
  microphone?.close();
  microphone = undefined;
  try {
    if ($("microphone").checked) {
      const opened = await Microphone.open({
        onLevel: (level) => ($("level").value = level),
        onSpeechStart: () => link?.player.serverListens || interruptByVoice(),
      });
      if ($("microphone").checked && !microphone) microphone = opened;
      else opened.close(); // it was switched again while the browser asked
    }
  } catch (error) {
    $("microphone").checked = false;
    showProblem(new Error(`The microphone is not available: ${error.message}`));
  }
  routeMicrophone();
}

function routeMicrophone() {
  const onServer = link?.player.serverListens;
  if (onServer) link.player.setMicrophone(microphone?.track ?? null).catch(showProblem);
  $("level").hidden = !microphone;
  $("microphone-note").textContent = !microphone
    ? "Turn it on, then talk over the voice."
    : onServer
      ? "The server listens. It stores nothing."
      : "This page listens. No sound leaves it.";
}

function showServer({ model, voice, voices, languages }) {
  stage.showModel(model);
  const names = new Intl.DisplayNames("en", { type: "language" });
  const options = languages.map((code) => new Option(names.of(code), code));
  fill(
    $("voice"),
    voices.map((name) => new Option(name.replaceAll("_", " "), name)),
    voice,
  );
  fill($("language"), options, languages.includes("en") ? "en" : languages[0]);
  showSamples();
}

/** A choice that was made stays, if it is still on offer. */
function fill(select, options, fallback) {
  const chosen = select.value;
  select.replaceChildren(...options);
  select.value = options.some(({ value }) => value === chosen) ? chosen : fallback;
}

function showSamples() {
  const language = $("language").value;
  const samples = Object.entries(SAMPLES[language] ?? {});
  const buttons = samples.map(([textContent, text]) => {
    const onclick = () => ($("text").value = text);
    return Object.assign(document.createElement("button"), { type: "button", textContent, onclick });
  });
  $("samples").replaceChildren(...buttons);
  $("samples").lang = $("text").lang = language;
  // The visitor's own text is never replaced, nor a sample that is in this language already.
  const owner = Object.keys(SAMPLES).find((code) => Object.values(SAMPLES[code]).includes($("text").value));
  if (samples.length && (!$("text").value || (owner && owner !== language))) $("text").value = samples[0][1];
}

function showLink(state, label) {
  $("link").dataset.state = state;
  $("link").textContent = label;
}

/** The next turn starts afresh, so Auto chooses again. */
function showDisconnected(error) {
  linking = undefined;
  showLink("failed", "Not connected");
  showProblem(error);
}

function showProblem(error) {
  const expired = "This link has no valid token. Open the one that voxtral-rt demo prints when it starts.";
  $("problem").textContent = error?.code === "unauthorized" ? expired : (error?.message ?? "");
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  speak(event.submitter === $("stream"));
};
$("interrupt").onclick = () => interrupt();
$("microphone").onchange = switchMicrophone;
$("language").onchange = showSamples;
$("transport").onchange = () => {
  showProblem();
  connect();
};
onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") interrupt();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("composer").requestSubmit();
  }
};
onhashchange = () => location.reload(); // a link with a new token

$("microphone").checked = false; // Firefox restores it on a reload
routeMicrophone();
connect();
