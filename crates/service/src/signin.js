// A link from another site, such as a pager's, arrives without the strict cookie. Asked for from
// here, the page gets it. The query makes that a new request, and ends the attempts.
const AGAIN = "?signed-in";
const refused = document.querySelector("[role=alert]").textContent !== "";

// The fragment names the call or job that the link was about, and outlives the form's redirect.
document.querySelector("form").action += location.hash;
if (!refused && location.search !== AGAIN && (await fetch("/session").catch(() => null))?.ok) {
  location.replace(`/${AGAIN}${location.hash}`);
}
