// Each export is a test, which test_node.py runs in a process of its own against a real server.
import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import { createToken, Player, VoxtralClient, VoxtralError } from "../../clients/javascript/src/index.js";

const { SERVER, API_KEY: apiKey, VOICES, DEFAULT_VOICE } = process.env;
const SHORT = "Thanks for calling.";
const LONG = "Thanks for calling. Your order left our store today. It should reach you soon. ".repeat(20).trim();
const closers = [];

function connect(options, server = SERVER) {
  const client = new VoxtralClient(server, { apiKey, seed: 1, timeoutMs: 60_000, ...options });
  closers.push(() => client.close());
  return client;
}

async function audioOf(speech) {
  const chunks = [];
  for await (const chunk of speech) chunks.push(chunk.data);
  return Buffer.concat(chunks);
}

async function until(condition) {
  while (!condition()) await sleep(5);
}

const named = (code) => (error) => error instanceof VoxtralError && (assert.equal(error.code, code), true);

/** An output whose playback the test moves by hand. */
class ManualOutput {
  format = "pcm_24000";
  tracks = [];

  open() {
    const track = { writtenMs: 0, playedMs: 0, stopped: false };
    track.write = (chunk) => {
      assert(!track.stopped);
      track.writtenMs += chunk.durationMs;
    };
    track.stop = () => (track.stopped = true);
    this.tracks.push(track);
    return track;
  }
}

/** A stretch of network in front of the server, which can break or go quiet. */
async function network() {
  const links = new Set();
  const listener = net.createServer((near) => {
    const far = net.connect(new URL(SERVER).port, "127.0.0.1");
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) links.add(socket.on("error", () => {}));
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const cut = () => links.forEach((socket) => socket.destroy());
  const close = () => (cut(), listener.close());
  closers.push(close);
  const stall = () => links.forEach((socket) => socket.unpipe());
  return { url: `http://127.0.0.1:${listener.address().port}`, cut, stall, close };
}

export async function speaks_a_text() {
  const client = connect();
  assert.deepEqual((await client.connect()).voices, VOICES.split(","));
  const speech = client.say(SHORT);
  let [position, peak] = [0, 0];
  for await (const chunk of speech) {
    assert.equal(chunk.startMs, position);
    assert.equal(chunk.data.length, chunk.durationMs * 48);
    position += chunk.durationMs;
    peak = Math.max(peak, ...new Int16Array(chunk.data.buffer));
  }
  assert(position > 500 && peak > 3_000);
  const whole = { status: "completed", textHeard: SHORT, textRemaining: "", playedMs: position };
  assert.deepEqual(await speech.result, whole);
}

export async function streamed_tokens_give_the_same_speech() {
  const client = connect();
  async function* tokens() {
    yield* ["Tha", "", "nks for", " calling", "."];
  }
  const expected = await audioOf(client.say(SHORT));
  assert.deepEqual(await audioOf(client.say(tokens())), expected);
  assert.deepEqual(await audioOf(client.say(ReadableStream.from(tokens()))), expected);
}

export async function flush_speaks_before_the_text_has_ended() {
  const speech = connect().sayStream();
  speech.write("One moment");
  speech.flush();
  await until(() => speech.segments[0]?.final);
  speech.write(" please.");
  speech.end();
  assert.throws(() => speech.write("More."), named("out_of_order"));
  assert.equal((await speech.result).textHeard, "One moment please.");
  assert.equal(speech.segments.length, 2);
}

export async function each_turn_has_its_own_settings_and_audio() {
  const client = connect();
  const turns = [{}, { format: "mulaw_8000" }, { speed: 2, noiseScale: 1 }, { format: "wav" }, { seed: undefined }];
  const [pcm, mulaw, fast, wav, again] = await Promise.all(turns.map((options) => audioOf(client.say(SHORT, options))));
  assert.equal(mulaw.length * 6, pcm.length);
  assert(Math.abs(fast.length / pcm.length - 0.5) < 0.1);
  assert.deepEqual(wav.subarray(44), pcm);
  assert.deepEqual(again, pcm);
}

export async function nothing_to_say_is_a_silent_turn() {
  for (const client of [connect(), connect({ output: new ManualOutput() })]) {
    const { status, playedMs } = await client.say("").result;
    assert.deepEqual([status, playedMs], ["completed", 0]);
  }
}

export async function timings_index_javascript_strings_even_if_a_token_splits_an_emoji() {
  const text = "Booked 🎉🎉 for two people. 🎉 See you soon.";
  const seen = [];
  const speech = connect().say(text.split(""), { onTiming: (segment) => seen.push(segment) });
  await speech.result;
  assert.equal(speech.text, text);
  assert(speech.segments.every((segment) => segment.final && seen.includes(segment)));
  const words = speech.segments.flatMap((segment) => segment.words);
  assert(words.every((word, at) => word.startMs <= word.endMs && word.startMs >= (words[at - 1]?.startMs ?? 0)));
  const letters = words.map((word) => text.slice(word.start, word.end).replace(/[🎉 .]/gu, ""));
  assert.deepEqual(letters.filter(Boolean), ["Booked", "for", "two", "people", "See", "you", "soon"]);
}

export async function cancel_reports_the_text_heard_and_no_audio_follows() {
  const client = connect();
  const speech = client.say(LONG);
  let cancelled;
  for await (const chunk of speech) {
    assert(!cancelled);
    if (chunk.startMs > 2_500) cancelled = speech.cancel({ playedMs: speech.segments[0].endMs });
  }
  const result = await cancelled;
  assert.equal(result.status, "interrupted");
  assert.equal(result.textHeard.trim(), speech.segments[0].text.trim());
  assert.equal(result.textHeard + result.textRemaining, LONG);
  assert.deepEqual([await speech.result, await speech.cancel()], [result, result]);
  assert.deepEqual(await audioOf(client.say(SHORT)), await audioOf(connect().say(SHORT)));
}

export async function a_cancel_after_all_audio_arrived_still_gives_the_text_heard() {
  const client = connect();
  const speech = client.say("Thanks for calling us today.");
  await audioOf(speech);
  await until(() => !speech.active); // our clock has run out, but the caller's playback is behind
  const [result] = await client.interrupt({ playedMs: speech.segments[0].words[1].endMs + 1 });
  assert.deepEqual([result.status, result.textHeard.trim()], ["interrupted", "Thanks for"]);
  assert.deepEqual(await client.interrupt(), []);
  assert.throws(() => speech.cancel({ playedMs: NaN }), named("invalid_option"));
}

export async function a_cancel_before_connecting_says_nothing() {
  const client = connect();
  const speech = client.say(SHORT);
  const silent = { status: "interrupted", textHeard: "", textRemaining: speech.text, playedMs: 0 };
  assert.deepEqual(await client.interrupt(), [silent]);
  assert.equal((await audioOf(speech)).length, 0);
  assert.equal((await client.say(SHORT).result).status, "completed");
}

export async function leaving_the_loop_cancels_the_turn_and_stops_the_tokens() {
  let released = false;
  async function* endless() {
    try {
      for (;;) yield await sleep(20, "Please hold the line. ");
    } finally {
      released = true;
    }
  }
  const speech = connect().say(endless());
  for await (const _ of speech) break;
  assert.equal((await speech.result).status, "interrupted");
  await until(() => released);
}

export async function an_output_paces_the_server_and_the_turn_ends_when_played() {
  const output = new ManualOutput();
  const client = connect({ output });
  const { lead_ms: lead } = (await client.connect()).limits;
  const speech = client.say(LONG.slice(0, 157));
  const [track] = output.tracks;
  await until(() => track.writtenMs >= lead - 100);
  await sleep(300);
  assert(track.writtenMs < lead + 500);
  await until(() => speech.received || ((track.playedMs = track.writtenMs - 500), false));
  assert.equal(await Promise.race([speech.result, sleep(150, "playing")]), "playing");
  assert(speech.text.startsWith(speech.textHeard) && speech.textHeard.length > 100);
  track.playedMs = track.writtenMs;
  assert.equal((await speech.result).status, "completed");
  await assert.rejects(audioOf(speech), named("out_of_order"));
}

export async function interrupt_stops_the_output_but_spares_a_notice() {
  const output = new ManualOutput();
  const client = connect({ output });
  const [first, notice] = [client.say(SHORT), client.say("Goodbye.", { interruptible: false }), client.say(LONG)];
  await until(() => output.tracks[2].writtenMs);
  output.tracks[0].playedMs = first.segments[0].words[0].endMs + 1;
  const results = client.interrupt();
  assert.deepEqual(
    output.tracks.map((track) => track.stopped),
    [true, false, true],
  );
  assert.deepEqual(
    (await results).map((result) => result.textHeard.trim()),
    ["Thanks", ""],
  );
  output.tracks[1].playedMs = output.tracks[1].writtenMs;
  assert.equal((await notice.result).status, "completed");
}

export async function errors_have_names_and_fail_one_turn() {
  const client = connect();
  const cases = [
    ["unknown_voice", SHORT, { voice: "nobody" }],
    ["invalid_option", SHORT, { speed: 9 }],
    ["invalid_text", "今天天气很好。"],
    ["invalid_text", ["Hello", undefined]],
    ["text_too_long", "word ".repeat(400_000)],
  ];
  const failures = cases.map(([code, ...turn]) => assert.rejects(audioOf(client.say(...turn)), named(code)));
  const good = client.say(SHORT);
  await Promise.all(failures);
  assert.equal((await good.result).status, "completed");
  await assert.rejects(client.say(SHORT, { sped: 2 }).result, /sped/);
}

export async function misuse_is_refused_at_once() {
  const client = connect();
  assert.throws(() => client.say(SHORT, { speed: NaN }), /speed must be finite/);
  assert.throws(() => client.say(Promise.resolve(SHORT)), named("invalid_text"));
  assert.throws(() => connect({ output: new ManualOutput() }).say(SHORT, { format: "mp3" }), named("invalid_option"));
  assert.throws(() => connect({}, "localhost:8000"), named("invalid_option"));
  assert.throws(() => connect({ WebSocket: null }), /Node 22/);
  assert.throws(() => new Player(), named("playback_error"));
}

export async function a_failing_token_source_or_callback_fails_its_turn() {
  const client = connect();
  async function* broken() {
    yield "Thanks for calling. ";
    await sleep(50);
    throw new RangeError("The LLM failed.");
  }
  await assert.rejects(client.say(broken()).result, RangeError);
  await assert.rejects(client.say(LONG, { onTiming: () => null.word }).result, TypeError);
  assert.equal((await client.say(SHORT).result).status, "completed");
}

export async function a_failure_that_nobody_awaits_is_logged() {
  const logged = new Promise((resolve) => (console.error = (_, error) => resolve(error)));
  connect().say(SHORT, { voice: "nobody" });
  assert.equal((await logged).code, "unknown_voice");
}

export async function tokens_stand_in_for_the_key() {
  const token = await createToken(SERVER, { apiKey: `${apiKey}\n`, expiresInSeconds: 120 });
  for (const url of [SERVER, `${SERVER}/v1/`, `${SERVER.replace("http", "ws")}/v1/audio/speech/realtime`]) {
    assert.equal((await connect({ apiKey: undefined, token }, url).connect()).voice, DEFAULT_VOICE);
  }
  await assert.rejects(connect({ apiKey: "wrong" }).connect(), { code: "unauthorized", retryable: false });
  for (const token of [undefined, "wrong"]) {
    await assert.rejects(connect({ apiKey: undefined, token }).say(SHORT).result, named("connection_failed"));
  }
}

export async function a_lost_connection_fails_its_turns_and_the_next_turn_reconnects() {
  const link = await network();
  let tokens = 0;
  const token = () => (tokens++, createToken(SERVER, { apiKey }));
  const client = connect({ apiKey: undefined, token }, link.url);
  const [speech, queued] = [client.say(LONG), client.say(SHORT)];
  const failures = [speech, queued].map((turn) => assert.rejects(turn.result, named("connection_lost")));
  await until(() => speech.segments.length);
  link.cut();
  await Promise.all(failures);
  assert.equal((await client.say(SHORT).result).status, "completed");
  assert.equal(tokens, 2);
}

export async function a_connection_that_died_between_turns_costs_no_turn() {
  const link = await network();
  const client = connect({}, link.url);
  const expected = await audioOf(client.say(SHORT));
  link.cut(); // the client learns of it only after it has sent the turn
  assert.deepEqual(await audioOf(client.say(SHORT)), expected);
}

export async function the_text_heard_survives_the_connection() {
  const [link, output] = [await network(), new ManualOutput()];
  const speech = connect({ output }, link.url).say(SHORT);
  await until(() => speech.received);
  link.cut();
  output.tracks[0].playedMs = speech.segments[0].words[1].endMs;
  const { textHeard, textRemaining } = await speech.cancel();
  assert.deepEqual([textHeard, textRemaining], ["Thanks for", " calling."]);
}

export async function a_network_that_goes_quiet_is_noticed_but_a_long_tool_call_is_not_mistaken_for_it() {
  const link = await network();
  const speech = connect({ timeoutMs: 2_000 }, link.url).sayStream();
  const failure = assert.rejects(speech.result, { code: "connection_lost", retryable: true });
  await sleep(3_300);
  assert(speech.active);
  link.stall();
  await failure;
}

export async function a_server_that_is_down_is_an_error() {
  const link = await network();
  link.close();
  for (const options of [{}, { apiKey: undefined }]) {
    await assert.rejects(connect(options, link.url).say(SHORT).result, { code: "connection_failed", retryable: true });
  }
}

export async function close_ends_every_turn_and_keeps_finished_audio() {
  const client = connect();
  const [finished, ...others] = [client.say(SHORT), client.say(LONG), client.sayStream()];
  await finished.result;
  client.close();
  for (const speech of others) assert.equal((await speech.result).status, "interrupted");
  assert((await audioOf(finished)).length > 24_000);
  assert.throws(() => client.say(SHORT), named("closed"));
}

// The process must then end by itself: a timer or socket left behind would hang it.
const scenario = process.argv[2];
import(import.meta.url)
  .then((scenarios) => scenarios[scenario]())
  .then(() => console.log("passed"))
  .finally(() => closers.forEach((close) => close()));
