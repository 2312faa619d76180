// The keyboard shortcuts. None of them decides anything.

const SECTIONS = { j: "#/jobs", i: "#/inbox" };
/** Where a letter is meant as a letter, even on a radio button, or just after the form has gone. */
const TYPING = "textarea, select, input, .settle *, .news";

function step(by) {
  const rows = [...document.querySelectorAll("main a.row")];
  const focused = rows.indexOf(document.activeElement);
  const from = focused < 0 ? rows.findIndex((row) => row.ariaCurrent) : focused;
  rows[Math.max(0, Math.min(rows.length - 1, from + by))]?.focus();
}

/** The form of the row that has the focus, which need not be the one that is open. */
async function goToForm(show) {
  const row = document.activeElement.closest("a.row[href*='key=']");
  if (row && !row.ariaCurrent) await show(row.getAttribute("href"));
  document.querySelector(".settle input:enabled")?.focus();
}

export function listenForKeys(show, refresh) {
  const help = document.getElementById("keys");
  const shortcuts = new Map([
    ["j", () => step(1)],
    ["k", () => step(-1)],
    ["/", () => (document.getElementById("text") ? document.getElementById("text").focus() : show("#/search"))],
    ["d", () => goToForm(show)],
    ["r", refresh],
    ["?", () => help.showModal()],
  ]);
  let previous = "";
  document.getElementById("show-keys").addEventListener("click", () => help.showModal());
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
    if (event.target.matches(TYPING)) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const section = previous === "g" && SECTIONS[event.key];
    const action = section ? () => show(section) : shortcuts.get(event.key);
    previous = event.key;
    if (!action) return;
    event.preventDefault();
    action();
  });
}
