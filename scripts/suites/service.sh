# The conformance suite through a real service, https, and schemathesis against /openapi.json.
source "$(dirname "$0")/../lib.sh"
need_rust
command -v openssl >/dev/null || apt_install openssl
cargo test --locked --test service -- --ignored

# The fuzzer may ask to wait for a live job, which lasts for most of this timeout.
start_service operator --timeout 10
ledger=$TARGET/debug/ledger

# First, since Python cannot read some of the deeply nested results that the other suite leaves.
# The fuzzer often tries the name 0, so that job gives it real answers to check.
python_env schemathesis schemathesis==4.32.5
(
    cd "$folder"
    "$ledger" run 0 -- "$ledger" exec -- true
    schemathesis run "$url/openapi.json" --header "Authorization: Bearer $token" \
        --checks not_a_server_error,content_type_conformance,response_schema_conformance \
        --phases "${FUZZ_PHASES:-fuzzing}" --max-examples "${FUZZ_EXAMPLES:-20}" --generation-deterministic \
        --request-timeout 30 \
        --suppress-health-check all --warnings off --no-color | tee fuzzed
    # It exits 0 even if its worker died halfway.
    grep -qx "  Tested: $(sed -n 's|^  Selected: .*/||p' fuzzed)" fuzzed
)

TEST_LEDGER_DB=$url TEST_LEDGER_TOKEN=$token cargo test --locked --test rules
TEST_LEDGER_DB=$url TEST_LEDGER_TOKEN=$token cargo test --locked --test library nonblocking
