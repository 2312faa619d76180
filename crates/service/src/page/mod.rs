//! The page for the people on call: static files, embedded in the binary.

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($file:literal, $content_type:expr) => {
        (concat!("/page/", $file), $content_type, include_str!($file))
    };
}

/// Every file of the page: its URL path, its content type and its body.
pub const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    asset!("call.css", CSS),
    asset!("controls.css", CSS),
    asset!("page.css", CSS),
    asset!("tables.css", CSS),
    asset!("timeline.css", CSS),
    asset!("icon.svg", "image/svg+xml"),
    asset!("actions.js", SCRIPT),
    asset!("api.js", SCRIPT),
    asset!("call.js", SCRIPT),
    asset!("difference.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("events.js", SCRIPT),
    asset!("filters.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("fresh.js", SCRIPT),
    asset!("history.js", SCRIPT),
    asset!("inbox.js", SCRIPT),
    asset!("job.js", SCRIPT),
    asset!("jobs.js", SCRIPT),
    asset!("json.js", SCRIPT),
    asset!("keys.js", SCRIPT),
    asset!("layout.js", SCRIPT),
    asset!("many.js", SCRIPT),
    asset!("packet.js", SCRIPT),
    asset!("page.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("patch.js", SCRIPT),
    asset!("place.js", SCRIPT),
    asset!("rows.js", SCRIPT),
    asset!("search.js", SCRIPT),
    asset!("settle.js", SCRIPT),
    asset!("timeline.js", SCRIPT),
    asset!("times.js", SCRIPT),
    asset!("value.js", SCRIPT),
];
