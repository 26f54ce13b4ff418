//! `bootbeacon replay` from the stream, against a bare ordered read.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::pull::OrderedConfig;
use futures::StreamExt;
use serde_json::Value;

use crate::events::{self, BACKLOG};
use crate::table::{self, Goal, median};
use crate::usage::{cpu_time_of, cpu_time_of_children};

const ROUNDS: usize = 7;

/// One read of the whole stream. Times are in µs for each event.
struct Round {
    elapsed: f64,
    reader_cpu: f64,
    broker_cpu: f64,
}

pub async fn run() -> Result<()> {
    let (mut site, _) = events::site_with_backlog().await?;
    let broker = site.nats.process().context("the broker has stopped")?.id();
    let stream = events::stream(&site).await?;
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let read = async {
            let mut messages =
                stream.create_consumer(OrderedConfig::default()).await?.messages().await?;
            for _ in 0..BACKLOG {
                messages.next().await.context("the stream ended")??;
            }
            Ok(())
        };
        bare.push(measure(broker, || cpu_time_of(std::process::id()), read).await?);

        let replay = async {
            let tally: Value = serde_json::from_str(&site.run(&["replay", "-o", "json"]).await?)?;
            ensure!(tally["events"] == BACKLOG, "replay counted {tally}");
            Ok(())
        };
        ours.push(measure(broker, cpu_time_of_children, replay).await?);
    }

    let medians = |figure: fn(&Round) -> f64| {
        [&ours, &bare].map(|rounds| median(&Vec::from_iter(rounds.iter().map(figure))))
    };
    let [rate, bare_rate] = medians(|it| 1e6 / it.elapsed);
    table::ratio("replay, events/s", rate, bare_rate, Goal::AtLeast(0.85));
    let detail = |what, [ours, bare]: [f64; 2]| table::detail(what, Some(ours), Some(bare));
    detail("the reader's CPU for each event, µs", medians(|it| it.reader_cpu));
    detail("the broker's CPU for each event, µs", medians(|it| it.broker_cpu));
    detail("cores in use", medians(|it| (it.reader_cpu + it.broker_cpu) / it.elapsed));
    Ok(())
}

async fn measure(
    broker: u32,
    reader_cpu: impl Fn() -> Result<Duration>,
    read: impl Future<Output = Result<()>>,
) -> Result<Round> {
    let (reader_before, broker_before) = (reader_cpu()?, cpu_time_of(broker)?);
    let start = Instant::now();
    read.await?;
    let each = |time: Duration| time.as_secs_f64() * 1e6 / BACKLOG as f64;
    Ok(Round {
        elapsed: each(start.elapsed()),
        reader_cpu: each(reader_cpu()?.saturating_sub(reader_before)),
        broker_cpu: each(cpu_time_of(broker)?.saturating_sub(broker_before)),
    })
}
