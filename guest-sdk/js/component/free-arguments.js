/**
 * Mends the bindings that ComponentizeJS generates. They free an import's arguments, and empty lists among its
 * results, only when the export returns. A task is one call of an export, so it would keep all that it emitted.
 */

const generator = new URL(
  "../lib/spidermonkey-embedding-splicer.js",
  import.meta.resolve("@bytecodealliance/componentize-js"),
);
const { splicer } = await import(generator.href);
const generate = splicer.spliceBindings;

const FREEING = `
  function freeing(call) {
    return (...items) => {
      const [allocate, pointers] = [$realloc, []];
      $realloc = (...layout) => (pointers[pointers.length] = allocate(...layout));
      try {
        return call(...items);
      } finally {
        $realloc = allocate;
        for (const pointer of pointers) $dealloc(pointer);
      }
    };
  }
`;

/** @param {unknown[]} settings */
splicer.spliceBindings = (...settings) => {
  /** @type {{ jsBindings: string }} */
  const { jsBindings, ...rest } = generate(...settings);
  const imports = Array.from(jsBindings.matchAll(/^function (import_[\w$]+)\(/gm), ([, name]) => name);
  const wrapped = imports.map((name) => `${name} = freeing(${name});`).join("\n");
  const mended = jsBindings.replaceAll(/if \(len\d+ !== 0\) (?=\$dealloc)/g, "");
  return { ...rest, jsBindings: [FREEING, wrapped, mended].join("\n") };
};
