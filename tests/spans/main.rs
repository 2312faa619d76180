//! Alone in its binary, since it installs a subscriber for all threads.

use std::sync::{Arc, Mutex};

use tool_ledger::{Ledger, RunStart};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_call_is_a_span_with_its_ids_and_without_its_arguments() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).with_max_level(tracing::Level::DEBUG).init();
    let run = Ledger::in_memory()
        .unwrap()
        .start(RunStart { trace_id: Some("t-9".into()), ..RunStart::new("traced") })
        .unwrap();
    let key = run.tool("greet").receipt("hunter2", |_| Ok(())).unwrap().key;
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let line = text.lines().find(|line| line.contains("execute_tool greet") && line.contains("call.finish")).unwrap();
    for field in ["gen_ai.tool.name=\"greet\"", "job=\"traced\"", "trace_id=\"t-9\"", run.id(), &key.to_string()] {
        assert!(line.contains(field), "no {field} in {line}");
    }
    assert!(!text.contains("hunter2"));
}
