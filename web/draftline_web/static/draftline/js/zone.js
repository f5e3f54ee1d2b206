// Tells the server the reader's time zone, so that a day's figures run from their own midnight.
(() => {
  const YEAR_SECONDS = 365 * 24 * 3600;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `tz=${encodeURIComponent(zone)}`;
  const isKnown = () => document.cookie.split("; ").includes(cookie);
  if (!zone || isKnown()) return;
  document.cookie = `${cookie}; path=/; max-age=${YEAR_SECONDS}; samesite=lax${location.protocol === "https:" ? "; secure" : ""}`;
  const shown = document.querySelector("[data-zone]")?.dataset.zone;
  const hasMessage = document.querySelector('.notice[role="status"]:not(.incident)'); // it is shown once, so a reload would lose it
  if (shown && shown !== zone && isKnown() && !hasMessage) location.reload();
})();
