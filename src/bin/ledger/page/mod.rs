//! The page for the people on call: static files, embedded in the binary.

/// Every file of the page: its URL path, its content type and its body.
pub const ASSETS: &[(&str, &str, &str)] = &[("/", "text/html; charset=utf-8", include_str!("index.html"))];
