//! `/openapi.json`, generated from the types that the operations use.

use std::sync::LazyLock;

use axum::response::Response;
use ledger_client::wire::{self, Batch, BatchAnswers, Export, Faults};
use ledger_core::protocol::{ChainHead, Context, Method};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::bulk::{BUNDLE, DATABASE};
use super::metrics::OPEN_METRICS;
use super::problem::{self, JSON, PROBLEM_JSON, Problem};

static DOCUMENT: LazyLock<Vec<u8>> = LazyLock::new(|| problem::encode(&document()));

pub async fn show() -> Response {
    problem::typed(JSON, DOCUMENT.as_slice())
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut types = settings.into_generator();
    let mut paths: Map<String, Value> =
        Method::VARIANTS.iter().map(|&method| (format!("/v1/{method}"), operation(method, &mut types))).collect();
    paths.extend(other_paths(&mut types).map(|(path, item)| (path.to_owned(), item)));
    let problem = json!({
        "description": "A refusal or a fault. `code` is stable.",
        "content": { PROBLEM_JSON: { "schema": types.subschema_for::<Problem>() } },
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "tool-ledger", "version": env!("CARGO_PKG_VERSION"), "description": "A durable ledger of an agent's tool calls: a killed job resumes and repeats no write" },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Problem": problem },
            "schemas": types.take_definitions(true),
        },
    })
}

fn operation(method: Method, types: &mut SchemaGenerator) -> Value {
    let (params, result) = method.schemas(types);
    let mut params = params.to_value();
    for (name, member) in Context::json_schema(types).as_value()["properties"].as_object().into_iter().flatten() {
        params["properties"][name] = member.clone();
    }
    let about = params["description"].as_str().unwrap_or_default().to_owned();
    post(method.into(), &about, Some(content(JSON, params)), content(JSON, result))
}

/// What is not in the table of operations.
fn other_paths(types: &mut SchemaGenerator) -> [(&'static str, Value); 8] {
    let bytes = |media| content(media, json!({ "type": "string", "format": "binary" }));
    let faults = content(JSON, types.subschema_for::<Faults>());
    let batch = post(
        "batch",
        "Performs writes in order. It answers at least the first; send again those that it leaves out.",
        Some(content(JSON, types.subschema_for::<Batch>())),
        content(JSON, types.subschema_for::<BatchAnswers>()),
    );
    let job = content(JSON, types.subschema_for::<Export>());
    let head = content(JSON, types.subschema_for::<ChainHead>());
    let mut import = post("job.import", "Adds the job in a bundle.", Some(bytes(BUNDLE)), head);
    import["post"]["parameters"] =
        json!([{ "name": "workspace", "in": "query", "required": true, "schema": { "type": "string" } }]);
    let mut health =
        described("health", "Whether a call could be recorded.", content(JSON, json!({ "type": "object" })));
    health["security"] = json!([]);
    let metrics = described("metrics", "For Prometheus.", content(OPEN_METRICS, json!({ "type": "string" })));
    [
        (wire::BATCH, batch),
        (wire::EXPORT, post("job.export", "One job as a bundle, secrets included.", Some(job), bytes(BUNDLE))),
        (wire::IMPORT, import),
        (wire::BACKUP, post("ledger.backup", "A consistent copy of the SQLite file.", None, bytes(DATABASE))),
        (wire::CHECK, post("ledger.check", "Checks the database's pages and indexes.", None, faults.clone())),
        (wire::COMPACT, post("ledger.compact", "Gives free space back.", None, faults)),
        ("/healthz", json!({ "get": health })),
        ("/metrics", json!({ "get": metrics })),
    ]
}

fn content(media: &str, schema: impl Into<Value>) -> Value {
    json!({ media: { "schema": schema.into() } })
}

fn post(id: &str, about: &str, request: Option<Value>, result: Value) -> Value {
    let mut operation = described(id, about, result);
    if let Some(content) = request {
        operation["requestBody"] = json!({ "required": true, "content": content });
    }
    json!({ "post": operation })
}

fn described(id: &str, about: &str, result: Value) -> Value {
    json!({
        "operationId": id,
        "description": about,
        "responses": {
            "200": { "description": "The result.", "content": result },
            "default": { "$ref": "#/components/responses/Problem" },
        },
    })
}
