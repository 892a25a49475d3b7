// Scrolling to a position in a page whose content is still arriving.

const root = document.documentElement;

/** The position that is held as the page grows, until the user scrolls. @type {number | null} */
let wanted = null;
/** How near the last try came to it. */
let reached = 0;

function approach() {
  if (wanted === null) return;
  scrollTo(0, wanted);
  reached = scrollY;
}

/** @param {number | null} position */
export function scrollWhenPossible(position) {
  wanted = position;
  // The browser would otherwise follow content that is pushed down by what arrives above it.
  root.style.overflowAnchor = position === null ? "" : "none";
  approach();
}

export const scrollPosition = () => (hasUserScrolled() ? scrollY : (wanted ?? scrollY));

function hasUserScrolled() {
  const hasPageShrunk = scrollY < reached && scrollY >= root.scrollHeight - root.clientHeight - 1;
  return scrollY !== reached && !hasPageShrunk;
}

function letUserScroll() {
  if (hasUserScrolled()) scrollWhenPossible(null);
}

function followPage() {
  if (wanted === null) return;
  letUserScroll();
  approach();
}

addEventListener("scroll", letUserScroll);
new ResizeObserver(followPage).observe(document.body);
// Sizes are observed only once a frame. A page that shrank and grew again in between would seem to have been scrolled.
new MutationObserver(followPage).observe(document.body, { subtree: true, childList: true, attributes: true });
