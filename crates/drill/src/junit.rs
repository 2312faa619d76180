//! The report as JUnit XML, with one test for each kill point.

use ledger_core::render::text;

use crate::report::Report;

pub fn render(report: &Report) -> String {
    // A drill that judged too little must not show green.
    let unproven = usize::from(!report.is_safe() && report.failed() == 0);
    let (tests, failures) = (report.trials.len() + unproven, report.failed() + unproven);
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"ledger drill\" tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" skipped=\"{}\">\n",
        report.skipped()
    );
    for trial in report.trials {
        let faults = trial.faults();
        let outcome = match (faults.first(), trial.skipped) {
            (Some(first), _) => {
                let all = faults.iter().map(|fault| format!("{} {}\nmend: {}\n", fault.kind, fault.what, fault.mend));
                failure(first.kind, first.what.lines().next().unwrap_or_default(), &all.collect::<String>())
            }
            (None, Some(why)) => format!("<skipped message=\"{}\"/>", escape(why)),
            (None, None) => String::new(),
        };
        xml += &case(&format!("killed {}", trial.place), trial.took.as_secs_f64(), &outcome);
    }
    if unproven > 0 {
        xml += &case("most kill points are judged", 0.0, &failure("UNPROVEN", "not shown to be safe", ""));
    }
    xml + &format!("<system-out>{}</system-out>\n</testsuite>\n</testsuites>\n", escape(&report.text()))
}

fn case(name: &str, seconds: f64, outcome: &str) -> String {
    format!("<testcase classname=\"drill\" name=\"{}\" time=\"{seconds:.3}\">{outcome}</testcase>\n", escape(name))
}

fn failure(kind: &str, message: &str, body: &str) -> String {
    format!("<failure type=\"{kind}\" message=\"{}\">{}</failure>", escape(message), escape(body))
}

/// XML has no way to write most control characters, so they are shown as a terminal would be shown them.
fn escape(raw: &str) -> String {
    let safe = text::lines(raw).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    safe.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
