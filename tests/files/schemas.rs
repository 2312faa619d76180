use crate::support::Space;

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for name in ["packet", "summary", "event", "bundle"] {
        let path = format!("{}/docs/schemas/{name}.schema.json", env!("CARGO_MANIFEST_DIR"));
        let generated = Space::sqlite().ledger(&["schema", name]).exits(0).stdout;
        assert!(std::fs::read_to_string(&path).unwrap() == generated, "run: ledger schema {name} > {path}");
    }
}
