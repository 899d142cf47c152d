// JSON whose numbers stay as they were written. A double would round a 64-bit seed or bound.

// A reviver is slow, and a number that needs one has at least this many digits.
const LONG_NUMBER = /\d{16}/;

function keepDigits(_, value, context) {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context ? JSON.rawJSON(context.source) : value;
}

/** As `JSON.parse`. What it gives, `JSON.stringify` writes with the same digits. */
export const parseJson = (text) => JSON.parse(text, LONG_NUMBER.test(text) ? keepDigits : undefined);

/** The value, or undefined if the text is no JSON. */
export function parsed(text) {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

export const string = (value) => (typeof value === "string" ? value : "");
export const list = (value) => (Array.isArray(value) ? value : []);
