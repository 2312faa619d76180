//! Usage: agent-effects-peer FILE (CALLS | write | write-and-die). With CALLS it prints calls a second.

use agent_effects::{EffectFailure, EffectKind, EffectOutcome, Runtime};
use agent_effects_sqlite::SqliteStore;

#[tokio::main]
async fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let runtime = Runtime::new(SqliteStore::open(&args[0]).await.unwrap());
    let Ok(calls) = args[1].parse::<u32>() else {
        let dies = args[1] == "write-and-die";
        let write = move |_| async move {
            println!("written");
            if dies {
                std::process::Command::new("sh").args(["-c", "kill -9 $PPID"]).status().unwrap();
            }
            Ok::<_, EffectFailure>(1)
        };
        _ = runtime.effect("tool", "one").kind(EffectKind::IrreversibleWrite).run(write).await.unwrap();
        return;
    };
    let began = std::time::Instant::now();
    for number in 0..calls {
        let effect = runtime.effect("tool", number.to_string()).kind(EffectKind::IrreversibleWrite);
        let tool = move |_| async move { Ok::<_, EffectFailure>(format!("{number:01022}")) };
        let outcome = effect.input(&format!("{number:0198}")).run(tool).await.unwrap();
        assert!(matches!(outcome, EffectOutcome::Committed(_)));
    }
    println!("{:.0}", f64::from(calls) / began.elapsed().as_secs_f64());
}
