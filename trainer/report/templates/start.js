// Draws the page from its address: at first, after Back or Forward, and when the address is edited.

async function followAddress() {
  const fragment = location.hash.slice(1);
  fields = new URLSearchParams(fragment.includes("=") ? fragment : "");
  // A bare word names a section. Any other is a link to an earlier release's page, which counted lines.
  if (fragment && !fields.size) {
    fields = new URLSearchParams(byId(fragment) ? { at: fragment } : { episode: fragment });
  }
  if (!address("at")) fields.set("at", address("episode") ? "episode" : "summary");
  if (!address("episode")) fields.set("episode", episodes[0].key);
  const scrolled = history.state;
  history.replaceState(scrolled, "", fragmentWith({}));
  await drawPage();
  if (!scrolled) return scrollToPlace();
  byId("episode-rows").scrollTop = scrolled.list;
  scrollTo(0, scrolled.page);
}

// The browser would restore the position before the episode is unpacked, while the page is still short.
history.scrollRestoration = "manual";
for (const link of document.querySelectorAll("nav a")) {
  const at = link.hash.slice(1);
  bindLink(link, () => ({ at }));
}
addEventListener("popstate", followAddress);
// Both scroll events are needed: the list scrolls by itself, and its events don't bubble.
for (const scroller of [window, byId("episode-rows")]) scroller.addEventListener("scrollend", rememberScrolling);
addEventListener("beforeunload", rememberScrolling);
followAddress();
