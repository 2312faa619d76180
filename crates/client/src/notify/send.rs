//! One attempt to hand a notice to a URL or a command.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use crate::shell_line;
use ledger_core::model::Notice;
use ledger_core::policy::{Destination, Receiver};
use ledger_core::render::notice::body;

pub struct Refusal {
    /// It never repeats the address, which may be a secret.
    pub cause: String,
    pub retry_after_s: Option<u32>,
}

pub struct Sender {
    pub destination: Destination,
    /// Where a command runs.
    folder: PathBuf,
    #[cfg(feature = "remote")]
    agent: std::sync::OnceLock<ureq::Agent>,
}

type Headers = Vec<(&'static str, String)>;

fn refusal(cause: impl ToString) -> Refusal {
    Refusal { cause: cause.to_string(), retry_after_s: None }
}

impl Sender {
    pub fn new(destination: Destination, folder: PathBuf) -> Self {
        Self {
            destination,
            folder,
            #[cfg(feature = "remote")]
            agent: std::sync::OnceLock::new(),
        }
    }

    pub fn send(&self, notice: &Notice) -> Result<(), Refusal> {
        let body = body(notice, self.destination.page.as_deref());
        let headers = self.destination.headers(&notice.id, ledger_engine::clock::now().0 / 1000, body.text());
        match &self.destination.receiver {
            Receiver::Url(url) => self.post(url, headers, body.text()),
            Receiver::Command(line) => {
                let mut command = shell_line::command(line, &self.folder);
                command.envs(headers.into_iter().map(|(name, value)| (name.to_uppercase().replace('-', "_"), value)));
                shell_line::run(command.stderr(Stdio::inherit()), body.text(), self.timeout())
                    .map(drop)
                    .map_err(refusal)
            }
        }
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.destination.timeout_s)
    }

    #[cfg(not(feature = "remote"))]
    fn post(&self, _: &str, _: Headers, _: &str) -> Result<(), Refusal> {
        Err(refusal("this program was built without the `remote` feature"))
    }

    #[cfg(feature = "remote")]
    fn post(&self, url: &str, headers: Headers, body: &str) -> Result<(), Refusal> {
        let uri: ureq::http::Uri = url.parse().map_err(|_| refusal("its address is no URL"))?;
        let agent = self
            .agent
            .get_or_init(|| crate::remote::agent_for(&uri).timeout_global(Some(self.timeout())).build().into());
        let mut request = agent.post(uri).content_type("application/json");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let response = request.send(body).map_err(|cause| refusal(cause.to_string().replace(url, "its address")))?;
        if response.status().is_success() {
            return Ok(());
        }
        let retry_after_s = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Refusal { cause: format!("it answered {}", response.status()), retry_after_s })
    }
}
