//! What comes with a request besides its operation's own params.

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::de::StrRead;
use serde_json::value::RawValue;

use super::version::check_protocol;
use super::{Method, PROTOCOL, Request};
use crate::json::tokens::members;
use crate::limits::RULES_BYTES;
use crate::model::{Evidence, Liveness, Process};
use crate::policy::{Policy, Rule};
use crate::render::audience::{Audience, Reader};
use crate::render::text::one_line;
use crate::{Code, Error, Json, Result};

/// Members that any request may carry.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Context {
    /// The version of the protocol that the caller needs. A ledger that is older refuses the request.
    #[serde(skip_serializing)]
    pub protocol: Option<u32>,
    /// Makes the request safe to send twice: the second gets the first one's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The caller's own rules. Where the policy has one too, the stricter counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Policy,
    /// Present, even if empty, when the caller will answer `needs_evidence`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// Who reads the messages, so that they name only ways out that the reader has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader: Option<Reader>,
    pub client: ClientInfo,
    #[serde(skip)]
    pub authority: Authority,
}

/// What the ledger's own clients say about themselves.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientInfo {
    /// The rules of its policy file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policy: Policy,
    /// The OS user and host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// The live process to which the runs that it starts belong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<std::sync::Arc<Process>>,
    /// Traces of the secrets in its environment that this request holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<crate::secrets::Trace>,
    /// A short digest of the credentials with which its tools act. It is shown no outcome that others got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<String>,
    #[serde(rename = "voice")]
    pub audience: Audience,
}

/// What a service adds to a request. No caller can send it.
#[derive(Debug, Clone, Default)]
pub struct Authority {
    pub policy: Policy,
    /// The token's name.
    pub actor: Option<String>,
    pub principal: crate::tenant::Principal,
    /// The caller may neither see secrets nor approve calls, by any way round: a search, or an `invalidate`.
    pub restricted: bool,
    /// Looks at a process on the service's own machine. It is asked only about runs with no lease,
    /// which no remote caller can start.
    pub sees: Option<fn(&Process) -> Liveness>,
}

impl Context {
    pub fn policies(&self) -> [&[Rule]; 3] {
        [&self.authority.policy, &self.client.policy, &self.rules]
    }

    /// The request's own `reader` comes before its client's.
    pub fn follow_reader(&mut self) {
        self.client.audience.reader = self.reader.unwrap_or(self.client.audience.reader);
    }

    pub fn actor(&self) -> &str {
        self.authority.actor.as_deref().or(self.client.actor.as_deref()).unwrap_or("unknown")
    }
}

/// One request, whole.
#[derive(Debug, Clone)]
pub struct Envelope {
    pub request: Request,
    pub context: Context,
}

impl Envelope {
    pub fn new(request: impl Into<Request>) -> Self {
        Self { request: request.into(), context: Context::default() }
    }

    /// Reads a request from the wire. `params` is the text of a JSON value.
    pub fn parse(method: &str, params: &RawValue) -> Result<Self> {
        let given = members(params.get()).map(|given| {
            given.partition::<Vec<_>, _>(|(name, _)| {
                matches!(&**name, "protocol" | "request_id" | "rules" | "evidence" | "reader" | "client")
            })
        });
        // First, since a newer caller's method or members may be unknown here.
        if let Some((_, needed)) = given.iter().flat_map(|(common, _)| common).find(|(name, _)| name == "protocol") {
            check_protocol(needed)?;
        }
        let method: Method = method.parse().map_err(|_| {
            let known: Vec<&str> = <Method as strum::VariantArray>::VARIANTS.iter().map(Into::into).collect();
            Error::new(Code::UnknownMethod, format!("there is no method `{}`", one_line(method, 80)))
                .hint(format!("the methods are {}", known.join(", ")))
        })?;
        let (common, own) = given.ok_or_else(|| Error::invalid("the params must be a JSON object"))?;
        // Before they are parsed, since a glob takes many times its length in memory.
        if common.iter().any(|(name, text)| matches!(&**name, "rules" | "client") && text.len() > RULES_BYTES) {
            return Err(Error::new(Code::TooLarge, format!("the request's rules are longer than {RULES_BYTES} bytes"))
                .hint("send only the rules of the tool that is called"));
        }
        let request = read_members(method, &own, |from| method.parse_params(from))?;
        let mut context: Context = read_members(method, &common, |from| Context::deserialize(from))?;
        context.follow_reader();
        for rule in context.rules.iter().chain(context.client.policy.iter()) {
            rule.check().map_err(|fault| Error::invalid(format!("a rule is invalid: {fault}")))?;
        }
        Ok(Self { request, context })
    }

    /// The params as [`Envelope::parse`] reads them.
    pub fn params(&self) -> Json {
        #[derive(Serialize)]
        struct Params<'a> {
            protocol: u32,
            #[serde(flatten)]
            request: &'a Request,
            #[serde(flatten)]
            context: &'a Context,
        }
        Json::plain(&Params { protocol: PROTOCOL, request: &self.request, context: &self.context })
    }
}

type Members<'a, 'i> = MapDeserializer<'a, &'i mut dyn Iterator<Item = (&'a str, Unparsed<'a, 'i>)>, serde_json::Error>;

/// A member's text, read only once: a `RawValue` would scan it first.
struct Unparsed<'a, 'i>(&'i mut serde_json::Deserializer<StrRead<'a>>);

impl<'a, 'i> IntoDeserializer<'a, serde_json::Error> for Unparsed<'a, 'i> {
    type Deserializer = &'i mut serde_json::Deserializer<StrRead<'a>>;

    fn into_deserializer(self) -> Self::Deserializer {
        self.0
    }
}

/// Deserialises from members already split, so that an error can name the one at fault.
fn read_members<'a, T>(
    method: Method,
    given: &'a [(std::borrow::Cow<str>, &str)],
    read: impl FnOnce(Members<'a, '_>) -> serde_json::Result<T>,
) -> Result<T> {
    let mut current = "";
    let mut values: Vec<_> = given.iter().map(|(_, value)| serde_json::Deserializer::from_str(value)).collect();
    let mut pairs = given.iter().zip(&mut values).map(|((name, _), value)| {
        current = name;
        (&**name, Unparsed(value))
    });
    read(MapDeserializer::new(&mut pairs)).map_err(|cause| {
        let text = cause.to_string();
        let text = one_line(text.split(" at line ").next().unwrap_or(&text), 600);
        let place = if cause.line() > 0 { format!(" in `{}`", one_line(current, 80)) } else { String::new() };
        Error::invalid(format!("bad params for {method}{place}: {text}"))
    })
}
