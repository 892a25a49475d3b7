type Digits = string;

export function number(text: Digits): number {
  if (!/^\d+$/.test(text)) throw new RangeError(`invalid literal ${text}`);
  return Number(text);
}
