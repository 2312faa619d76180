//! The HTTP headers that repeat parts of a message, so that a gateway can route it unread.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ledger_core::json::tokens::{as_text, member, members};

use super::message::{Message, text_at};

const DEEPEST_PARAMETER: usize = 16;

pub type Headers = Vec<(String, String)>;

/// An argument that its tool's schema marks with `x-mcp-header`.
pub struct HeaderParameter {
    path: Vec<String>,
    name: String,
}

/// What would not survive as a header's value goes in the protocol's Base64 wrapping.
pub fn encoded(value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && value.trim() == value;
    let looks_wrapped = value.starts_with("=?base64?") && value.ends_with("?=");
    if is_plain && !looks_wrapped { value.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(value)) }
}

pub fn of_message(message: &Message) -> Headers {
    let Some(method) = message.method.as_deref() else { return Headers::new() };
    let name = match method {
        "tools/call" | "prompts/get" => text_at(message.params, "name"),
        "resources/read" => text_at(message.params, "uri"),
        _ if method.starts_with("tasks/") => text_at(message.params, "taskId"),
        _ => None,
    };
    let name = name.map(|name| ("mcp-name".to_owned(), encoded(&name)));
    [("mcp-method".to_owned(), encoded(method))].into_iter().chain(name).collect()
}

pub fn parameters(input_schema: &str) -> Vec<HeaderParameter> {
    let (mut found, mut schemas) = (Vec::new(), vec![(Vec::new(), input_schema)]);
    while let Some((path, schema)) = schemas.pop() {
        let properties = member(schema, "properties").filter(|_| path.len() < DEEPEST_PARAMETER).and_then(members);
        for (property, schema) in properties.into_iter().flatten() {
            let path = [&path[..], &[property.into_owned()]].concat();
            if let Some(name) = text_at(schema, "x-mcp-header").map(|name| format!("mcp-param-{name}"))
                && ureq::http::HeaderName::try_from(&name).is_ok()
            {
                found.push(HeaderParameter { path: path.clone(), name });
            }
            schemas.push((path, schema));
        }
    }
    found
}

pub fn of_arguments(parameters: &[HeaderParameter], args: &str) -> Headers {
    let header = |HeaderParameter { path, name }: &HeaderParameter| {
        let value = path.iter().try_fold(args, |value, name| member(value, name))?;
        let is_scalar = value != "null" && !value.starts_with(['[', '{']);
        is_scalar.then(|| (name.clone(), encoded(&as_text(value).unwrap_or(value.into()))))
    };
    parameters.iter().filter_map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_arguments_become_headers_that_stay_text() {
        let schema = r#"{"properties":{"a":{"x-mcp-header":"A"},"b":{"x-mcp-header":"B"},"c":{"x-mcp-header":"c d"},
            "n":{"x-mcp-header":"N"},"o.p":{"properties":{"q":{"x-mcp-header":"Q"}}}}}"#;
        let args = r#"{"a":"x\r\ny: z","b":true,"c":1,"n":null,"o.p":{"q":42}}"#;
        let lines: Vec<_> =
            of_arguments(&parameters(schema), args).iter().map(|(name, value)| format!("{name}: {value}")).collect();
        assert_eq!(lines, ["mcp-param-A: =?base64?eA0KeTogeg==?=", "mcp-param-B: true", "mcp-param-Q: 42"]);
    }
}
