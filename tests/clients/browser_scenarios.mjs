// Each export runs in Chromium, and what it returns goes to test_browser.py.
import { Player, VoxtralClient } from "../../clients/javascript/src/index.js";

const server = new URLSearchParams(location.search).get("server");
const token = async () => (await fetch("/token")).text();
const TEXTS = ["Thanks for calling. Your order left our store today.", "Goodbye."];
const RECORDER = `registerProcessor("recorder", class extends AudioWorkletProcessor {
  process([[input]]) {
    this.port.postMessage(input ? [...input] : Array(128).fill(0));
    return true;
  }
});`;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function until(condition) {
  while (!condition()) await sleep(5);
}

/** A player, and a way to get every sample that it has sent to the speakers, in 16-bit steps. */
async function recordedPlayer(sampleRate = 24_000, bufferMs = 700) {
  const context = new AudioContext({ sampleRate });
  await context.audioWorklet.addModule(URL.createObjectURL(new Blob([RECORDER], { type: "text/javascript" })));
  const recorder = new AudioWorkletNode(context, "recorder");
  const samples = [];
  recorder.port.onmessage = ({ data }) => samples.push(...data.map((sample) => sample * 32_768));
  recorder.connect(context.destination);
  async function recording() {
    const enough = samples.length + sampleRate / 4;
    await until(() => samples.length > enough);
    await context.close();
    return samples;
  }
  return [new Player({ destination: recorder, bufferMs }), recording];
}

/** Write a constant level in uneven chunks, so that any gap, overlap or click shows. */
function steady(player, level, ms) {
  const track = player.open();
  for (let left = (ms * player.context.sampleRate) / 1000, size = 1; left > 0; left -= size) {
    size = Math.min(left, ((size * 37) % 1_999) + 1);
    track.write({ data: new Uint8Array(new Int16Array(size).fill(level).buffer) });
  }
  return track;
}

export async function speech() {
  const [player, recording] = await recordedPlayer(48_000, 1_500);
  const reader = new VoxtralClient(server, { token, seed: 1, format: player.format });
  const sent = [];
  for (const text of TEXTS) for await (const { data } of reader.say(text)) sent.push(...new Int16Array(data.buffer));
  const client = new VoxtralClient(server, { token, seed: 1, output: player });
  const results = await Promise.all(TEXTS.map((text) => client.say(text).result));
  return { sent, results, heard: await recording(), gaps: player.gaps };
}

export async function bargeIn() {
  const player = new Player();
  const client = new VoxtralClient(server, { token, output: player });
  const turn = client.say(TEXTS[0].repeat(10));
  await until(() => turn.textHeard.includes("calling"));
  const [result] = await client.interrupt();
  const next = await client.say(TEXTS[1]).result;
  await player.close();
  return { result, playedMs: turn.playedMs, next, state: player.context.state };
}

export async function rates() {
  return Promise.all(
    [22_050, 24_000, 44_100].map(async (rate) => {
      const [player, recording] = await recordedPlayer(rate);
      const track = steady(player, 8_000, 1_000);
      await until(() => track.playedMs === 1_000);
      return { rate, heard: await recording() };
    }),
  );
}

export async function stop() {
  const [player, recording] = await recordedPlayer();
  const [cut, queued, spared] = [steady(player, 8_000, 9_000), steady(player, 500, 500), steady(player, -4_000, 400)];
  await until(() => cut.playedMs > 300);
  cut.stop();
  queued.stop();
  await until(() => spared.playedMs === 400);
  return { heard: await recording(), playedMs: [cut.playedMs, queued.playedMs] };
}

export async function pause() {
  const [player, recording] = await recordedPlayer();
  const track = steady(player, 8_000, 2_000);
  await until(() => track.playedMs > 100);
  await player.pause();
  await sleep(200);
  const positions = [track.playedMs, await sleep(300).then(() => track.playedMs)];
  await player.resume();
  await until(() => track.playedMs === 2_000);
  // A barge-in during a pause must not leave the next turn paused.
  const dropped = steady(player, 500, 500);
  await player.pause();
  dropped.stop();
  const next = steady(player, -4_000, 100);
  await until(() => next.playedMs === 100);
  return { positions, heard: await recording() };
}

export async function lateAudio() {
  const [player, recording] = await recordedPlayer();
  const track = steady(player, 8_000, 100);
  await until(() => track.playedMs === 100);
  await sleep(200);
  track.write({ data: new Uint8Array(new Int16Array(2_400).fill(8_000).buffer) });
  const waiting = track.playedMs;
  await until(() => track.playedMs === 200);
  return { waiting, gaps: player.gaps, heard: await recording() };
}

export async function credentials() {
  const attempts = [{ apiKey: "secret" }, {}].map(async (options) => new VoxtralClient(server, options).connect());
  return (await Promise.allSettled(attempts)).map((attempt) => attempt.reason.code);
}
