//! Promoting, with the wait for what is left to copy.

use super::status::describe;
use crate::args::Common;
use crate::json::mirrors as json;
use crate::output::{done, note};
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use minikafka_client::{Client, api::*};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::text::{printable, sample};

const HOLDUPS_SHOWN: usize = 10;
/// Between attempts that fail at once.
const PAUSE_MS: u64 = 250;

fn shown(holdups: &[Holdup]) -> Vec<String> {
    let more = holdups.len().checked_sub(HOLDUPS_SHOWN + 1).map(|more| format!("and {} more topics", more + 1));
    holdups.iter().take(HOLDUPS_SHOWN).map(|holdup| holdup.text.clone()).chain(more).collect()
}

/// It waits for as long as copying is all that is left and gets on, and for `--timeout` otherwise.
pub async fn run(client: &Client, request: PromoteMirrorRequest, common: &Common) -> Result<()> {
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} records {wide_msg}")?);
    let mut deadline = now_ms() + common.timeout_ms();
    let mut least_left = i64::MAX;
    let response = loop {
        let mut response = client.call(request.clone()).await?;
        if response.promoted {
            break response;
        }
        response.holdups.sort_by_key(|holdup| holdup.kind() == HoldupKind::Behind);
        let left = response.holdups.iter().map(|holdup| holdup.records_left).fold(0, i64::saturating_add);
        let is_written = response.holdups.iter().any(|holdup| holdup.kind() == HoldupKind::StillWritten);
        if left > 0 && left < least_left && !is_written {
            least_left = left;
            deadline = now_ms() + common.timeout_ms();
        }
        let lines = shown(&response.holdups);
        if now_ms() >= deadline {
            bar.finish_and_clear();
            lines.iter().for_each(note);
            let advice = if is_written {
                "stop the source's producers first"
            } else {
                "try again, or leave the rest behind with --force"
            };
            bail!("nothing was promoted: {advice}");
        }
        let waiting = format!("waiting: {}", lines.first().map_or("", String::as_str));
        if bar.is_hidden() {
            note(waiting);
        } else {
            let copied = describe(client, &request.name).await?.copied_records() as u64;
            bar.set_length(copied.saturating_add(left as u64));
            bar.set_position(copied);
            bar.set_message(printable(&waiting));
        }
        sleep_ms(PAUSE_MS).await;
    };
    bar.finish_and_clear();
    let mut warnings = [shown(&response.holdups), response.warnings].concat();
    if !response.holdups.is_empty() {
        warnings.push(format!(
            "a transaction that the source committed within the lag may be here in part; while the source answers, \
         `minikafka mirror late {}` prints what is missing",
            request.name
        ));
    }
    warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    let text = match response.topics.is_empty() {
        true => "no topic was left to promote".into(),
        false => format!("promoted, and taking writes: {}", sample(&response.topics)),
    };
    Ok(done(
        common.json,
        json::Promoted { name: &request.name, promoted: &response.topics, warnings: &warnings },
        text,
    )?)
}
