/**
 * Rewrites the engine's stack, whose frames read `NAME@FILE:LINE:COLUMN`, with the author's files and lines.
 * @param origins `FILE:LINE` for each line of the bundle. Frames without one are the SDK's, and are left out.
 */
export function locate(stack: string, bundle: string, origins: string): string {
  const places = origins.split("\n");
  const frames = [...stack.matchAll(/^(.*)@(.*):(\d+):\d+$/gm)].map(([, name, file, line]) => {
    const place = file.endsWith(bundle) && places[Number(line) - 1];
    return place ? `    at ${name || "<anonymous>"} (${place})\n` : "";
  });
  return frames.join("");
}
