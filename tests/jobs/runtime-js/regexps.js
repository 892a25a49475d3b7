// The runtime's `match` and `split` against QuickJS's own, which a subclass still gets.

class General extends RegExp {}

const SOURCES = [
  "\\S+",
  "\\s+",
  "",
  "a*",
  "a*?",
  "(a)|(b)",
  "\\b",
  "^",
  "$",
  "(?<=a)",
  "(?=b)",
  ".",
  "[^,]*",
  "(,)\\s*",
];
const FLAGS = ["", "g", "gi", "gu", "gm", "gy", "y"];
const TEXTS = [
  "",
  "a",
  "ab",
  " a  bA ",
  "a,, b,",
  "baab\nab",
  "é😀a😀",
  "\ud83d a",
  "long text ".repeat(300),
];

export function* compareRegExps() {
  let compared = 0;
  for (const source of SOURCES) {
    for (const flags of FLAGS) {
      for (const text of TEXTS) {
        const [fast, general] = [RegExp, General].map((Kind) => {
          const regexp = Object.assign(new Kind(source, flags), { lastIndex: 1 });
          return JSON.stringify([
            text.split(regexp),
            text.split(regexp, 2),
            text.match(regexp),
            regexp.lastIndex,
          ]);
        });
        if (fast !== general) yield `/${source}/${flags} on ${JSON.stringify(text)}: ${fast}, not ${general}`;
        compared++;
      }
    }
  }
  yield `compared ${compared}`;
}
