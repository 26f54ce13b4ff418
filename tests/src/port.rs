//! A client for the consumer's two ports.

use anyhow::{Context, Result};
use bootbeacon_sandbox::wait;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Site;

pub const METRICS: [&str; 2] = ["--metrics-listen", "127.0.0.1:0"];
/// For a guest to send.
pub const MARKUP: &str = r#""><img src=x onerror=alert(1)>"#;

pub struct Port(pub String);

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Port {
    pub async fn of(site: &Site, what: &str) -> Result<Self> {
        Self::logged(what, || site.consumer_log()).await
    }

    /// The one that a consumer's log names last for `what`.
    pub async fn logged(what: &str, log: impl Fn() -> String) -> Result<Self> {
        let lead = format!("serving {what} at http://");
        wait::until(&lead, async || {
            let log = log();
            let line = log.rsplit_once(&lead).and_then(|(_, rest)| rest.split_once(['\n', '"']));
            Ok(line.map(|(address, _)| Self(address.to_owned())))
        })
        .await
        .with_context(&log)
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.send(&format!("GET {path}"), &format!("Host: {}", self.0)).await
    }

    /// By hand, since a client library would correct the headers.
    pub async fn send(&self, request: &str, headers: &str) -> Result<Reply> {
        let mut stream = TcpStream::connect(&self.0).await?;
        let request = format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
        Ok(Reply { status: head[9..12].parse()?, head: head.to_owned(), body: body.to_owned() })
    }

    pub async fn json(&self, path: &str) -> Result<Value> {
        let Reply { status, body, .. } = self.get(path).await?;
        assert_eq!(status, 200, "{body}");
        Ok(serde_json::from_str(&body)?)
    }

    pub async fn until_says(&self, site: &Site, path: &str, text: &str) -> Result<Reply> {
        site.until(&format!("{path} to say {text}"), async || {
            Ok(Some(self.get(path).await?).filter(|reply| reply.body.contains(text)))
        })
        .await
    }
}

impl Reply {
    #[track_caller]
    pub fn assert_has(&self, texts: &[&str]) {
        for text in texts {
            assert!(self.body.contains(text), "{text:?} is not in:\n{}", self.body);
        }
    }
}
