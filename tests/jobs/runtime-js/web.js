// Uses the web's APIs. Node.js must give the same lines.

function outcome(work) {
  try {
    return JSON.stringify(work());
  } catch (error) {
    return error.name;
  }
}

const bytes = (...items) => new Uint8Array(items);

function streamed() {
  const decoder = new TextDecoder();
  return (
    [bytes(0xe2, 0x82), bytes(0xac, 0xe2)].map((it) => decoder.decode(it, { stream: true })) +
    decoder.decode()
  );
}

function edited() {
  const url = new URL("../b c/./d?x=1&y=%C3%A9#top", "https://Ann@Bücher.example:443/a/z/");
  url.searchParams.append("q", "a&b ü");
  url.port = "8080";
  return [
    url.href,
    url.origin,
    url.pathname,
    url.searchParams.get("y"),
    url.searchParams instanceof URLSearchParams,
  ];
}

function cloned() {
  const original = { when: new Date(5), seen: new Set([1]), bytes: bytes(1) };
  original.self = original;
  const copy = structuredClone(original);
  return [copy !== original, copy.self === copy, copy.when, [...copy.seen], [...copy.bytes]];
}

export function useWebApis() {
  return [
    () => [...new TextEncoder().encode("aé€😀\ud83d")],
    () => [new TextEncoder().encode().length, new TextEncoder().encoding],
    () => [0, 2, 3, 6, 7, 9].map((room) => new TextEncoder().encodeInto("aé😀", new Uint8Array(room))),
    () => new TextDecoder().decode(bytes(0xef, 0xbb, 0xbf, 0x61, 0xff, 0xc3, 0xa9)),
    () =>
      [false, true].map((ignoreBOM) =>
        new TextDecoder("utf8", { ignoreBOM }).decode(bytes(0xef, 0xbb, 0xbf)),
      ),
    () => new TextDecoder("utf-8", { fatal: true }).decode(bytes(0xed, 0xa0, 0x80)),
    () => new TextDecoder().decode(new DataView(bytes(97, 98, 99).buffer, 1)),
    () => [new TextDecoder("latin1").encoding, new TextDecoder("latin1").decode(bytes(0xe9))],
    () => [
      new TextDecoder("shift_jis").decode(bytes(0x93, 0xfa)),
      new TextDecoder("utf-16le").decode(bytes(0xac, 0x20)),
    ],
    () => new TextDecoder("no such thing"),
    streamed,
    edited,
    () => new URL("no scheme"),
    () => [URL.canParse("http://[::1]/"), URL.canParse("http://a b/"), new URL("http://0x7f.1/").host],
    () => [...new URLSearchParams("b=2&a=1+1&a=%zz")],
    () => [btoa("\xffab"), atob(" /2Fi ")],
    () => atob("*"),
    () => crypto.getRandomValues(new Uint32Array(300)).filter(Boolean).length > 290,
    () => crypto.getRandomValues(new Float32Array(1)),
    () => /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID()),
    cloned,
  ].map(outcome);
}
